"""Matrix products, and the choice between floats and int8, which convolutions share."""

from math import prod

from tpugen.arch.formats import INT8
from tpugen.arch.widths import unpacks
from tpugen.compiler.frontends.onnx.registry import Context, Quantised, operator
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import contract, reduce
from tpugen.compiler.ir.types import Unsupported, kind_of
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library import products
from tpugen.compiler.library.einsum import einsum
from tpugen.compiler.library.packed_weights import as_packed
from tpugen.compiler.library.products import Arrangement, matmul_arrangement


def integer_sums(c: Context, plan: Arrangement, a: Quantised, b: Quantised) -> Value | None:
    """The sums of the products of the integers less their zero points, before ``finish``."""
    if not (zeros := plan.constant_along_k(a.zero, b.zero)):
        return None
    if INT8 not in c.options.chip.rates or {a.integers.dtype, b.integers.dtype} - {"int8", "uint8"}:
        return None
    x, w = plan.left(a.integers, a.zero[(0,) * a.zero.rank]), plan.right(b.integers)
    sums = contract(x, w, plan.batch, plan.rows)
    x_zero, w_zero = (z.astype("int32") for z in zeros)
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
    return products.multiply(plan, x, (b and packed(c, b)) or w)


def packed(c: Context, w: Quantised) -> Value | None:
    """Weights that the MXUs can unpack. They round them to bf16."""
    suits = unpacks(c.options.chip) and not c.options.exact and w.integers.rank == 2
    return as_packed(*(x.array for x in w)) if suits and all(x.is_constant for x in w) else None


def multiply_integers(c: Context, plan: Arrangement, a: Quantised, b: Quantised) -> Value:
    if not (sums := integer_sums(c, plan, a, b)):
        raise Unsupported("on a chip without int8, or with zero points that vary along K")
    return plan.finish(sums)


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
    if kind_of(a.dtype) != "f" and (alpha % 1 or (addend and beta % 1)):
        raise Unsupported("of integers, with an alpha or a beta that is not whole")
    a = _swapped(c, a) if transA and a.rank > 1 else a
    y = matmul(c, a, _swapped(c, b) if transB else b) * alpha
    return y + addend * beta if addend and beta else y


@operator("Einsum")
def einsum_(c: Context, *operands: Value, equation: str) -> Value:
    return einsum(equation, operands)
