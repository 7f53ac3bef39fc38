"""One multiplier per number format.

A cell's operand is one or two 9-bit signed *slots*, and the cell multiplies slot by slot. A format
says how the array's edge encodes its elements into slots, and how the cell turns the slots'
products into the term that it adds. So formats share the hardware multipliers with no
multiplexer in front, and decoding is paid once per row rather than once per cell.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed, unsigned
from amaranth.lib import data

from tpugen.arch.formats import BF16, DTYPES, INT8, Format
from tpugen.rtl.arith.float32 import BIAS, SPECIAL_EXPONENT, is_nan, pack
from tpugen.rtl.common.logic import delayed, view, wire

SLOT = signed(9)


class Multiplier(ABC):
    """A format's part of a cell that does ``rate`` MACs per cycle."""

    def __init__(self, rate: int) -> None:
        self.rate = rate

    @property
    def slots(self) -> int:
        """The slots that an operand fills. The first ``rate`` of them are multiplied."""
        return self.rate

    @abstractmethod
    def encode(self, word: Value, dtype: Value) -> list[Value]:
        """The slots for the ``rate`` elements in ``word``. Zero bits must encode +0."""

    @abstractmethod
    def term(self, m: Module, a: Any, w: Any, products: Sequence[Value]) -> Value:
        """The int32 or fp32 term. It is due with ``products``, a cycle after ``a`` and ``w``."""


class Int8Multiplier(Multiplier):
    """A slot holds a byte, extended by its own type, so signed and unsigned mix freely."""

    def encode(self, word: Value, dtype: Value) -> list[Value]:
        is_signed = dtype == DTYPES["int8"].code
        elements = [word.word_select(index, 8) for index in range(self.rate)]
        return [Cat(element, element[-1] & is_signed) for element in elements]

    def term(self, m: Module, a: Any, w: Any, products: Sequence[Value]) -> Value:
        return products[0] + products[1] if self.rate == 2 else products[0]


class _Bf16(data.Struct):
    fraction: unsigned(7)
    exponent: unsigned(8)
    sign: unsigned(1)


class _Bf16Slots(data.Struct):
    """The hidden bit is clear for zero and subnormals. A NaN's product is never used."""

    fraction: unsigned(7)
    normal: unsigned(1)
    nan: unsigned(1)
    exponent: unsigned(8)
    sign: unsigned(1)


class Bf16Multiplier(Multiplier):
    """Two 8-bit significands give 16 bits, so the fp32 product is exact and nothing rounds."""

    @property
    def slots(self) -> int:
        return 2

    def encode(self, word: Value, dtype: Value) -> list[Value]:
        x = view(_Bf16, word)
        return [Cat(x.fraction, x.exponent.any(), is_nan(x)), Cat(x.exponent, x.sign)]

    def term(self, m: Module, a: Any, w: Any, products: Sequence[Value]) -> Value:
        a, w = view(_Bf16Slots, a), view(_Bf16Slots, w)
        special = (a.exponent == SPECIAL_EXPONENT) | (w.exponent == SPECIAL_EXPONENT)
        zero = wire(m, "bf16_zero", ~a.normal | ~w.normal)
        nan = delayed(m, "bf16_nan", a.nan | w.nan | special & zero)
        special, zero = delayed(m, "bf16_special", special), delayed(m, "bf16_zero", zero)
        sign = delayed(m, "bf16_sign", a.sign ^ w.sign)
        scale = delayed(m, "bf16_scale", a.exponent + w.exponent - BIAS)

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


MULTIPLIERS: dict[Format, type[Multiplier]] = {INT8: Int8Multiplier, BF16: Bf16Multiplier}
