"""Kernels that reduce along an axis, and the normalisations that are built on them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from math import prod
from typing import Any

from tpugen.arch.units import ceil_div
from tpugen.arch.widths import register_rows
from tpugen.kernels import lang as tl
from tpugen.kernels.errors import VmemError
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Array, Block, KernelError, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.arrays import FLOATS, word_type
from tpugen.kernels.lang.body import current
from tpugen.kernels.ops.folding import COMBINE
from tpugen.kernels.ops.pointwise import elementwise, unaliased
from tpugen.kernels.ops.tiling import (
    cut,
    first_that_fits,
    following,
    halving,
    result,
    share,
    steps,
    streamed_vectors,
)

_VECTORS = 256
_RUN = 4096  # the most terms that a lane adds up in a row, which bounds the rounding error

# `formula(over, position, x, *extras)`: `over("sum", y)` reduces y over the whole axis, and
# `position` is each element's place on it.
_Formula = Callable[..., Any]


class _Reached(Exception):
    """Stops a formula at the reduction that the current kernel is for."""


def along(
    p: ProgramBuilder,
    formula: _Formula,
    inputs: Sequence[Tensor],
    out: Tensor,
    kinds: Sequence[str],
    axis: int = 1,
) -> None:
    """Runs a formula along the last axis, or down a matrix. ``kinds`` has each reduction's type.

    If whole lines fit VMEM, that is one kernel. If not, each reduction gets a kernel that streams
    the lines and leaves its result in HBM, and a last kernel computes the output from those. Either
    way a sum along the last axis has the same order, so no row depends on how many there are.
    """
    shape, size = inputs[0].shape, p.chip.size
    inputs = [unaliased(p, x.broadcast_to(shape), out, in_step=True) for x in inputs]
    at, lines = (-1, shape[:-1]) if axis else (0, shape[1:])
    length, depth = shape[at], len(lines)
    order = range(len(shape)) if axis else (1, 0)  # the grid's last axis is the one that is reduced

    def call(
        known: Sequence[Tensor], target: Tensor, block: tuple[int, ...], *, partial: bool
    ) -> None:
        def body(*refs: Ref) -> None:
            arrays, numbers, chunk = [ref[...] for ref in refs[:-1]], count(), tl.program_id(depth)

            def over(how: str, y: Array) -> Array:
                if (number := next(numbers)) < len(known):
                    return arrays[len(inputs) + number]
                if not partial:
                    return getattr(y, how)(axis)
                if axis and how == "sum" and y.dtype in FLOATS:
                    _add_in_order(refs[-1], y, chunk, block[at], length)
                else:
                    _gather(refs[-1], how, getattr(y, how)(axis), chunk)
                raise _Reached

            extent = refs[0].columns if axis else refs[0].rows
            with suppress(_Reached):
                refs[-1][...] = formula(
                    over, tl.iota(extent, axis) + chunk * block[at], *arrays[: len(inputs)]
                )

        *counts, chunks = (steps(shape, block)[i] for i in order)
        grid = (*counts, chunks if partial or target.shape[at] > 1 else 1)
        first = Block(inputs[0], block, lambda *ids: [ids[i] for i in order])
        *others, last = (following(x, block, order) for x in (*inputs[1:], *known, target))
        p.call(
            body,
            name="reduction",
            grid=grid,
            inputs=[first, *others],
            outputs=[last],
            parallel=range(depth),
        )

    def blocks(part: int, across: int) -> tuple[int, ...]:
        part, others = min(length, part), cut(lines, min(share(p, lines), across))
        return (*others, part) if axis else (part, *others)

    most, height = streamed_vectors(p, inputs[0], _VECTORS), register_rows(p.chip)
    per_block = height * (max(most // ceil_div(length, size) // height, 1) if axis else size)
    try:
        if length > _RUN * (size if axis else 1):
            raise VmemError("the lines are too long")
        choices = [n for n in halving(per_block) if n >= (8 if axis else size)]
        return first_that_fits(choices, lambda n: call([], out, blocks(length, n), partial=False))
    except VmemError:
        known: list[Tensor] = []
    one_per_line = (*lines, 1) if axis else (1, *lines)
    for target in (*(p.temporary(kind, one_per_line) for kind in kinds), out):

        def build(vectors: int, target: Tensor = target) -> None:
            across = min(vectors, height, prod(lines) if axis else height)
            if axis:  # a power of two, so that no chunk lies across two runs
                block = blocks(min(1 << (vectors // across).bit_length() - 1, _RUN) * size, across)
            else:
                block = blocks(vectors // across, across * size)
            call(known, target, block, partial=target is not out)

        first_that_fits(halving(most), build)
        known.append(target)


def _gather(total: Ref, how: str, part: Array, chunk: Value) -> None:
    part = tl.keep(part)
    with tl.when(chunk == 0):
        total[...] = part
    with tl.when(chunk != 0):
        total[...] = COMBINE[how](total[...], part)


def _add_in_order(total: Ref, x: Array, chunk: Value, width: int, length: int) -> None:
    """For a ``chunk`` of ``width`` columns. The lanes meet only at the end of a run."""
    size, last = current().chip.size, (length - 1) // width
    chunks = _RUN * size // width if last else 1  # in a run
    lanes = tl.scratch("float32", total.rows, size)
    with tl.when(chunk % chunks == 0):
        lanes[...] = 0
    current().add_to_lanes(lanes, x)
    with tl.when(current().emitter.minimum((chunk + 1) % chunks, last - chunk) == 0):
        _gather(total, "sum", lanes[...].sum(), chunk // chunks)


def _rows(x: Tensor) -> Tensor:
    if not x.shape:
        raise KernelError("a tensor of the shape () has no axis to work along")
    return x if len(x.shape) == 2 else x.reshape(-1, x.shape[-1])


def reduce(
    p: ProgramBuilder, how: str, x: Tensor, axis: int = -1, out: Tensor | None = None
) -> Tensor:
    """The "sum", "mean", "max" or "min" over the first axis or the last."""
    if how not in ("sum", "max", "min", "mean") or axis not in (0, -1, len(x.shape) - 1):
        raise KernelError(
            f"cannot take the {how!r} over axis {axis}; use the first axis or the last"
        )
    first = axis == 0 and len(x.shape) > 1
    matrix = x.reshape(x.shape[0], -1) if first and len(x.shape) > 2 else _rows(x)
    length = matrix.shape[not first]
    out = result(
        p,
        out,
        "float32" if how == "mean" else word_type(x.dtype),
        x.shape[1:] if first else x.shape[:-1],
    )

    def formula(over: Any, position: Array, x: Array) -> Array:
        return over("sum", x) / length if how == "mean" else over(how, x)

    along(
        p,
        formula,
        [matrix],
        out.reshape(*((1, -1) if first else (-1, 1))),
        [word_type(x.dtype)],
        int(not first),
    )
    return out


def argmax(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """The first position of the largest value along the last axis. A NaN is the largest."""
    out = result(p, out, "int32", x.shape[:-1])

    def formula(over: Any, position: Array, x: Array) -> Array:
        wins = x == over("max", x)
        return over(
            "min", tl.where(wins | (x != x) if x.dtype in FLOATS else wins, position, 2**31 - 1)
        )

    along(p, formula, [_rows(x)], out.reshape(-1, 1), [word_type(x.dtype), "int32"])
    return out


def softmax(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """Along the last axis."""
    out = result(p, out, "float32", x.shape)

    def formula(over: Any, position: Array, x: Array) -> Array:
        weights = tl.exp(x - over("max", x))
        return weights * tl.reciprocal(over("sum", weights))

    along(p, formula, [_rows(x)], _rows(out), [word_type(x.dtype), "float32"])
    return out


def _standardise(
    p: ProgramBuilder, tensors: Sequence[Tensor], out: Tensor, epsilon: float, axis: int
) -> None:
    x, scale, bias = tensors
    length = _rows(x).shape[axis]

    def formula(over: Any, position: Array, x: Array, scale: Array, bias: Array) -> Array:
        centred = x - over("sum", x) / length
        return centred * tl.rsqrt(over("sum", centred * centred) / length + epsilon) * scale + bias

    along(p, formula, [_rows(x), scale, bias], _rows(out), [word_type(x.dtype), "float32"], axis)


def layer_norm(
    p: ProgramBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    out: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Along the last axis."""
    _standardise(p, (x, scale, bias), out := result(p, out, "float32", x.shape), epsilon, axis=1)
    return out


def rms_norm(
    p: ProgramBuilder, x: Tensor, scale: Tensor, out: Tensor | None = None, *, epsilon: float = 1e-6
) -> Tensor:
    """Along the last axis."""
    out, length = result(p, out, "float32", x.shape), x.shape[-1]

    def formula(over: Any, position: Array, x: Array, scale: Array) -> Array:
        x = x.astype("float32")
        return x * tl.rsqrt(over("sum", x * x) / length + epsilon) * scale

    along(p, formula, [_rows(x), scale], _rows(out), ["float32"])
    return out


def batch_norm(
    p: ProgramBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    out: Tensor | None = None,
    *,
    statistics: tuple[Tensor, Tensor] | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Channels are the last axis. ``statistics`` is a mean and a variance, or else the batch's."""
    out = result(p, out, "float32", x.shape)
    if statistics is None:
        _standardise(p, (x, scale, bias), out, epsilon, axis=0)
        return out

    def formula(x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
        return (x - mean) * tl.rsqrt(variance + epsilon) * scale + bias

    return elementwise(p, formula, x, scale, bias, *statistics, out=out)
