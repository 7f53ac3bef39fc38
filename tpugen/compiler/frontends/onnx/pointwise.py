"""Operators that treat each element on its own."""

import math
import operator as python
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.frontends.onnx.registry import Context, dtype_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Bitcast, Op
from tpugen.compiler.ir.types import Unsupported, kind_of, numpy_type
from tpugen.compiler.ir.value import Value, apply, filled

_MOST_MULTIPLIED = 64  # the highest constant power of integers that is done by multiplying
_LIBRARY = "Ceil Floor Sqrt Exp Expm1 Log Log1p Sigmoid Softplus Erf Sin Cos Tan Asin Acos Atan"
_LIBRARY += " Sinh Cosh Tanh Asinh Acosh Atanh"


def _leaky(x: Value, slope: Value | float) -> Value:
    if kind_of(x.dtype) == "f":
        return f.call(Function.LEAKY_RELU, x, slope)
    return f.where(x < 0, x * slope, x)


_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: getattr(python, name.lower()) for name in ("Abs", "Neg", "Add", "Sub", "Mul")},
    **{name: partial(f.call, Function(name.lower())) for name in _LIBRARY.split()},
    "Sign": f.sign,
    "Where": f.where,
    "Div": f.divide,
    "Reciprocal": lambda x: f.divide(filled(1, x.dtype, ()), x),
    **dict.fromkeys(("And", "BitwiseAnd"), python.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), python.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), python.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), python.invert),
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "Equal": Value.equals,
    "Round": partial(f.call, Function.NEAREST),
    "Identity": lambda x: x,
    "IsNaN": lambda x: ~x.equals(x),
    "Min": lambda *xs: reduce(f.minimum, xs),
    "Max": lambda *xs: reduce(f.maximum, xs),
    "Sum": lambda *xs: reduce(python.add, xs),
    "Mean": lambda *xs: f.divide(reduce(python.add, xs), len(xs)),
    "Relu": lambda x: f.maximum(x, 0),
    "PRelu": _leaky,
    "Mish": lambda x: x * f.call(Function.TANH, f.call(Function.SOFTPLUS, x)),
    "Softsign": lambda x: f.divide(x, abs(x) + 1),
}


@operator(*_PLAIN)
def plain(c: Context, *inputs: Value) -> Value:
    return _PLAIN[c.op](*inputs)


@operator("Mod")
def mod(c: Context, a: Value, b: Value, fmod: int = 0) -> Value:
    if kind_of(a.dtype) == "f":
        raise Unsupported("of floats")
    dtype = a.dtype
    if not (a.is_constant and b.is_constant):  # a remainder fits, though a quotient may wrap
        a, b = a.astype("int32"), b.astype("int32")
    rest = a - f.divide(a, b) * b
    return (rest if fmod else f.where(f.sign(rest) * f.sign(b) < 0, rest + b, rest)).astype(dtype)


@operator("Pow")
def power(c: Context, x: Value, y: Value) -> Value:
    if kind_of(x.dtype) == "f":
        return f.call(Function.POWER, x, y.astype(x.dtype))
    if y.number in range(1, _MOST_MULTIPLIED):
        return f.whole_power(x, int(y.number)).broadcast(np.broadcast_shapes(x.shape, y.shape))
    if kind_of(y.dtype) == "f":
        raise Unsupported("of integers by floats")
    # Past the 63rd power, only the exponent's parity can matter. No square is made that is not
    # needed, as it could overflow.
    y, base, result = y.astype(x.dtype), x, filled(1, x.dtype, ())
    vanishes = (y < 0) & ((x > 1) | (x < -1))
    bits = f.where((y < 0) | (y > 63), (y & 1) | f.where(vanishes, 0, filled(62, y.dtype, ())), y)
    for bit in range(6):
        base = f.whole_power(f.where(bits < 1 << bit, 1, base), 2) if bit else base
        result *= f.where((bits & 1 << bit).equals(0), 1, base)
    return f.where(vanishes, 0, result)


@operator("BitShift")
def bit_shift(c: Context, x: Value, y: Value, direction: str) -> Value:
    if x.dtype == "int64" and not (x.is_constant and y.is_constant):
        raise Unsupported("of int64")
    op, width = Op.SHL if direction == "LEFT" else Op.SHR, 8 * numpy_type(x.dtype).itemsize
    emptied = apply(op, apply(op, x, width - 1), 1)
    return f.where((y >= 0) & (y < width), apply(op, x, y), emptied)


@operator("IsInf")
def is_inf(c: Context, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low, high = (x.equals(bound) for bound in (-np.inf, np.inf))
    return low & bool(detect_negative) | high & bool(detect_positive)


@operator("Cast")
def cast(c: Context, x: Value, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    return x.astype(dtype_of(to))


@operator("CastLike")
def cast_like(c: Context, x: Value, like: Value, saturate: int = 1, round_mode: str = "") -> Value:
    return x.astype(like.dtype)


@operator("BitCast")
def bit_cast(c: Context, x: Value, to: int) -> Value:
    if {x.dtype, dtype_of(to)} & {"int64", "bool"}:
        raise Unsupported("of int64 or bool")
    return apply(Bitcast(dtype_of(to)), x)


@operator("Clip")
def clip(c: Context, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = f.maximum(x, low) if low else x
    return f.minimum(x, high) if high else x


@operator("Dropout")
def dropout(
    c: Context, x: Value, ratio: object = None, training: Value | None = None, seed: int = 0
) -> list[Value]:
    if training and c.static(training) and not (isinstance(ratio, Value) and not c.static(ratio)):
        raise Unsupported("in training")
    return [x, filled(True, "bool", x.shape)]


@operator("LeakyRelu")
def leaky_relu(c: Context, x: Value, alpha: float = 0.01) -> Value:
    return _leaky(x, alpha)


@operator("Elu")
def elu(c: Context, x: Value, alpha: float = 1.0) -> Value:
    return f.call(Function.ELU, x, alpha)


@operator("Selu")
def selu(c: Context, x: Value, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return elu(c, x, alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(c: Context, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return f.minimum(f.maximum(x * alpha + beta, 0), 1)


@operator("Gelu")
def gelu(c: Context, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return f.call(Function.GELU_TANH, x)
    return x * 0.5 * (f.call(Function.ERF, x * math.sqrt(0.5)) + 1)
