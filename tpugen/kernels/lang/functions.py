"""Functions of blocks, element by element."""

import math
from typing import Any

from tpugen.arch.vector import Op
from tpugen.kernels.lang.arrays import (
    FLOATS,
    SIGN,
    Array,
    apply,
    lift,
    maximum,
    minimum,
    promote,
    unary,
)
from tpugen.kernels.lang.errors import KernelError

LOG2_E = 1 / math.log(2)


def exp2(x: Any) -> Array:
    return unary(Op.EXP2, x)


def log2(x: Any) -> Array:
    return unary(Op.LOG2, x)


def reciprocal(x: Any) -> Array:
    return unary(Op.RECIPROCAL, x)


def rsqrt(x: Any) -> Array:
    return unary(Op.RSQRT, x)


def rint(x: Any) -> Array:
    """The nearest int32. Ties go to even, it saturates, and NaN gives 0."""
    if (x := lift(x)).dtype not in FLOATS:
        return x.astype("int32")
    return unary(Op.ROUND, x, "int32")


def exp(x: Array) -> Array:
    return exp2(x * LOG2_E)


def log(x: Array) -> Array:
    return log2(x) * math.log(2)


def sqrt(x: Array) -> Array:
    return reciprocal(rsqrt(x))


def clip(x: Array, low: Any, high: Any) -> Array:
    return minimum(maximum(x, low), high)


def relu(x: Array) -> Array:
    return maximum(x, 0)


def sigmoid(x: Array) -> Array:
    return reciprocal(exp2(x * -LOG2_E) + 1)


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def tanh(x: Array) -> Array:
    x = lift(x).astype("float32")
    magnitude = 1 - reciprocal(exp2(abs(x) * (2 * LOG2_E)) + 1) * 2
    signed = apply(Op.OR, "float32", magnitude, apply(Op.AND, "float32", x, lift(SIGN)))
    return signed * 1  # which gives a NaN its one pattern


def gelu(x: Array) -> Array:
    """The tanh form, written as x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x**3))."""
    slope = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return x * reciprocal(exp2(x * (x * x * (0.044715 * slope) + slope)) + 1)


def requantize(x: Array, multiplier: Any, shift: Any) -> Array:
    """x * multiplier / 2**shift in integers, rounded to nearest even, and saturated to int32."""
    return _of_integers(Op.REQUANTIZE, x, multiplier, shift)


def random_bits(counter: Array, seed: Any) -> Array:
    """32 bits that depend only on the two arguments. It is no source for cryptography."""
    return _of_integers(Op.RANDOM, counter, seed)


def _of_integers(op: Op, *values: Any) -> Array:
    operands, dtype = promote(*values)
    if dtype != "int32":
        raise KernelError(f"{op.name.lower()} takes integers")
    return apply(op, dtype, *operands)
