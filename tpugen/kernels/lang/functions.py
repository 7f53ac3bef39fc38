"""Functions of blocks, element by element."""

from typing import Any

from tpugen.arch.functions import Function
from tpugen.arch.vector import Op
from tpugen.kernels.errors import KernelError
from tpugen.kernels.lang.arrays import (
    FLOATS,
    Array,
    apply,
    call,
    lift,
    maximum,
    minimum,
    promote,
    sharpened,
)
from tpugen.kernels.lang.maths.elementary import to_int


def rint(x: Any) -> Array:
    """The nearest int32. Ties go to even, it saturates, and NaN gives 0."""
    if (x := lift(x)).dtype not in FLOATS:
        return x.astype("int32")
    return to_int(*sharpened(x))


def exp(x: Array) -> Array:
    return call(Function.EXP, x)


def log(x: Array) -> Array:
    return call(Function.LOG, x)


def sqrt(x: Array) -> Array:
    return call(Function.SQRT, x)


def clip(x: Array, low: Any, high: Any) -> Array:
    return minimum(maximum(x, low), high)


def relu(x: Array) -> Array:
    return maximum(x, 0)


def sigmoid(x: Array) -> Array:
    return call(Function.SIGMOID, x)


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def tanh(x: Array) -> Array:
    return call(Function.TANH, x)


def gelu(x: Array) -> Array:
    """The tanh form."""
    return call(Function.GELU_TANH, x)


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
