"""Operators that treat each element on its own, and random numbers."""

import math
import operator as python
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.frontends.aten.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Op
from tpugen.compiler.ir.types import kind_of, limits_of
from tpugen.compiler.ir.value import Value, apply, constant, filled
from tpugen.compiler.library import activations, bits
from tpugen.compiler.library.indexing import iota

_LIBRARY = "sqrt exp expm1 log log1p sigmoid erf sin cos tan asin acos atan sinh cosh tanh asinh"
_LIBRARY += " acosh atanh"


def _rounded(function: Function, x: Value) -> Value:
    return f.call(function, x) if kind_of(x.dtype) == "f" else x


def _truncated(x: Value) -> Value:
    return f.where(x < 0, _rounded(Function.CEIL, x), _rounded(Function.FLOOR, x))


def _sign(x: Value) -> Value:
    """That of NaN is 0."""
    if kind_of(x.dtype) == "f":
        return f.where(x > 0, 1, f.where(x < 0, -1, constant(0, x.dtype)))
    return x if x.dtype == "bool" else f.sign(x)


def _floor_divide(a: Value, b: Value) -> Value:
    """A quotient of floats may round up to a whole number, as 1 / 0.1 does, so the remainder goes
    first. One by a power of two is exact."""
    quotient = f.divide(a, b)
    if kind_of(a.dtype) != "f":
        return quotient - (f.sign(a - quotient * b) * f.sign(b) < 0).astype(a.dtype)
    if abs(math.frexp(b.number or 0)[0]) == 0.5:
        return f.call(Function.FLOOR, quotient)
    rest = f.remainder(a, b, sign_of_divisor=False)
    whole = f.call(Function.NEAREST, f.divide(a - rest, b))
    return f.where(b.equals(0), quotient, whole - (f.sign(rest) * f.sign(b) < 0).astype(a.dtype))


# All operands of these take the type of the result.
_PROMOTING: dict[str, Callable[..., Value]] = {
    **{name: partial(f.call, Function(name)) for name in _LIBRARY.split()},
    "abs": Value.__abs__,
    "neg": Value.__neg__,
    "sign": _sign,
    "sgn": _sign,
    "rsqrt": f.rsqrt,
    "reciprocal": f.reciprocal,
    "log2": lambda x: f.log(x) * math.log2(math.e),
    "log10": lambda x: f.log(x) * math.log10(math.e),
    "exp2": activations.exp2,
    "erfc": activations.erfc,
    "atan2": activations.atan2,
    "floor": partial(_rounded, Function.FLOOR),
    "ceil": partial(_rounded, Function.CEIL),
    "trunc": _truncated,
    "relu": activations.relu,
    "leaky_relu": lambda x, slope=0.01: activations.leaky_relu(x, slope),
    "hardtanh": lambda x, low=-1, high=1: activations.clip(x, low, high),
    "mul": lambda a, b: a & b if a.dtype == "bool" else a * b,
    "maximum": lambda a, b: a | b if a.dtype == "bool" else f.maximum(a, b),
    "minimum": lambda a, b: a & b if a.dtype == "bool" else f.minimum(a, b),
    "pow": partial(activations.power, wraps=True),
    **dict.fromkeys(("bitwise_and", "logical_and"), python.and_),
    **dict.fromkeys(("bitwise_or", "logical_or"), python.or_),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), python.xor),
    **dict.fromkeys(("bitwise_not", "logical_not"), python.invert),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), partial(bits.shifted, Op.SHL)),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), partial(bits.shifted, Op.SHR)),
}


@operator(" ".join(_PROMOTING))
def promoting(c: Context, *operands: Any) -> Value:
    return _PROMOTING[c.op](*map(c.promoted, operands))


@operator("add sub")
def add(c: Context, a: Any, b: Any, alpha: Any = 1) -> Value:
    a, b = c.promoted(a), c.promoted(b)
    if c.dtype == "bool":
        return a | b if alpha else a
    return a + b * c.promoted(alpha) if c.op == "add" else a - b * c.promoted(alpha)


@operator("div true_divide floor_divide")
def divide(c: Context, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    """Ahead of a rounding, narrow floats keep to their type. But a single divisor stays wide."""
    a, b = c.promoted(a), c.promoted(b)
    if c.op != "floor_divide" and not rounding_mode:
        return f.divide(a, b)
    (a, narrow), single = c.in_one_type(a, b), b.size == 1
    if rounding_mode != "trunc":
        return _floor_divide(a, b if single else narrow)
    quotient = f.divide(a, b) if single else f.divide(a, narrow).astype(c.declared)
    return _truncated(c.promoted(quotient))


@operator("remainder fmod")
def remainder(c: Context, a: Any, b: Any) -> Value:
    a, b = c.in_one_type(c.promoted(a), c.promoted(b))
    return f.remainder(a, b, sign_of_divisor=c.op == "remainder")


@operator("round")
def round_(c: Context, x: Value, decimals: int = 0) -> Value:
    nearest, scale = partial(_rounded, Function.NEAREST), 10.0 ** abs(decimals)
    if decimals > 0:
        return f.divide(nearest(x * scale), scale)
    return nearest(f.divide(x, scale)) * scale if decimals else nearest(x)


@operator("eq ne lt le gt ge")
def compare(c: Context, a: Value, b: Any) -> Value:
    if not isinstance(b, Value):
        low, high = limits_of(a.dtype) if kind_of(a.dtype) == "i" else (0, 1)
        whole = a.dtype if low <= b <= high else "int64"
        b = constant(b, "float32" if isinstance(b, float) else whole)
    a, b = c.in_one_type(a, b)
    types = {a.dtype, b.dtype}
    alike = len(types) == 1 and "bool" not in types
    common = "float32" if "float32" in types else a.dtype if alike else "int64"
    a, b = a.astype(common), b.astype(common)
    return activations.compare(c.op, a, b)


@operator("isnan")
def is_nan(c: Context, x: Value) -> Value:
    return f.is_nan(x)


@operator("isinf")
def is_inf(c: Context, x: Value) -> Value:
    return abs(x.astype("float32")).equals(np.inf)


@operator("where")
def where(c: Context, condition: Value, a: Any, b: Any) -> Value:
    return f.where(condition.astype("bool"), c.promoted(a), c.promoted(b))


@operator("clamp")
def clamp(c: Context, x: Value, min: Any = None, max: Any = None) -> Value:
    low, high = (None if y is None else c.promoted(y) for y in (min, max))
    return activations.clip(c.promoted(x), low, high)


@operator("gelu")
def gelu(c: Context, x: Value, approximate: str = "none") -> Value:
    return activations.gelu(x, approximate=approximate == "tanh")


@operator("elu")
def elu(c: Context, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale < 0:
        return f.where(x < 0, f.call(Function.EXPM1, x * input_scale) * alpha, x) * scale
    x = f.where(x < 0, x * input_scale, x) if input_scale != 1 else x
    return activations.elu(x, alpha) * scale


@operator("softplus")
def softplus(c: Context, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return f.where(x * beta > threshold, x, activations.softplus(x * beta) * (1 / beta))


def _uniform(c: Context, shape: Sequence[int], digits: int = 24) -> Value:
    """From 0 up to below 1, by the vector unit's generator. The seed is PyTorch's."""
    rows = math.prod(shape[:-1]), math.prod(shape[-1:])
    words = apply(Op.RANDOM, iota(rows, 0) * rows[1] + iota(rows, 1), c.seed())
    return ((words & (1 << digits) - 1).astype("float32") * 2.0**-digits).reshape(*shape)


@operator("rand rand_like randn randn_like")
def random(c: Context, size: Value | Sequence[int], **options: Any) -> Value:
    shape = size.shape if isinstance(size, Value) else size
    if not c.op.startswith("randn"):  # with more digits than its type has, it could round up to 1
        return _uniform(c, shape, {"bf16": 8, "float16": 11}.get(c.declared, 24))
    radius = f.sqrt(f.log(1 - _uniform(c, shape)) * -2)
    return radius * f.call(Function.COS, _uniform(c, shape) * math.tau)


@operator("bernoulli")
def bernoulli(c: Context, x: Value, p: Any = None, generator: None = None) -> Value:
    return (_uniform(c, x.shape) < (x if p is None else p)).astype(c.dtype)


@operator("native_dropout")
def dropout(c: Context, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False or not p:
        return [x, filled(True, "bool", x.shape)]
    kept = _uniform(c, x.shape) >= p
    return [f.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0), kept]
