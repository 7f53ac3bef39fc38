"""Blocks in VMEM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tpugen.arch.chip import Chip
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.lang.arrays import Array, Stored
from tpugen.kernels.lang.emitter import Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.tensors import checked_range
from tpugen.kernels.program import BUFFER_DTYPES


class Owner(Protocol):
    """The kernel that a block belongs to."""

    chip: Chip

    def read(self, ref: "Ref") -> Array: ...
    def write(self, ref: "Ref", value: Any) -> None: ...


@dataclass(frozen=True, eq=False)
class Ref:
    """A two-dimensional block in VMEM. ``ref[...]`` reads it, and ``ref[...] = x`` writes it."""

    dtype: str
    rows: Extent
    columns: Extent
    pitch: int
    storage: Storage
    lowering: Owner
    offset: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.most, self.columns.most

    @property
    def itemsize(self) -> int:
        return BUFFER_DTYPES[self.dtype].itemsize

    @property
    def address(self) -> Value:
        return self.storage.address + self.offset

    def __getitem__(self, key: Any) -> Array:
        return self.lowering.read(self._window(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.lowering.write(self._window(key), value)

    def _window(self, key: Any) -> "Ref":
        key = () if key is Ellipsis else key if isinstance(key, tuple) else (key,)
        if len(key) > 2 or not all(isinstance(item, int | slice) for item in key):
            raise KernelError("a block takes `...`, or up to two integers or slices")
        key += (slice(None),) * (2 - len(key))
        (row, rows), (column, columns) = _part(key[0], self.rows), _part(key[1], self.columns)
        if column % (size := self.lowering.chip.size):
            raise KernelError(
                f"a slice of columns must start at a multiple of {size}, not {column}"
            )
        offset = self.offset + row * self.pitch + column * self.itemsize
        return replace(self, rows=rows, columns=columns, offset=offset)


@dataclass(frozen=True, eq=False)
class Read(Stored):
    """A block as it was after ``version`` writes."""

    ref: Ref
    version: int


@dataclass(frozen=True)
class Sums(Stored):
    """What the MXUs compute, and ``drain`` into a block."""

    drain: Callable[[Ref], None]


def _part(item: int | slice, extent: Extent) -> tuple[int, Extent]:
    chosen = checked_range(item, extent.most)
    if chosen == range(extent.most):
        return 0, extent
    if chosen.step != 1 or isinstance(extent.now, Expression) or chosen.stop > extent.now:
        raise KernelError("a slice takes no step, and no part of an axis that has a ragged edge")
    return chosen.start, Extent.of(len(chosen))
