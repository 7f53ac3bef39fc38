"""The trigonometric functions and their inverses."""

import math

from tpugen.arch.vector import Op
from tpugen.kernels.lang.arrays import Array, apply, lift, minimum, where
from tpugen.kernels.lang.maths import elementary as e
from tpugen.kernels.lang.maths.exact import split

# They add up to pi. The first two have so few bits that their multiples are exact.
_PI_PARTS = (3.140625, 0.0009670257568359375, 6.278329573e-07)
_LARGE = 2.0**15  # from where those parts are too coarse
# The bits of 1 / (2 pi), after eight zeros.
_TURN_WORDS = (0x0028BE60, 0xDB939105, 0x4A7F09D5, 0xF47D4D37, 0x7036D8A5, 0x664F10E4)
_TINY = 1e-4  # below which an odd function is its argument


def _shift_right(x: Array, by: Array | int) -> Array:
    return apply(Op.SHR, "int32", x, lift(by))


def _turns(x: Array) -> Array:
    """The fraction of a turn in a large angle, in units of 2^-32.

    The angle is an integer times a power of two, so only 62 bits of 1 / (2 pi) bear on that.
    """
    mantissa, exponent = split(x)
    skipped = exponent - (127 + 15)  # bits that make whole turns
    words = [lift(word) for word in _TURN_WORDS[:3]]
    for first in (1, 2, 3):
        reached = skipped > 32 * first - 1
        words = [where(reached, _TURN_WORDS[first + n], old) for n, old in enumerate(words)]
    rest = ~skipped  # a shift takes five bits, and these are 31 less those of `skipped`
    high, low = (
        words[n] << skipped | _shift_right(_shift_right(words[n + 1], 1), rest) for n in (0, 1)
    )
    turns = mantissa * high + apply(
        Op.REQUANTIZE, "int32", mantissa, _shift_right(low, 2), lift(30)
    )
    return where(x < 0, -turns, turns)


def _sines(x: Array, *phases: float) -> list[Array]:
    """Of ``x + phase * pi``, for each phase."""
    small, turns, sines = abs(x) < _LARGE, _turns(x), []
    for phase in phases:
        count, angle = e.to_int(x * (1 / math.pi) + phase), x
        half_turns = count.astype("float32") - phase
        for part in _PI_PARTS:
            angle -= half_turns * part
        shifted = turns + int(phase * 2**31)
        far = (shifted << 1).astype("float32") * (math.pi / 2**32) + x * 0  # NaN unless x is finite
        angle, odd = where(small, angle, far), where(small, count << 31, shifted + (1 << 30))
        terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
        sines.append(e.times_sign(angle * e.polynomial(angle * angle, terms), odd))
    return sines


def sin(x: Array) -> Array:
    return _sines(x, 0)[0]


def cos(x: Array) -> Array:
    return _sines(x, 0.5)[0]


def tan(x: Array) -> Array:
    return e.quick_divide(*_sines(x, 0, 0.5))


def atan(x: Array) -> Array:
    small = minimum(size := abs(x), e.reciprocal(size))
    half = e.quick_divide(small, e.sqrt(small * small + 1) + 1)  # the tangent of half the angle
    angle = half * e.polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(8)])
    return where(size < _TINY, x, e.times_sign(where(size > 1, math.pi / 2 - angle, angle), x))


def asin(x: Array) -> Array:
    return atan(x * e.rsqrt((1 - x) * (x + 1)))


def acos(x: Array) -> Array:
    return atan(e.sqrt(1 - x) * e.rsqrt(x + 1)) * 2
