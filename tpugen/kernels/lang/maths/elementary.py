"""Quotients, powers, logarithms and what is built from them, to a few parts in a million."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tpugen.arch.vector import Op
from tpugen.kernels.lang.arrays import SIGN, Array, maximum, minimum, unary, where

LOG2_E = 1 / math.log(2)

# Minimax fits of log2(erfc(x)) / x up to 4. Both give erf within 7e-7, and the second its tails.
_ERFC = (-1.62788901, -0.918509364, -0.148665631, 0.0295900434, -0.00294415812)
_CLOSER_ERFC = (-1.6279466, -0.91794052, -0.15041135, 0.031821381, -0.0041813427, 0.00024444178)
# A fit of log2(erfc(x / sqrt(2)) / 2). The power is within 4.2e-4, relative, plus 5e-8.
_NORMAL_TAIL = (-1.00060434, -1.1427123, -0.477850905, -0.0380790771, 0.0027716693)
LARGEST_DIVISOR = 2.0**126  # past which a reciprocal is subnormal, and so is flushed


def exp2(x: Any) -> Array:
    return unary(Op.EXP2, x)


def log2(x: Any) -> Array:
    return unary(Op.LOG2, x)


def reciprocal(x: Any) -> Array:
    return unary(Op.RECIPROCAL, x)


def rsqrt(x: Any) -> Array:
    return unary(Op.RSQRT, x)


def to_int(x: Array) -> Array:
    return unary(Op.ROUND, x, "int32")


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """Lowest power first. Estrin's scheme keeps both ALUs busy."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        sums = [
            x * high if isinstance(low, int) and not low else x * high + low for low, high in pairs
        ]
        terms, x = sums + terms[2 * len(sums) :], x * x
    return terms[0]


def times_sign(magnitude: Array, x: Array) -> Array:
    """``magnitude``, negated where the sign of ``x`` is set."""
    return (magnitude.bitcast("int32") ^ x.bitcast("int32") & SIGN).bitcast("float32")


def nearest(x: Array) -> Array:
    return where(abs(x) < 2**23, to_int(x).astype("float32"), x)


def floor(x: Array) -> Array:
    return (near := nearest(x)) - (near > x)


def ceil(x: Array) -> Array:
    return (near := nearest(x)) + (near < x)


def quick_divide(a: Array, b: Array) -> Array:
    return a * reciprocal(b)


def divide(a: Array, b: Array) -> Array:
    if type(b.kind) is int:  # a number, and not an operation's code
        divisor = float(np.uint32(b.kind).view(np.float32))
        if abs(divisor) > LARGEST_DIVISOR:
            return a * (4 / divisor) * 0.25
        return a * (1 / divisor if divisor else math.copysign(math.inf, divisor))
    shrink = where(abs(b) > LARGEST_DIVISOR, 0.25, 1.0)
    return a * reciprocal(b * shrink) * shrink


def sqrt(x: Array) -> Array:
    return reciprocal(rsqrt(x))


def exp(x: Array) -> Array:
    return exp2(x * LOG2_E)


def expm1(x: Array) -> Array:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 7)])
    return where(abs(x) < 0.25, series, exp(x) - 1)


def _log(x: Array, less_one: Array, unit: float = 1.0) -> Array:
    """The logarithm of ``x``, times ``unit``. Near 1, the hardware's has an absolute error."""
    series = less_one * polynomial(less_one, [unit * (-1) ** n / (n + 1) for n in range(6)])
    return where(abs(less_one) < 0.125, series, log2(x) * (unit * math.log(2)))


def log(x: Array) -> Array:
    return _log(x, x - 1)


def log1p(x: Array) -> Array:
    return _log(x + 1, x)


def power(x: Array, y: Array) -> Array:
    size = abs(x)
    return signed_power(x, y, exp2(y * _log(size, size - 1, LOG2_E)))


def signed_power(x: Array, y: Array, magnitude: Array) -> Array:
    """``x ** y``, from ``abs(x) ** y``, with the special cases of IEEE 754."""
    magnitude, half = where(abs(x) == 1, 1.0, magnitude), y * 0.5
    whole = where(nearest(half) == half, magnitude, times_sign(magnitude, x))
    fractional = where((x < 0) & (x > -math.inf), math.nan, magnitude)
    return where(y == 0, 1.0, where(nearest(y) == y, whole, fractional))


def _half_exp(x: Array) -> Array:
    """Half of e to the size of ``x``, which overflows no sooner than it must."""
    return exp2(abs(x) * LOG2_E - 1)


def sinh(x: Array) -> Array:
    series, half = x * polynomial(x * x, [1, 1 / 6, 1 / 120, 1 / 5040]), _half_exp(x)
    return where(abs(x) < 0.5, series, times_sign(half - reciprocal(half) * 0.25, x))


def cosh(x: Array) -> Array:
    return (half := _half_exp(x)) + reciprocal(half) * 0.25


def quick_tanh(x: Array) -> Array:
    return 1 - reciprocal(exp2(x * (2 * LOG2_E)) + 1) * 2


def tanh(x: Array) -> Array:
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315])
    result = where(abs(x) < 0.2, series, times_sign(quick_tanh(abs(x)), x))
    return result * 1  # for NaN's one pattern


def _or_far(size: Array, less_one: Array) -> Array:
    """``log1p(less_one)``, but for a ``size`` so large that this is the logarithm of twice it."""
    return where(size > 1e8, (log2(size) + 1) * math.log(2), log1p(less_one))


def asinh(x: Array) -> Array:
    size, square = abs(x), x * x
    return times_sign(_or_far(size, size + quick_divide(square, sqrt(square + 1) + 1)), x)


def acosh(x: Array) -> Array:
    return _or_far(x, x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atanh(x: Array) -> Array:
    return (log1p(x) - log1p(-x)) * 0.5


def _erf(size: Array, fit: Sequence[float]) -> Array:
    return 1 - exp2(polynomial(minimum(size, 4), [0, *fit]))


def quick_erf(x: Array) -> Array:
    return times_sign(_erf(abs(x), _ERFC), x)


def erf(x: Array) -> Array:
    terms = [2 / math.sqrt(math.pi) * c for c in (1, -1 / 3, 1 / 10, -1 / 42)]
    far = times_sign(_erf(abs(x), _CLOSER_ERFC), x)
    return where(abs(x) < 0.3, x * polynomial(x * x, terms), far)


def sigmoid(x: Array) -> Array:
    return reciprocal(exp2(x * -LOG2_E) + 1)


def softplus(x: Array) -> Array:
    return maximum(x, 0) + log1p(exp2(abs(x) * -LOG2_E))


def gelu_tanh(x: Array) -> Array:
    """Written as x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x**3))."""
    slope = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return x * reciprocal(exp2(x * (x * x * (0.044715 * slope) + slope)) + 1)


def gelu_bf16(x: Array) -> Array:
    """Horner's scheme takes the fewest operations, and as many on each ALU."""
    size = minimum(abs(x), 14)
    exponent = _NORMAL_TAIL[-1] * size + _NORMAL_TAIL[-2]
    for coefficient in _NORMAL_TAIL[-3::-1]:
        exponent = exponent * size + coefficient
    return maximum(x, 0) - size * exp2(exponent)


def leaky_relu(x: Array, slope: Array) -> Array:
    return where(x < 0, x * slope, x)


def elu(x: Array, alpha: Array) -> Array:
    return where(x < 0, expm1(x) * alpha, x)
