"""The AXI4-Lite slave, built from the register map's declaration."""

from collections.abc import Mapping

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data

from tpugen.arch.registers import REGISTER_ADDRESS_BITS, Register
from tpugen.rtl.common.logic import chunks, delayed, wire
from tpugen.rtl.memory.axi import OKAY, SLVERR, Axi

_WORD_BITS = REGISTER_ADDRESS_BITS - 2


def register_layout(register: Register) -> data.FlexibleLayout:
    fields = register.fields.items()
    return data.FlexibleLayout(32, {name: data.Field(width, at) for name, (at, width) in fields})


def serve_writes(
    m: Module, axi: Axi, registers: Mapping[str, Register], *, locked: Value
) -> dict[str, Value]:
    """Adds the writable ``registers``, and returns their values by name.

    A write-only register holds its value for one cycle. A write to any other register while
    ``locked``, or to an address that has none, changes nothing and is answered with SLVERR.
    """
    has_address = Signal()
    has_data = Signal()
    m.d.comb += [axi.awready.eq(~has_address), axi.wready.eq(~has_data)]
    with m.If(axi.awvalid & axi.awready):
        m.d.sync += has_address.eq(1)
        word = delayed(m, "write_word", axi.awaddr[2:])
    with m.If(axi.wvalid & axi.wready):
        m.d.sync += has_data.eq(1)
        given, lanes = delayed(m, "write_data", axi.wdata), delayed(m, "write_lanes", axi.wstrb)
    writing = wire(m, "writing", has_address & has_data & ~axi.bvalid)
    with m.If(axi.bready):
        m.d.sync += axi.bvalid.eq(0)
    with m.If(writing):
        m.d.sync += [has_address.eq(0), has_data.eq(0), axi.bvalid.eq(1), axi.bresp.eq(SLVERR)]

    values = {}
    for name, register in registers.items():
        if "w" not in register.access:
            continue
        stored = Signal(32 * register.words, name=name, init=register.reset)
        values[name] = stored & (~register.zeros % (1 << len(stored)))
        pulse = register.access == "w"
        if pulse:
            m.d.sync += stored.eq(0)
        for index, target in enumerate(chunks(stored, 32)):
            with m.If(writing & (word == register.address // 4 + index) & (pulse | ~locked)):
                m.d.sync += axi.bresp.eq(OKAY)
                for lane in range(4):
                    with m.If(lanes[lane]):
                        m.d.sync += target.word_select(lane, 8).eq(given.word_select(lane, 8))
    return values


def serve_reads(m: Module, axi: Axi, values: Mapping[int, Value]) -> None:
    """Answers reads of ``values``, which are keyed by address. Other addresses give SLVERR."""
    reading = Signal()
    word = Signal(_WORD_BITS)
    m.d.comb += axi.arready.eq(~reading & ~axi.rvalid)
    m.d.sync += reading.eq(axi.arvalid & axi.arready)
    with m.If(axi.arvalid & axi.arready):
        m.d.sync += word.eq(axi.araddr[2:])
    with m.If(axi.rready):
        m.d.sync += axi.rvalid.eq(0)

    words = {
        address // 4 + index: part
        for address, value in values.items()
        for index, part in enumerate(chunks(value, 32))
    }
    found = wire(m, "found", word.matches(*words))
    with m.If(reading):
        m.d.sync += [axi.rvalid.eq(1), axi.rdata.eq(Mux(found, _pick(word, words), 0))]
        m.d.sync += axi.rresp.eq(Mux(found, OKAY, SLVERR))


def _pick(index: Value, choices: Mapping[int, Value]) -> Value:
    """``choices[index]``, by the bits in which the keys differ. Any other gives any choice."""
    if len(choices) == 1:
        return next(iter(choices.values()))
    bit = (min(choices) ^ max(choices)).bit_length() - 1
    halves = ({k: x for k, x in choices.items() if k >> bit & 1 == side} for side in (1, 0))
    return Mux(index[bit], *(_pick(index, half) for half in halves))
