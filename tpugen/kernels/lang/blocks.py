"""Which part of a tensor each step of a grid works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.arch.units import ceil_div, round_up
from tpugen.arch.vector import EXTENT_BITS
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import (
    Expression,
    Operation,
    Operator,
    Value,
    Variable,
    Word,
    reads_memory,
    variables_of,
)
from tpugen.kernels.lang.emitter import Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.refs import Ref, alignment
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.lang.tensors import Tensor
from tpugen.kernels.lang.transfers import Part, move, packed_strides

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


def pitch_in_place(chip: Chip, tensor: Tensor, shape: Sequence[int], split: int) -> int | None:
    """The pitch of blocks of ``shape``, if they are in VMEM, and can be used where they lie."""
    if not tensor._in_vmem or isinstance(tensor.address, Expression):
        return None
    unit, strides = alignment(chip, tensor.dtype), tensor.strides
    wide = [axis for axis, extent in enumerate(shape) if extent > 1]
    dense = round_up(prod(shape[split:]) * tensor.itemsize, unit)
    pitch = next((strides[axis] for axis in reversed(wide) if axis < split), dense)
    packed = packed_strides(shape, split, pitch, tensor.itemsize)
    moves = [
        n * step for n, whole, step in zip(shape, tensor.shape, strides, strict=True) if n < whole
    ]
    aligned = all(x % unit == 0 for x in (tensor.address, pitch, *moves))
    usable = aligned and 0 < pitch < chip.size << EXTENT_BITS
    return pitch if usable and all(strides[axis] == packed[axis] for axis in wide) else None


class Window:
    """A block within one kernel. It moves only when an axis of the grid that it uses does.

    If it may stay ``in_place``, and lies in VMEM as a block must, no DMA is needed.
    """

    def __init__(
        self,
        block: Block,
        grid: Sequence[int],
        lowering: Lowering,
        buffers: int,
        scalars: Sequence[Scalars],
        *,
        output: bool,
        in_place: bool,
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
        slots, emitter = min(buffers, prod(grid[: self.level])), lowering.emitter
        pitch = in_place and pitch_in_place(lowering.chip, tensor, self._shape, self._split)
        self._output, self._in_place = output, bool(pitch)
        # The load queue writes VMEM, and the next loads must not wait for this step's results.
        late = output and tensor._in_vmem and slots > 1 and not pitch
        self._pending = emitter.words(1 + len(self._shape)) if late else None
        if pitch:
            self.ref = Ref(
                tensor.dtype, rows, columns, pitch, Storage(tensor._span, 1, 0), lowering
            )
        else:
            self.ref = lowering.block(tensor.dtype, rows, columns, 2 if late else slots)
        self.ref = replace(self.ref, _axes=self._shape[: self._split])
        self._address: Value = 0
        self._counts: list[Value] = []
        self._ahead: tuple[Value, int] | None = None  # the end and the step of its loop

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

    def _find(self, ids: Sequence[Value]) -> tuple[Value, list[Value]]:
        """A block's address, and how much of it there is along each axis."""
        tensor = self._tensor
        address, counts = tensor.address, []
        for i, block, extent, stride in zip(
            self._index(*ids, traced=True), self._shape, tensor.shape, tensor.strides, strict=True
        ):
            if reads_memory(i):
                i = self._lowering.emitter.hold(i)
                self._lowering.emitter.require_within([(i, ceil_div(extent, block))])
            address = i * (block * stride) + address if stride else address
            counts.append(self._lowering.extent(i, extent, block))
        return address, counts

    def overlaps(self, tensors: Sequence[Tensor]) -> bool:
        return any(map(self._tensor.overlaps, tensors))

    def run_ahead(self, first: Sequence[Value], stop: Value, step: int) -> None:
        """Before the loop that moves an input. Each pass then loads the block of the next."""
        if self.ref.storage.slots == 2:
            self._ahead = stop, step
            with self._lowering.emitter.scope():
                self._move(*self._find(first))

    def enter(self, ids: Sequence[Value]) -> None:
        """Finds this step's block, and loads an input. ``ids`` must be right up to its level."""
        self._address, self._counts = self._find(ids)
        rows, columns = (
            Extent(prod(shape), prod(counts))
            for shape, counts in zip(
                self._parts(self._shape), self._parts(self._counts), strict=True
            )
        )
        self.ref = replace(self.ref, rows=rows, columns=columns)
        if self._in_place:
            self.ref.storage.address = self._lowering.emitter.hold(self._address)
        elif self._ahead:
            self._load_next([*ids], *self._ahead)
        elif not self._output:
            self._move(self._address, self._counts)

    def _load_next(self, ids: list[Value], stop: Value, step: int) -> None:
        """The last pass loads a little of its own block again. Then all waits count alike."""
        emitter, axis = self._lowering.emitter, self.level - 1
        self.advance()
        with emitter.scope():
            more = emitter.hold(Operation(Operator.SLT, ids[axis] + step, stop))
            ids[axis] = emitter.hold(ids[axis] + more * step)
            address, counts = self._find(ids)
            outer = next((n for n, extent in enumerate(self._shape) if extent > 1), 0)
            counts[outer : outer + 1] = [more * (x - 1) + 1 for x in counts[outer : outer + 1]]
            self._move(address, counts)
        self.advance()

    def store(self) -> None:
        """At the end of an output's step. One that goes late is noted, and the one before goes."""
        emitter = self._lowering.emitter
        if self._in_place:
            emitter.leave(self.ref.storage)
        elif self._pending is None:
            self._move(self._address, self._counts)
        else:
            self.flush()
            for n, value in enumerate((self._address, *self._counts)):
                if not n or isinstance(value, Expression):
                    emitter.write_word(self._pending + 4 * n, value)

    def advance(self) -> None:
        if self._pending is None:
            self._lowering.emitter.advance(self.ref.storage)

    def flush(self) -> None:
        """Moves the block that has been noted, if there is one. It lies in the other slot."""
        if (noted := self._pending) is None:
            return
        counts = [
            Word(noted + 4 * n) if isinstance(count, Expression) else count
            for n, count in enumerate(self._counts, 1)
        ]
        self._lowering.emitter.advance(self.ref.storage)
        with self._lowering.emitter.when(Word(noted) != 0):
            self._move(Word(noted), counts)

    def _move(self, address: Value, counts: Sequence[Value]) -> None:
        part = Part(self._tensor, address, counts, self._shape, self._split)
        move(self._lowering.emitter, part, self.ref, inward=not self._output)
