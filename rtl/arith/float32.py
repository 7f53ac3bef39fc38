"""The layout of fp32, and its special values."""

from amaranth import Cat, Const, Mux, Value, unsigned
from amaranth.lib import data

from tpugen.rtl.common.types import View

BIAS = 127
SPECIAL_EXPONENT = 0xFF
NEGATIVE_ZERO = 0x8000_0000
QUIET_NAN = 0x7FC0_0000


class Float32(data.Struct):
    fraction: unsigned(23)
    exponent: unsigned(8)
    sign: unsigned(1)


def is_nan(x: View) -> Value:
    return (x.exponent == SPECIAL_EXPONENT) & x.fraction.any()


def pack(
    *, sign: Value, exponent: Value, fraction: Value, nan: Value, infinite: Value, zero: Value
) -> Value:
    """An fp32 word. ``nan`` overrides ``infinite``, which overrides ``zero``."""
    infinity = Cat(Const(0, 23), Const(SPECIAL_EXPONENT, 8))
    magnitude = Mux(infinite, infinity, Mux(zero, 0, Cat(fraction, exponent[:8])))
    return Mux(nan, QUIET_NAN, Cat(magnitude, sign))
