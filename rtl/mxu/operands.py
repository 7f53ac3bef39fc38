"""How a vector of elements, as it lies in memory, becomes an operand for each row of cells."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.formats import DTYPE_BITS, Format
from tpugen.rtl.common.logic import assign, byte_mask, chunks, lanes_through, struct, wire
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.types import View
from tpugen.rtl.mxu.geometry import Geometry


class Encoder(wiring.Component):
    """Makes one ``word`` of elements into a cell's ``operand``, with no register.

    Ports:
        word: The elements for one cell, as they lie in memory.
        dtype: The code of their type.
        operand: What the cell multiplies.
    """

    word: Signal
    dtype: Signal
    operand: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {"word": In(8 * g.word_bytes), "dtype": In(DTYPE_BITS), "operand": Out(g.operand)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry

        def encoded(format: Format) -> Value:
            elements = chunks(self.word, 8 * format.element_bytes)[: g.rates[format]]
            return Cat(g.multipliers[format].encode(m, x, self.dtype) for x in elements)

        m.d.comb += self.operand.eq(g.by_format(self.dtype, encoded))
        return m


def to_words(g: Geometry, vector: Value, one_byte_each: Value) -> Value:
    """A word per lane. If each lane owns one byte of ``vector``, the byte fills its word."""
    spread = Cat(byte.replicate(g.word_bytes) for byte in chunks(vector, 8)[: g.size])
    return Mux(one_byte_each, spread, vector)


def to_operands(m: Module, name: str, g: Geometry, words: Value, dtype: Value, last: Value) -> View:
    """Encodes ``words``. The bytes that lay past byte ``last`` of their vector become +0."""
    narrow = g.by_format(dtype, lambda format: g.cell_bytes(format) == 1)
    live = wire(m, f"{name}_live", byte_mask(lanes_through(last, g.size * g.word_bytes)))
    padded = wire(m, f"{name}_padded", words & to_words(g, live, narrow))

    operands = struct(data.ArrayLayout(g.operand, g.size), name=f"{name}_operands")
    for lane, word in enumerate(chunks(padded, 8 * g.word_bytes)):
        encoder = Encoder(g)
        m.submodules[f"{name}_encoder{lane}"] = Shared(f"mxu_{name}_encoder", encoder)
        m.d.comb += assign(encoder, word=word, dtype=dtype)
        m.d.comb += operands[lane].eq(encoder.operand)
    return operands
