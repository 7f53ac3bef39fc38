"""Matrix products, and what they share with convolutions: the choice between floats and int8."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from tpugen.arch.formats import INT8
from tpugen.compiler.frontends.onnx.registry import Context, Quantised, only_floats, operator
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import contract, reduce
from tpugen.compiler.ir.types import Unsupported, broadcast_shape, require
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

    def constant_along_k(self, a: Value, b: Value) -> tuple[Value, Value] | None:
        """What goes with each of the two operands, shaped for the sums, if that can be done."""
        depth, b = self.batch + self.rows, self.right(b)
        if any(a.strides):
            a = self.left(a, filled(0, a.dtype, ()))
            if any(a.strides[depth:]):
                return None
            a = a[(*[slice(None)] * depth, *[0] * (a.rank - depth), None)]
        if any(b.strides[self.batch + 1 :]):
            return None
        return a.compact().reshape() if not any(a.strides) else a, self.by_column(b)

    def by_column(self, b: Value) -> Value:
        before, after = [slice(None)] * self.batch, [0] * (b.rank - self.batch - 1)
        return b[(*before, *[None] * self.rows, slice(None), *after)]


def integer_sums(c: Context, plan: Arrangement, a: Quantised, b: Quantised) -> Value | None:
    """The sums of the products of the integers less their zero points, before ``finish``."""
    if not (zeros := plan.constant_along_k(a.zero, b.zero)):
        return None
    if INT8 not in c.options.chip.rates or {a.integers.dtype, b.integers.dtype} - {"int8", "uint8"}:
        return None
    x, w = plan.left(a.integers, a.zero[(0,) * a.zero.rank]), plan.right(b.integers)
    sums, (x_zero, w_zero) = (
        contract(x, w, plan.batch, plan.rows),
        (z.astype("int32") for z in zeros),
    )
    depth = w.shape[plan.batch + 1 :]
    if not _is_zero(w_zero):
        ones = filled(1, "int8", (*w.shape[: plan.batch], 1, *depth))
        sums -= contract(x, ones, plan.batch, plan.rows) * w_zero
    if not _is_zero(x_zero):
        totals = plan.by_column(
            reduce(Combine.SUM, w.astype("int32"), range(plan.batch + 1, w.rank))
        )
        sums -= (totals - w_zero * prod(depth)) * x_zero
    return sums


def _is_zero(x: Value) -> bool:
    return x.is_constant and not x.compact().array.any()


def multiply(c: Context, plan: Arrangement, x: Value, w: Value) -> Value:
    """In int8 if both come straight from integers, with scales that come out of the sums."""
    a, b = c.quantised.get(x), c.quantised.get(w)
    scales = a and b and plan.constant_along_k(a.scale, b.scale)
    if a and b and scales and (sums := integer_sums(c, plan, a, b)):
        return plan.finish(sums.astype("float32") * (scales[0] * scales[1]))
    left = plan.left(only_floats(x), filled(0, x.dtype, ()))
    return plan.finish(contract(left, plan.right(w), plan.batch, plan.rows))


def multiply_integers(c: Context, plan: Arrangement, a: Quantised, b: Quantised) -> Value:
    if not (sums := integer_sums(c, plan, a, b)):
        raise Unsupported("on a chip without int8, or with zero points that vary along K")
    return plan.finish(sums)


def _in_runs(x: Value, axes: int) -> Value:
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
        return _in_runs(x, 1).broadcast((*batch, *(rows or [1]), depth))

    def right(w: Value) -> Value:
        w = _in_runs(w, 2).move(-1, -2) if w.rank > 1 else w[None]
        return w.broadcast((*batch, *w.shape[-2:]))

    def finish(sums: Value) -> Value:
        return sums.reshape(*batch, *rows, *b.shape[1:][-1:])

    return Arrangement(left, right, finish, len(batch), max(len(rows), 1))


@operator("MatMul")
def matmul(c: Context, a: Value, b: Value) -> Value:
    return multiply(c, matmul_arrangement(a, b), a, b)


def _swapped(c: Context, x: Value) -> Value:
    if parts := c.quantised.get(x):
        c.quantised[x.move(-1, -2)] = Quantised(*(part.move(-1, -2) for part in parts))
    return x.move(-1, -2)


@operator("Gemm")
def gemm(
    c: Context,
    a: Value,
    b: Value,
    addend: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = _swapped(c, a) if transA and a.rank > 1 else a
    y = matmul(c, a, _swapped(c, b) if transB else b) * alpha
    return y + addend * beta if addend and beta else y
