"""How a vector of elements, as it lies in memory, becomes an operand for each row of cells."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from tpugen.rtl.common.logic import byte_mask, chunks, lanes_through, wire
from tpugen.rtl.mxu.geometry import Geometry


def to_words(g: Geometry, vector: Value, one_byte_each: Value) -> Value:
    """A word per lane. If each lane owns one byte of ``vector``, the byte fills its word."""
    spread = Cat(byte.replicate(g.word_bytes) for byte in chunks(vector, 8)[: g.size])
    return Mux(one_byte_each, spread, vector)


def to_operands(m: Module, name: str, g: Geometry, words: Value, dtype: Value, last: Value) -> Any:
    """Encodes ``words``. The bytes that lay past byte ``last`` of their vector become +0."""
    narrow = g.by_format(dtype, lambda format: g.cell_bytes(format) == 1)
    live = wire(m, f"{name}_live", byte_mask(lanes_through(last, g.size * g.word_bytes)))
    padded = wire(m, f"{name}_padded", words & to_words(g, live, narrow))

    operands: Any = Signal(data.ArrayLayout(g.operand, g.size), name=f"{name}_operands")
    lanes = chunks(padded, 8 * g.word_bytes)

    def encoded(format: Any) -> Value:
        width = g.operand.size
        slots = (Cat(g.multipliers[format].encode(word, dtype)) for word in lanes)
        return Cat(Cat(filled, *[0] * (width - len(filled))) for filled in slots)

    m.d.comb += operands.eq(g.by_format(dtype, encoded))
    return operands
