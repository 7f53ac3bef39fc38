"""How many rows or columns a block has."""

from dataclasses import dataclass
from numbers import Integral

from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value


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
