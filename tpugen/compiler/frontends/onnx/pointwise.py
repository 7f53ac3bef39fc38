"""Operators that treat each element on its own."""

import operator as python
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.frontends.onnx.registry import Context, dtype_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Cast, Op
from tpugen.compiler.ir.types import Unsupported, kind_of, numpy_type
from tpugen.compiler.ir.value import Value, apply, filled
from tpugen.compiler.library import activations, bits

_Bound = Value | float | None  # an attribute, before opset 11
_SAME_BITS = ({"float32", "int32", "uint32"}, {"int16", "uint16"}, {"int8", "uint8"})
_LIBRARY = "Ceil Floor Sqrt Exp Expm1 Log Log1p Sigmoid Softplus Erf Sin Cos Tan Asin Acos Atan"
_LIBRARY += " Sinh Cosh Tanh Asinh Acosh Atanh"


_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: getattr(python, name.lower()) for name in ("Abs", "Neg", "Add", "Sub", "Mul")},
    **{name: partial(f.call, Function(name.lower())) for name in _LIBRARY.split()},
    "Sign": f.sign,
    "Where": f.where,
    "Div": f.divide,
    "Reciprocal": f.reciprocal,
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
    "IsNaN": f.is_nan,
    "Min": lambda *xs: reduce(f.minimum, xs),
    "Max": lambda *xs: reduce(f.maximum, xs),
    "Sum": lambda *xs: reduce(python.add, xs),
    "Mean": lambda *xs: f.divide(reduce(python.add, xs), len(xs)),
    "Relu": activations.relu,
    "PRelu": activations.leaky_relu,
    "Pow": activations.power,
    "Mish": lambda x: x * activations.tanh(activations.softplus(x)),
    "Softsign": activations.softsign,
}


@operator(*_PLAIN)
def plain(c: Context, *inputs: Value) -> Value:
    return _PLAIN[c.op](*inputs)


@operator("Mod")
def mod(c: Context, a: Value, b: Value, fmod: int = 0) -> Value:
    return f.remainder(a, b, sign_of_divisor=not fmod)


@operator("BitShift")
def bit_shift(c: Context, x: Value, y: Value, direction: str) -> Value:
    return bits.shifted(Op.SHL if direction == "LEFT" else Op.SHR, x, y)


@operator("IsInf")
def is_inf(c: Context, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low, high = (x.equals(bound) for bound in (-np.inf, np.inf))
    return low & bool(detect_negative) | high & bool(detect_positive)


def converted(x: Value, dtype: str, saturate: int) -> Value:
    """ONNX saturates only floats of a byte or less."""
    small = kind_of(dtype) == "f" and numpy_type(dtype).itemsize == 1
    return apply(Cast(dtype, saturate=True), x) if small and saturate else x.astype(dtype)


@operator("Cast")
def cast(c: Context, x: Value, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    return converted(x, dtype_of(to), saturate)


@operator("CastLike")
def cast_like(c: Context, x: Value, like: Value, saturate: int = 1, round_mode: str = "") -> Value:
    return converted(x, like.dtype, saturate)


@operator("BitCast")
def bit_cast(c: Context, x: Value, to: int) -> Value:
    types = {x.dtype, dtype_of(to)}
    if not x.is_constant and not any(types <= alike for alike in _SAME_BITS):
        raise Unsupported(f"of {x.dtype} to {dtype_of(to)}")
    return x.bitcast(dtype_of(to))


@operator("Clip")
def clip(c: Context, x: Value, min: _Bound = None, max: _Bound = None) -> Value:
    return activations.clip(x, min, max)


@operator("Dropout")
def dropout(
    c: Context, x: Value, ratio: object = None, training: Value | None = None, seed: int = 0
) -> list[Value]:
    if training and c.static(training) and not (isinstance(ratio, Value) and not c.static(ratio)):
        raise Unsupported("in training")
    return [x, filled(True, "bool", x.shape)]


@operator("LeakyRelu")
def leaky_relu(c: Context, x: Value, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@operator("Elu")
def elu(c: Context, x: Value, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha)


@operator("Selu")
def selu(c: Context, x: Value, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return elu(c, x, alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(c: Context, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, alpha, beta)


@operator("Gelu")
def gelu(c: Context, x: Value, approximate: str = "none") -> Value:
    return activations.gelu(x, approximate=approximate == "tanh")
