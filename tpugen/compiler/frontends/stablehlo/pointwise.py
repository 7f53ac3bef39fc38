"""Operations that treat each element on its own."""

import operator as python
from collections.abc import Callable
from functools import partial

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.frontends.stablehlo.registry import Context, operation
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Op
from tpugen.compiler.ir.types import kind_of, limits_of
from tpugen.compiler.ir.value import Value, apply, constant, filled
from tpugen.compiler.library import activations, bits
from tpugen.compiler.library.sorting import total_order

_RENAMED = {
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    "logistic": "sigmoid",
    "round_nearest_even": "nearest",
}
_LIBRARY = "sqrt log tan asin acos atan sinh cosh tanh asinh acosh atanh erf floor ceil"


def _bound(op: Op, a: Value, b: Value) -> Value:
    """JAX starts a softmax's maximum from minus infinity."""
    idle = -np.inf if op is Op.MAX else np.inf
    for x, other in ((a, b), (b, a)):
        if other.number == idle and other.shape in ((), x.shape):
            return x
    return apply(op, a, b)


def _divide(a: Value, b: Value) -> Value:
    """An integer over zero has all its bits set."""
    if kind_of(a.dtype) == "f" or b.number:
        return f.divide(a, b)
    return f.where(b.equals(0), ~filled(0, a.dtype, ()), f.divide(a, f.where(b.equals(0), 1, b)))


def _remainder(a: Value, b: Value) -> Value:
    if kind_of(a.dtype) == "f" or b.number:
        return f.remainder(a, b, sign_of_divisor=False)
    return f.where(
        b.equals(0), a, f.remainder(a, f.where(b.equals(0), 1, b), sign_of_divisor=False)
    )


def _with_sign_of(x: Value, size: Value) -> Value:
    return f.where(x < 0, -size, f.where(x.equals(0), x, size))


def _shifted_right(x: Value, y: Value, *, signed: bool) -> Value:
    dtype = "u" * (not signed) + x.dtype.removeprefix("u")
    return bits.shifted(Op.SHR, x.astype(dtype), y.astype(dtype))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(f.call, Function(name)) for name in _LIBRARY.split()},
    **{name: partial(f.call, Function(ours)) for name, ours in _RENAMED.items()},
    "add": python.add,
    "subtract": python.sub,
    "multiply": python.mul,
    "divide": _divide,
    "remainder": _remainder,
    "maximum": partial(_bound, Op.MAX),
    "minimum": partial(_bound, Op.MIN),
    "power": activations.power,
    "atan2": activations.atan2,
    "abs": Value.__abs__,
    "negate": Value.__neg__,
    "sign": f.sign,
    "square": lambda x: x * x,
    "fma": lambda a, b, c: a * b + c,
    "rsqrt": f.rsqrt,
    "exp2": activations.exp2,
    "cbrt": lambda x: _with_sign_of(x, f.call(Function.POWER, abs(x), 1 / 3)),
    "round_nearest_afz": lambda x: _with_sign_of(x, f.call(Function.FLOOR, abs(x) + 0.49999997)),
    "is_finite": lambda x: abs(x) < np.inf,
    "real": lambda x: x,
    "imag": lambda x: filled(0, x.dtype, x.shape),
    "and": python.and_,
    "or": python.or_,
    "xor": python.xor,
    "not": Value.__invert__,
    "shift_left": partial(bits.shifted, Op.SHL),
    "shift_right_arithmetic": partial(_shifted_right, signed=True),
    "shift_right_logical": partial(_shifted_right, signed=False),
    "popcnt": bits.ones,
    "count_leading_zeros": bits.leading_zeros,
    "select": f.where,
}
_OF_BOOLS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


@operation(" ".join(_FUNCTIONS))
def function(c: Context, *operands: Value) -> Value:
    name = c.instruction.name
    return _FUNCTIONS[_OF_BOOLS.get(name, name) if c.dtype == "bool" else name](*operands)


@operation("clamp")
def clamp(c: Context, low: Value, x: Value, high: Value) -> Value:
    return (x | low) & high if x.dtype == "bool" else activations.clip(x, low, high)


@operation("compare")
def compare(
    c: Context, a: Value, b: Value, *, comparison_direction: str, compare_type: str = ""
) -> Value:
    if compare_type == "TOTALORDER":
        a, b = total_order(a), total_order(b)
    elif a.dtype == "bool":
        a, b = a.astype("int32"), b.astype("int32")
    return activations.compare(comparison_direction.lower(), a, b)


@operation("convert", moves=True)
def convert(c: Context, x: Value) -> Value:
    """A float saturates as an integer, and NaN gives 0."""
    dtype = c.result.dtype
    if (kind_of(x.dtype), kind_of(dtype)) != ("f", "i"):
        return x.astype(dtype)
    low, high = limits_of(dtype)
    if x.is_constant and not dtype.endswith("64"):
        return constant(np.nan_to_num(x.array.astype(float)).clip(low, high).astype(int), dtype)
    x = x.astype("float32")
    x = f.maximum(x, low) if low > -(1 << 31) else x
    return (f.minimum(x, high) if high < 1 << 24 else x).astype(dtype)


@operation("bitcast_convert", moves=True)
def bitcast(c: Context, x: Value) -> Value:
    return bits.reinterpreted(c.declared([x])[0], c.result.dtype)


@operation("reduce_precision")
def reduce_precision(c: Context, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return bits.with_precision(x, exponent_bits, mantissa_bits)


@operation("map")
def map_(c: Context, *operands: Value) -> Value:
    return c.bodies[0](*operands)[0].broadcast(c.result.shape)
