"""Operators that treat each element on its own."""

import math
import operator as python
from collections.abc import Callable
from functools import reduce

import numpy as np

from tpugen.compiler import functions as f
from tpugen.compiler.importer.registry import Context, dtype_of, only_floats, operator
from tpugen.compiler.ir import Unsupported, kind_of, numpy_type
from tpugen.compiler.value import Value, apply, filled

_MOST_MULTIPLIED = 64  # the highest constant power that is done by multiplying


def _asinh(x: Value) -> Value:
    size = abs(x)
    near = f.log1p(size + f.divide(size * size, f.sqrt(size * size + 1) + 1))
    return f.where(size < 1e8, near, f.log(size) + math.log(2)) * f.sign(x)


def _softplus(x: Value) -> Value:
    return f.maximum(x, 0) + f.log1p(f.exp(-abs(x)))


_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: getattr(python, name.lower()) for name in ("Abs", "Neg", "Add", "Sub", "Mul")},
    **{name: getattr(f, name.lower()) for name in ("Ceil", "Floor", "Sign", "Where")},
    **{name: getattr(f, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p")},
    **{name: getattr(f, name.lower()) for name in ("Sigmoid", "Tanh", "Sin", "Cos", "Atan")},
    **dict.fromkeys(("And", "BitwiseAnd"), python.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), python.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), python.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), python.invert),
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "Equal": Value.equals,
    "Round": f.rint,
    "Identity": lambda x: x,
    "IsNaN": lambda x: ~x.equals(x),
    "Min": lambda *xs: reduce(f.minimum, xs),
    "Max": lambda *xs: reduce(f.maximum, xs),
    "Sum": lambda *xs: reduce(python.add, xs),
    "Mean": lambda *xs: f.divide(reduce(python.add, xs), len(xs)),
    "Relu": lambda x: f.maximum(x, 0),
    "PRelu": lambda x, slope: f.where(x < 0, x * slope, x),
    "Softplus": _softplus,
    "Mish": lambda x: x * f.tanh(_softplus(x)),
    "Softsign": lambda x: f.divide(x, abs(x) + 1),
    "Tan": lambda x: f.divide(f.sin(x), f.cos(x)),
    "Asin": lambda x: f.atan(f.divide(x, f.sqrt((1 - x) * (x + 1)) + 1)) * 2,
    "Acos": lambda x: f.atan(f.sqrt(f.divide(1 - x, x + 1))) * 2,
    "Sinh": lambda x: (f.expm1(x) - f.expm1(-x)) * 0.5,
    "Cosh": lambda x: (f.exp(x) + f.exp(-x)) * 0.5,
    "Asinh": _asinh,
    "Acosh": lambda x: f.log1p(x - 1 + f.sqrt(x - 1) * f.sqrt(x + 1)),
    "Atanh": lambda x: (f.log1p(x) - f.log1p(-x)) * 0.5,
}


@operator(*_PLAIN)
def plain(c: Context, *inputs: Value) -> Value:
    return _PLAIN[c.op](*inputs)


@operator("Div")
def div(c: Context, a: Value, b: Value) -> Value:
    return f.divide(a, b, exact=c.exact)


@operator("Reciprocal")
def reciprocal(c: Context, x: Value) -> Value:
    return f.divide(filled(1, x.dtype, ()), x, exact=True) if c.exact else f.reciprocal(x)


@operator("Sqrt")
def sqrt(c: Context, x: Value) -> Value:
    return f.exact_sqrt(x) if c.exact else f.sqrt(x)


@operator("Erf")
def erf(c: Context, x: Value) -> Value:
    return f.erf(x, exact=c.exact)


@operator("Mod")
def mod(c: Context, a: Value, b: Value, fmod: int = 0) -> Value:
    if kind_of(a.dtype) == "f":
        raise Unsupported("of floats")
    rest = a - f.divide(a, b) * b
    return rest if fmod else f.where(f.sign(rest) * f.sign(b) < 0, rest + b, rest)


@operator("Pow")
def power(c: Context, x: Value, y: Value) -> Value:
    if y.number in range(1, _MOST_MULTIPLIED) or y.number == 0.5:
        y_shaped = np.broadcast_shapes(x.shape, y.shape)
        result = sqrt(c, only_floats(x)) if y.number == 0.5 else f.whole_power(x, int(y.number))
        return result.broadcast(y_shaped)
    if kind_of(x.dtype) == "f":
        return f.power(x, y.astype(x.dtype))
    if kind_of(y.dtype) == "f":
        raise Unsupported("of integers by floats")
    # Past the 31st power, only the exponent's parity can matter in 32 bits.
    y, base, result = y.astype(x.dtype), x, filled(1, x.dtype, ())
    bits = f.minimum(abs(y), (y & 1) + 30)
    for bit in range(5):
        result, base = f.where((bits & 1 << bit).equals(0), result, result * base), base * base
    return f.where((y < 0) & (abs(x) > 1), 0, result)


@operator("BitShift")
def bit_shift(c: Context, x: Value, y: Value, direction: str) -> Value:
    if x.dtype == "int64" and not (x.is_constant and y.is_constant):
        raise Unsupported("of int64")
    op, width = "shl" if direction == "LEFT" else "shr", 8 * numpy_type(x.dtype).itemsize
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
    return apply("bitcast", x, detail=dtype_of(to))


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
    return f.where(x < 0, x * alpha, x)


@operator("Elu")
def elu(c: Context, x: Value, alpha: float = 1.0) -> Value:
    return f.where(x < 0, f.expm1(x) * alpha, x)


@operator("Selu")
def selu(c: Context, x: Value, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return elu(c, x, alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(c: Context, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return f.minimum(f.maximum(x * alpha + beta, 0), 1)


@operator("Gelu")
def gelu(c: Context, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        slope = 2 * math.sqrt(2 / math.pi)
        return x * f.sigmoid(x * (x * x * (0.044715 * slope) + slope))
    return x * 0.5 * (f.erf(x * math.sqrt(0.5), exact=c.exact) + 1)
