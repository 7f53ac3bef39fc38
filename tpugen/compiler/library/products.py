"""Matrix products, and what they share with convolutions."""

from collections.abc import Callable
from dataclasses import dataclass

from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import contract, reduce
from tpugen.compiler.ir.types import broadcast_shape, kind_of, require
from tpugen.compiler.ir.value import Value, filled


@dataclass(frozen=True)
class Arrangement:
    """How an operator's operands become those of a contraction, and its sums the result.

    ``left`` also takes what to pad with. Both are applied to scales and zero points too.
    """

    left: Callable[[Value, Value], Value]
    right: Callable[[Value], Value]
    finish: Callable[[Value], Value]
    batch: int
    rows: int
    exact: bool = False

    def constant_along_k(self, a: Value, b: Value) -> tuple[Value, Value] | None:
        """What goes with each of the two operands, shaped for the sums, if that can be done."""
        depth, b = self.batch + self.rows, self.right(b)
        if any(a.strides):
            a = self.left(a, filled(0, a.dtype, ()))
            if any(a.strides[depth:]):
                return None
            a = a.with_axes([*a.axes[:depth], (1, 0)])
        if any(b.strides[self.batch + 1 :]):
            return None
        return a.compact().reshape() if not any(a.strides) else a, self.by_column(b)

    def by_column(self, b: Value) -> Value:
        """The first item of each column of a right operand, shaped for the sums."""
        return b.with_axes(b.axes[: self.batch + 1]).insert_axes(self.batch, self.rows)


def multiply(plan: Arrangement, x: Value, w: Value) -> Value:
    """The MXUs take no wide integers, so the vector unit multiplies those."""
    a, b, depth = plan.left(x, filled(0, x.dtype, ())), plan.right(w), plan.batch + plan.rows
    if kind_of(x.dtype) == "f":
        return plan.finish(contract(a, b, plan.batch, plan.rows, exact=plan.exact))
    terms = a.insert_axes(depth, 1) * b.insert_axes(plan.batch, plan.rows)
    sums = reduce(Combine.SUM, terms, range(depth + 1, terms.rank))
    return plan.finish(sums.reshape(*sums.shape[: depth + 1]))


def in_runs(x: Value, axes: int) -> Value:
    """A copy, unless one of the last ``axes`` is contiguous, which DMA needs to be quick."""
    scattered = all(stride not in (0, 1) for stride in x.strides[-axes:])
    return x.compact().dense().broadcast(x.shape) if scattered and not x.is_constant else x


def matmul_arrangement(a: Value, b: Value) -> Arrangement:
    require(a.rank and b.rank, "it cannot multiply scalars")
    depth = b.shape[-min(b.rank, 2)]
    require(a.shape[-1] == depth, f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    # Against one matrix, all of a's leading axes are rows.
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2]) if b.rank > 2 else ()
    rows = a.shape[-2:-1] if b.rank > 2 else a.shape[:-1]

    def left(x: Value, fill: Value) -> Value:
        return in_runs(x, 1).broadcast((*batch, *(rows or [1]), depth))

    def right(w: Value) -> Value:
        w = in_runs(w, 2).move(-1, -2) if w.rank > 1 else w[None]
        return w.broadcast((*batch, *w.shape[-2:]))

    def finish(sums: Value) -> Value:
        return sums.reshape(*batch, *rows, *b.shape[1:][-1:])

    return Arrangement(left, right, finish, len(batch), max(len(rows), 1))


def matmul(a: Value, b: Value) -> Value:
    return multiply(matmul_arrangement(a, b), a, b)
