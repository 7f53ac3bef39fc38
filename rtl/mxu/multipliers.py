"""One multiplier per number format.

A format says how the array's edge encodes its elements into an operand, and how a cell turns two
operands into the term that it adds. So decoding is paid once per row rather than once per cell.

An operand starts with up to two 9-bit signed *slots*, and the cell multiplies slot by slot. Formats
thus share the hardware multipliers with no multiplexer in front.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Value, signed, unsigned
from amaranth.lib import data

from tpugen.arch.formats import BF16, DTYPES, FP8, INT8, Format
from tpugen.rtl.arith.converters import E4M3, E5M2, Fp8, normalise_fp8
from tpugen.rtl.arith.float32 import BIAS, SPECIAL_EXPONENT, is_nan, pack
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.common.logic import assign, chunks, delayed, view, wire

SLOT = signed(9)


class Multiplier(ABC):
    """A format's part of a cell that does ``rate`` MACs per cycle.

    Its operand has ``bits`` bits, of which the cell multiplies the first ``slots`` slots. Its term
    comes ``latency`` cycles after those products.
    """

    def __init__(self, *, rate: int, adder_depth: int) -> None:
        self.rate, self.adder_depth = rate, adder_depth

    @property
    def slots(self) -> int:
        return self.rate

    @property
    def bits(self) -> int:
        return self.slots * SLOT.width

    @property
    def latency(self) -> int:
        return 0

    @abstractmethod
    def encode(self, m: Module, element: Value, dtype: Value) -> Value:
        """One element's share of the operand. Zero bits must encode +0."""

    @abstractmethod
    def term(self, m: Module, a: Value, w: Value, products: Sequence[Value]) -> Value:
        """The int32 or fp32 term. ``products`` come a cycle after the operands ``a`` and ``w``."""


class Int8Multiplier(Multiplier):
    """A slot holds a byte, extended by its own type, so signed and unsigned mix freely."""

    def encode(self, m: Module, element: Value, dtype: Value) -> Value:
        return Cat(element, element[-1] & (dtype == DTYPES["int8"].code))

    def term(self, m: Module, a: Value, w: Value, products: Sequence[Value]) -> Value:
        return products[0] + products[1] if self.rate == 2 else products[0]


class _Bf16(data.Struct):
    fraction: unsigned(7)
    exponent: unsigned(8)
    sign: unsigned(1)


class _Bf16Operand(data.Struct):
    """The hidden bit is clear for zero and subnormals. A NaN's product is never used."""

    fraction: unsigned(7)
    normal: unsigned(1)
    nan: unsigned(1)
    exponent: unsigned(8)
    sign: unsigned(1)


class Bf16Multiplier(Multiplier):
    """Two 8-bit significands give 16 bits, so the fp32 product is exact and nothing rounds."""

    @property
    def bits(self) -> int:
        return _Bf16Operand.as_shape().size

    def encode(self, m: Module, element: Value, dtype: Value) -> Value:
        x = view(_Bf16, element)
        return Cat(x.fraction, x.exponent.any(), is_nan(x), x.exponent, x.sign)

    def term(self, m: Module, a: Value, w: Value, products: Sequence[Value]) -> Value:
        x, y = view(_Bf16Operand, a), view(_Bf16Operand, w)
        special = (x.exponent == SPECIAL_EXPONENT) | (y.exponent == SPECIAL_EXPONENT)
        zero = wire(m, "bf16_zero", ~x.normal | ~y.normal)
        nan = delayed(m, "bf16_nan", x.nan | y.nan | special & zero)
        special, zero = delayed(m, "bf16_special", special), delayed(m, "bf16_zero", zero)
        sign = delayed(m, "bf16_sign", x.sign ^ y.sign)
        # The bias is 128 less a carry, so one adder of two operands takes it off.
        biased = (Cat(1, x.exponent) + Cat(1, y.exponent))[1:]
        scale = delayed(m, "bf16_scale", Cat(biased[:7], biased[7:] - 1).as_signed())

        product = products[0]
        carry = product[15]
        exponent = wire(m, "bf16_exponent", scale + carry)
        return pack(
            sign=sign,
            exponent=exponent,
            fraction=Cat(Const(0, 8), Mux(carry, product[:15], Cat(0, product[:14]))),
            nan=nan,
            infinite=special | (exponent >= SPECIAL_EXPONENT),
            zero=zero | (exponent <= 0),
        )


class _Fp8Element(data.Struct):
    """Either type, with its subnormals made normal. Exponent 0 is zero, and all ones is special."""

    fraction: unsigned(3)
    exponent: unsigned(6)
    sign: unsigned(1)


_FP8_BIAS = 17  # which gives the smallest subnormal of E5M2 the exponent 1


class Fp8Multiplier(Multiplier):
    """Each product is exact in fp32, and far from both ends of its range.

    The significands have four bits, so it multiplies them itself. At double rate, a float adder of
    its own sums the two products.
    """

    @property
    def slots(self) -> int:
        return 0

    @property
    def bits(self) -> int:
        return self.rate * _Fp8Element.as_shape().size

    @property
    def latency(self) -> int:
        return self.adder_depth if self.rate == 2 else 0

    def encode(self, m: Module, element: Value, dtype: Value) -> Value:
        e4m3, e5m2 = (_fp8_magnitude(m, kind, element[:7]) for kind in (E4M3, E5M2))
        return Cat(Mux(dtype == DTYPES["fp8_e4m3"].code, e4m3, e5m2), element[7])

    def term(self, m: Module, a: Value, w: Value, products: Sequence[Value]) -> Value:
        elements = zip(*(chunks(x, len(x) // self.rate) for x in (a, w)), strict=True)
        terms = [
            delayed(
                m, f"fp8_product{index}", _fp8_product(view(_Fp8Element, x), view(_Fp8Element, y))
            )
            for index, (x, y) in enumerate(elements)
        ]
        if self.rate == 1:
            return terms[0]
        m.submodules.fp8_pair = adder = FloatAdder(depth=self.adder_depth)
        m.d.comb += assign(adder, a=terms[0], b=terms[1])
        return adder.total


def _fp8_magnitude(m: Module, kind: Fp8, code: Value) -> Value:
    fraction, exponent = normalise_fp8(m, kind.name, kind, code, _FP8_BIAS)
    finite = Cat(Const(0, 3 - len(fraction)), fraction, exponent[:6])
    special = Cat(code > kind.largest + kind.has_infinity, Const(0, 2), Const(-1, 6))
    return Mux(code > kind.largest, special, Mux(code.any(), finite, 0))


def _fp8_product(x: _Fp8Element, y: _Fp8Element) -> Value:
    special, zero = x.exponent.all() | y.exponent.all(), ~x.exponent.any() | ~y.exponent.any()
    product = Cat(x.fraction, 1) * Cat(y.fraction, 1)
    carry = product[7]
    return pack(
        sign=x.sign ^ y.sign,
        exponent=x.exponent + y.exponent + (BIAS - 2 * _FP8_BIAS) + carry,
        fraction=Cat(Const(0, 16), Mux(carry, product[:7], Cat(0, product[:6]))),
        nan=x.exponent.all() & x.fraction[0] | y.exponent.all() & y.fraction[0] | special & zero,
        infinite=special,
        zero=zero,
    )


MULTIPLIERS: dict[Format, type[Multiplier]] = {
    INT8: Int8Multiplier,
    BF16: Bf16Multiplier,
    FP8: Fp8Multiplier,
}
