"""Which part of a tensor each step of a grid works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Any

from tpugen.arch.units import ceil_div
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import (
    Expression,
    Operation,
    Value,
    Variable,
    reads_memory,
    variables_of,
)
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.lang.tensors import Tensor
from tpugen.kernels.lang.transfers import Part, move

_CHECKED_STEPS = 1 << 16


@dataclass(frozen=True)
class Block:
    """Cuts ``tensor`` into blocks of ``shape``; ``index`` maps the grid's ids to one of them.

    By default the block is the whole tensor, and the index is the ids themselves. In VMEM the last
    ``column_axes`` axes make the columns, and the others the rows.
    """

    tensor: Tensor
    shape: Sequence[int] | None = None
    index: Callable[..., Sequence[Value]] | None = None
    column_axes: int = 1


@dataclass(frozen=True)
class Unmoved:
    """The body gets the tensor itself, and moves parts of it by :class:`Copy`."""

    tensor: Tensor


class Window:
    """A block within one kernel. It moves only when an axis of the grid that it uses does."""

    def __init__(
        self,
        block: Block,
        grid: Sequence[int],
        lowering: Lowering,
        buffers: int,
        scalars: Sequence[Scalars],
    ) -> None:
        self._tensor = tensor = block.tensor
        self._shape = tuple(tensor.shape if block.shape is None else block.shape)
        self._block, self._scalars = block, scalars
        self._split, self._lowering = max(len(self._shape) - block.column_axes, 0), lowering
        self._check_shape()
        ids = [Variable() for _ in grid]
        index = self._index(*(i if count > 1 else 0 for i, count in zip(ids, grid, strict=True)))
        if not isinstance(index, Sequence):
            raise KernelError(
                "a block's index function returns a tuple, with an item for each axis"
            )
        used = {variable for x in index for variable in variables_of(x)}
        self.axes = [axis for axis, i in enumerate(ids) if i in used]
        # The corners of the grid stand for all of it, unless the index is computed.
        self._steps = list(product(*({0, count - 1} for count in grid)))
        self._computed = any(isinstance(x, Operation) for x in index)
        if self._computed:
            ranges = (range(n if axis in self.axes else 1) for axis, n in enumerate(grid))
            self._check_bounds(self._steps)
            self._steps = list(islice(product(*ranges), _CHECKED_STEPS))
        self._check_bounds(self._steps)
        self.level = max(self.axes, default=-1) + 1  # the loops that lie outside it
        rows, columns = (Extent.of(prod(part)) for part in self._parts(self._shape))
        self.ref = lowering.block(
            tensor.dtype, rows, columns, min(buffers, prod(grid[: self.level]))
        )
        self.ref = replace(self.ref, _axes=self._shape[: self._split])
        self._address: Value = 0
        self._counts: list[Value] = []

    def _index(self, *ids: Value, traced: bool = False) -> Sequence[Value]:
        if self._block.index is None:
            return (0,) * len(self._shape) if self._block.shape is None else ids
        return self._block.index(*ids, *(x if traced else x._unchecked() for x in self._scalars))

    def _parts(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        return values[: self._split], values[self._split :]

    def _check_shape(self) -> None:
        shape, extents = self._shape, self._tensor.shape
        if len(shape) != len(extents) or min(shape, default=1) < 1:
            raise KernelError(f"blocks of {shape} cannot cut a tensor of {extents}")
        for part in self._parts(list(zip(shape, extents, strict=True))):
            wide = [(block, extent) for block, extent in part if block > 1]
            if any(extent % block for block, extent in wide[1:]):
                raise KernelError(
                    f"of the axes that blocks of {shape} merge, only the first may be ragged"
                )

    def _check_bounds(self, steps: Sequence[tuple[int, ...]]) -> None:
        shape, extents = self._shape, self._tensor.shape
        for step in steps:
            index = tuple(self._index(*step))
            spans = zip(index, shape, extents, strict=False)
            if len(index) != len(shape) or not all(
                isinstance(i, Expression) or 0 <= i * b < e for i, b, e in spans
            ):
                raise KernelError(
                    f"at step {step}, block {index} of size {shape} is out of bounds for a "
                    f"tensor of {extents}"
                )

    def check_output(self) -> None:
        """Refuses to store a block twice: the second time would not start from the first."""
        first: dict[tuple[Value, ...], tuple[int, ...]] = {}
        for step in self._steps if self._computed else ():
            index = tuple(self._index(*step))
            if any(isinstance(i, Expression) for i in index):
                return
            if first.setdefault(index, step) != step:
                raise KernelError(
                    f"steps {first[index]} and {step} both store block {index} of an output; to "
                    "build a block up, give the grid a last axis that its index ignores"
                )

    def enter(self, ids: Sequence[Value]) -> None:
        """Finds this step's block. ``ids`` needs to be right only up to this window's level."""
        tensor = self._tensor
        self._address, self._counts = tensor.address, []
        for i, block, extent, stride in zip(
            self._index(*ids, traced=True), self._shape, tensor.shape, tensor.strides, strict=True
        ):
            if reads_memory(i):
                i = self._lowering.emitter.hold(i)
                self._lowering.emitter.require_within([(i, ceil_div(extent, block))])
            self._address = i * (block * stride) + self._address if stride else self._address
            self._counts.append(self._lowering.extent(i, extent, block))
        rows, columns = (
            Extent(prod(shape), prod(counts))
            for shape, counts in zip(
                self._parts(self._shape), self._parts(self._counts), strict=True
            )
        )
        self.ref = replace(self.ref, rows=rows, columns=columns)

    def move(self, command: str) -> None:
        """Issues the ``load`` or the ``store`` of the current block."""
        part = Part(self._address, self._tensor.strides, self._counts, self._shape, self._split)
        move(self._lowering.emitter, command, part, self.ref)
