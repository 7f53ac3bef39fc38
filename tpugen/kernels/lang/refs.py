"""Blocks in VMEM."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tpugen.kernels.expressions import Expression, Value
from tpugen.kernels.lang.emitter import Storage
from tpugen.kernels.lang.errors import KernelError
from tpugen.kernels.lang.tensors import checked_range
from tpugen.kernels.program import BUFFER_DTYPES

if TYPE_CHECKING:
    from tpugen.kernels.lang.arrays import Array
    from tpugen.kernels.lang.lowering import Lowering


@dataclass(frozen=True, eq=False)
class Extent:
    """A block's rows or columns: ``most`` of them, and ``now`` in this step, fewer at an edge."""

    most: int
    now: Value

    @classmethod
    def of(cls, extent: "Extent | int") -> "Extent":
        if isinstance(extent, Extent):
            return extent
        if not isinstance(extent, Integral) or extent < 1:
            raise KernelError("an extent is a positive integer, or a block's rows or columns")
        return cls(int(extent), int(extent))

    def broadcast(self, other: "Extent") -> "Extent":
        if 1 in (self.most, other.most):
            return other if self.most == 1 else self
        if self.most != other.most:
            raise KernelError(f"extents of {self.most} and {other.most} do not match")
        if isinstance(self.now, int) and isinstance(other.now, int):
            return self if self.now < other.now else other
        return self if isinstance(self.now, Expression) else other

    def covers(self, other: "Extent") -> bool:
        """Whether an edge leaves as much of this as of ``other``. Ragged ones count as equal."""
        if isinstance(other.now, Expression):
            return True
        return not isinstance(self.now, Expression) and self.now >= other.now


ONE = Extent(1, 1)


@dataclass(frozen=True, eq=False)
class Ref:
    """A two-dimensional block in VMEM. ``ref[...]`` reads it, and ``ref[...] = x`` writes it."""

    dtype: str
    rows: Extent
    columns: Extent
    pitch: int
    storage: Storage
    lowering: "Lowering"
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

    def __getitem__(self, key: Any) -> "Array":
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


def _part(item: int | slice, extent: Extent) -> tuple[int, Extent]:
    chosen = checked_range(item, extent.most)
    if chosen == range(extent.most):
        return 0, extent
    if chosen.step != 1 or isinstance(extent.now, Expression) or chosen.stop > extent.now:
        raise KernelError("a slice takes no step, and no part of an axis that has a ragged edge")
    return chosen.start, Extent.of(len(chosen))
