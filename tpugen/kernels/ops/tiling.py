"""How the library cuts tensors into blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import TypeVar

from tpugen.arch.chip import Chip
from tpugen.arch.units import ceil_div, round_up
from tpugen.arch.widths import register_rows, vector_pipes
from tpugen.kernels.errors import VmemError
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Block, KernelError, ProgramBuilder, Span, Tensor

T = TypeVar("T")


def first_that_fits(choices: Iterable[T], build: Callable[[T], None]) -> None:
    """Builds a kernel with the first choice for which VMEM has room."""
    refusal = VmemError("VMEM cannot hold the smallest blocks of this kernel")
    for choice in choices:
        try:
            return build(choice)
        except VmemError as error:
            refusal = error
    raise refusal


def halving(start: int) -> Iterator[int]:
    return (start >> shift for shift in range(start.bit_length()))


def cut(shape: Sequence[int], budget: int) -> tuple[int, ...]:
    """A block of at most ``budget`` elements: whole inner axes, then a part of one, then ones."""
    block = []
    for extent in reversed(shape):
        block.append(min(extent, max(budget, 1)))
        budget //= extent
    return tuple(reversed(block))


def even_height(chip: Chip, rows: int, most: int, *, vector: bool) -> int:
    """For blocks with no thin last one. The ``vector`` unit does best with pairs of registers."""
    height = ceil_div(rows, ceil_div(rows, most))
    return min(round_up(height, 2 * register_rows(chip)), most, rows) if vector else height


def streamed_vectors(p: ProgramBuilder, x: Tensor, each: int) -> int:
    """For a block of ``x``: ``each`` for every pipe, if that leaves blocks enough to overlap."""
    vectors, fewest = share(p, x.shape) // p.chip.size, 16
    pipes = min(max(vectors // (fewest * each), 1), vector_pipes(p.chip))
    return each << pipes.bit_length() - 1


def share(p: ProgramBuilder, shape: Sequence[int]) -> int:
    """One core's part of the elements of ``shape``. Blocks of no more leave no core without one."""
    return ceil_div(prod(shape), p.cores)


def steps(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(ceil_div(extent, size) for extent, size in zip(shape, block, strict=True))


def spans(p: ProgramBuilder, total: int, length: int) -> Iterator[Span]:
    """The whole ones in a loop, and then the rest."""
    whole, rest = divmod(total, length)
    if whole:
        with p.loop(whole) as index:
            yield Span(index * length, length)
    if rest:
        yield Span(total - rest, rest)


def following(
    tensor: Tensor, block: Sequence[int], axes: Sequence[int], column_axes: int = 1
) -> Block:
    """A block whose axis *i* follows the grid's axis ``axes[i]``.

    Along an axis that is broadcast it stays put, and is one element wide unless it is merged.
    """
    fixed = [
        stride == 0 or extent == 1
        for extent, stride in zip(tensor.shape, tensor.strides, strict=True)
    ]
    shape, split = list(block), len(block) - column_axes
    for part in (range(split), range(split, len(block))):
        if all(fixed[axis] for axis in part):
            shape[part.start : part.stop] = [1] * len(part)

    def index(*ids: Value) -> list[Value]:
        return [
            0 if stays and size == 1 else ids[axis]
            for stays, size, axis in zip(fixed, shape, axes, strict=True)
        ]

    return Block(tensor, shape, index, column_axes)


def result(p: ProgramBuilder, out: Tensor | None, dtype: str, shape: Sequence[int]) -> Tensor:
    if 0 in shape:
        raise KernelError(f"a kernel cannot make an empty tensor of {tuple(shape)}")
    if out is not None and out.shape != tuple(shape):
        raise KernelError(f"the result has shape {tuple(shape)}, and out has {out.shape}")
    return out or p.temporary(dtype, shape)


def as_matrix(x: Tensor) -> Tensor:
    """At least two axes."""
    return x.broadcast_to((1,) * (2 - len(x.shape)) + x.shape)
