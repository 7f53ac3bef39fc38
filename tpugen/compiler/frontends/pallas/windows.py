"""The blocks that the grid brings in and takes out. Each has two buffers, used in turn."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.pallas import scalars
from tpugen.compiler.frontends.pallas.syntax import Body, Memory, Operand
from tpugen.compiler.frontends.pallas.tracing import Tracer
from tpugen.compiler.frontends.pallas.views import View, as_matrix, copy
from tpugen.kernels.ir.expressions import Expression, Value, Word
from tpugen.kernels.ir.statements import Region
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.tensors import Tensor

Grid = Sequence[int | None]


def axes_of(index: Body, grid: Grid) -> list[int]:
    """Those of the grid along which the block may move."""
    used = set(index.names)
    return [axis for axis, x in enumerate(index.arguments) if x in used and grid[axis] != 1]


def is_plain(index: Body) -> bool:
    """Whether it gives only constants and ids, so that the block moves whenever those do."""
    return all(x.name == "constant" for x in index.equations)


def is_covered(x: Operand, grid: Grid) -> bool:
    """Whether it is plain to see that the grid comes to every element."""
    if x.ref.memory is Memory.HBM or not is_plain(x.index) or None in grid or 0 in grid:
        return False
    counts = dict(zip(x.index.arguments, grid, strict=True))
    moving = [y for y in x.index.results if y in counts]
    axes = zip(x.index.results, x.sizes, x.units, x.shape, strict=True)
    return len(set(moving)) == len(moving) and all(
        unit == (size or 1) and (counts.get(y) or 1) >= ceil_div(extent, unit)
        for y, size, unit, extent in axes
    )


class Window:
    """It lies within so many loops of the grid as its ``level`` says.

    As on a TPU, an input is not fetched again while its index stays the same, and an output is
    stored only once that has changed. An output is never fetched.
    """

    def __init__(self, t: Tracer, x: Operand, array: Tensor, grid: Grid, *, output: bool) -> None:
        self._t, self._x, self._array, self.output = t, x, View.of_tensor(array), output
        self.axes, k = axes_of(x.index, grid), t.k
        rewritten = any(y in t.kernel.written for y in x.index.names)
        self.level = len(grid) if rewritten else max(self.axes, default=-1) + 1
        # For one that may stay where it is: its address, or 0, and its extents.
        self._noted = None if is_plain(x.index) else k.words(1 + len(x.shape))
        self._part, self._counts = self._array, list[Value]()
        self._order = Region(range(0))
        self._repeats = self._noted is not None or any(
            axis not in self.axes and grid[axis] != 1 for axis in range(self.level)
        )
        if x.ref.memory is Memory.SMEM:
            self.view = View.in_smem(k, x.ref.shape, zeroed=output)
            return
        rows, columns = map(Extent.of, as_matrix(x.ref.shape))
        block = (t.lowering.turning if self.level else t.lowering.block)(array.dtype, rows, columns)
        self.view = View.of_block(block, x.ref.shape)
        ragged = any(n % (size or 1) for n, size in zip(x.shape, x.sizes, strict=True))
        may_show = output and x.ref not in t.kernel.filled_first  # what the buffer had before
        if may_show or ragged or x.units != [y or 1 for y in x.sizes]:
            for _ in range(block.storage.slots):
                t.lowering.write(block, 0)
                k.advance(block.storage)

    def enter(self, ids: Sequence[Value]) -> None:
        """``ids`` must be right up to its level."""
        t, k, part, counts = self._t, self._t.k, self._array, list[Value]()
        with t.frame():
            places = [t.scalar(x) for x in t.run(self._x.index, ids)]
        for axis, (i, size, unit) in enumerate(
            zip(places, self._x.sizes, self._x.units, strict=True)
        ):
            extent = part.shape[axis]
            i = t.word(i) if scalars.length(i) > 1 else i
            k.require_within([(i, ceil_div(extent, unit))])
            even = unit == (size or 1) and extent % unit == 0
            left = extent - scalars.times(i, unit)
            count = size or 1 if even else scalars.least(left, size or 1)
            counts += [t.word(count) if isinstance(count, Expression) else count] * bool(size)
            part = part.part(axis, scalars.times(i, unit), size or 1)
        part = part.along([axis for axis, size in enumerate(self._x.sizes) if size])
        if self._noted is None:
            self._part, self._counts = part, counts
            return None if self.output else self._move()
        # An address is kept as its distance from the array's, plus one.
        distance = t.word(part.offset - self._array.offset + 1)
        self._part = replace(part, offset=Word(self._noted) + (self._array.offset - 1))
        noted = range(self._noted + 4, self._noted + 4 + 4 * len(counts), 4)
        self._counts = [
            x if isinstance(x, int) else Word(n) for x, n in zip(counts, noted, strict=True)
        ]
        with k.when(distance != Word(self._noted)):
            self.flush()
            self._turn()
            for word, x in zip((self._noted, *noted), (distance, *counts), strict=True):
                if isinstance(x, Expression):
                    k.write_word(word, x)
            if not self.output:
                self._move()

    def store(self) -> None:
        if self._noted is None and self.output:
            self._move()

    def leave(self) -> None:
        if self._noted is None:
            self._turn()

    def flush(self) -> None:
        """Stores an output that is still in its buffer."""
        if self._noted is not None and self.output:
            with self._t.k.when(Word(self._noted) != 0):
                self._move()

    def _turn(self) -> None:
        if self.view.storage:
            self._t.k.advance(self.view.storage)

    def _move(self) -> None:
        if not prod(self.view.shape):
            return
        if self.output:
            after = self._order if self._repeats else None
            copy(self._t.k, self.view, self._part, self._counts, after=after)
        else:
            copy(self._t.k, self._part, self.view, self._counts)
