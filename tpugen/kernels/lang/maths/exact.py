"""Functions that are rounded as IEEE 754 would, at ten times the work or more.

A quotient and a root are always so: an estimate is corrected by its remainder, in integers. The
others carry about 35 bits in a pair of floats. So a result that float32 can hold is exact, and only
one that is very nearly a tie can be a step off.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tpugen.kernels.lang.arrays import Array, where
from tpugen.kernels.lang.maths import elementary as e

_FRACTION_BITS, _BIAS = 23, 127
_ONE = 1 << _FRACTION_BITS
_INFINITY = 0x7F80_0000
# The first part of ln 2 has so few bits that its multiples are exact.
_LN_2 = (0.693145751953125, math.log(2) - 0.693145751953125)
_LARGEST_EXPONENT = 89  # past which, either way, e to it is out of range


def split(x: Array) -> tuple[Array, Array]:
    """The mantissa as an integer of 24 bits, and the biased exponent."""
    bits = x.bitcast("int32")
    return bits & _ONE - 1 | _ONE, bits >> _FRACTION_BITS & 0xFF


def _is_ordinary(x: Array) -> Array:
    return (x > 0) & (x < math.inf)


def divide(a: Array, b: Array) -> Array:
    (top, high), (bottom, low) = split(a), split(b)
    below = top < bottom
    top, exponent = where(below, top << 1, top), high - low + where(below, _BIAS - 1, _BIAS)
    inverse = e.reciprocal(bottom)
    quotient = e.to_int(top * inverse * _ONE)
    rest = (top << _FRACTION_BITS) - quotient * bottom  # both wrap, but their difference is small
    step = e.to_int(rest * inverse)
    twice = rest - step * bottom << 1  # a quotient is never a tie
    quotient += step + where(twice > bottom, 1, where(twice < -bottom, -1, 0))
    bits = where(exponent > 2 * _BIAS, _INFINITY, (exponent - 1 << _FRACTION_BITS) + quotient)
    rough = e.divide(a, b)
    rounded = e.times_sign(where(exponent < 1, 0, bits), rough)
    return where(_is_ordinary(abs(a)) & _is_ordinary(abs(b)), rounded, rough)


def sqrt(x: Array) -> Array:
    mantissa, exponent = split(x)
    mantissa <<= ~exponent & 1  # which leaves an even power of two
    inverse = e.rsqrt(mantissa * float(_ONE))
    root, square = e.to_int(e.reciprocal(inverse)), mantissa << _FRACTION_BITS
    root += e.to_int((square - root * root) * inverse * 0.5)
    rest = square - root * root
    root += where(rest > root, 1, where(rest > -root, 0, -1))
    bits = ((exponent + (_BIAS - 2) >> 1) << _FRACTION_BITS) + root
    return where(_is_ordinary(x), bits.bitcast("float32"), e.sqrt(x))


class _Pair(NamedTuple):
    """``high + low``, where ``low`` is less than a step of ``high``. Either may be a number."""

    high: Any
    low: Any


def _constant(value: float) -> _Pair:
    return _Pair(high := float(np.float32(value)), value - high)


def _ordered_sum(larger: Any, smaller: Any) -> _Pair:
    return _Pair(total := larger + smaller, smaller - (total - larger))


def _sum(a: Any, b: Any) -> _Pair:
    part = (total := a + b) - a
    return _Pair(total, (a - (total - part)) + (b - part))


def _halves(x: Array) -> tuple[Array, Array]:
    """Of 12 bits each, so that their products are exact."""
    high = (x.bitcast("int32") + 0x800 & -0x1000).bitcast("float32")
    return high, x - high


def _product(a: Array, b: Array) -> _Pair:
    (a1, a2), (b1, b2), rounded = _halves(a), _halves(b), a * b
    return _Pair(rounded, a1 * b1 - rounded + a1 * b2 + a2 * b1 + a2 * b2)


def _times(a: _Pair, b: _Pair) -> _Pair:
    high, low = _product(a.high, b.high)
    return _Pair(high, low + (a.high * b.low + a.low * b.high))


def _plus(larger: _Pair, smaller: _Pair) -> _Pair:
    high, low = _ordered_sum(larger.high, smaller.high)
    return _ordered_sum(high, low + (larger.low + smaller.low))


def _log(x: Array) -> _Pair:
    """Of an ordinary number. That of its mantissa m is twice the atanh of (m - 1) / (m + 1)."""
    bits = x.bitcast("int32")
    exponent = bits - int(np.float32(math.sqrt(0.5)).view(np.int32)) >> _FRACTION_BITS
    m = (bits - (exponent << _FRACTION_BITS)).bitcast("float32")
    top, bottom = m - 1, _sum(m, 1.0)
    rough = top * (inverse := e.reciprocal(bottom.high))
    taken = _product(rough, bottom.high)
    ratio = _ordered_sum(rough, (top - taken.high - taken.low - rough * bottom.low) * inverse)
    square = _times(ratio, ratio)
    tail = square.high * e.polynomial(square.high, [2 / n for n in range(5, 15, 2)])
    series = _times(square, _plus(_constant(2 / 3), _Pair(tail, 0.0)))
    fraction = _times(ratio, _plus(_constant(2), series))
    count = exponent.astype("float32")
    return _plus(_Pair(count * _LN_2[0], count * _LN_2[1]), fraction)


def _exp(x: _Pair) -> Array:
    """Of a number within range."""
    count = e.to_int(x.high * e.LOG2_E)
    rest = _sum(x.high - count * _LN_2[0], x.low - count * _LN_2[1])
    tail = rest.high * e.polynomial(rest.high, [1 / math.factorial(n) for n in range(4, 10)])
    series = _plus(_constant(1 / 6), _Pair(tail, 0.0))
    for term in (0.5, 1, 1):
        series = _plus(_constant(term), _times(series, rest))
    return series.high * e.exp2(count >> 1) * e.exp2(count - (count >> 1))


def log(x: Array) -> Array:
    return where(_is_ordinary(x), _log(x).high, e.log2(x))


def exp(x: Array) -> Array:
    return where(abs(x) < _LARGEST_EXPONENT, _exp(_Pair(x, 0.0)), e.exp(x))


def power(x: Array, y: Array) -> Array:
    logarithm = _log(size := abs(x))
    high, low = _product(logarithm.high, y)
    within = _is_ordinary(size) & (abs(high) < _LARGEST_EXPONENT)
    rough = e.exp2(y * where(_is_ordinary(size), logarithm.high * e.LOG2_E, e.log2(size)))
    return e.signed_power(x, y, where(within, _exp(_Pair(high, low + logarithm.low * y)), rough))
