"""Block RAM that stands in for HBM."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.fifo import answer_queue
from tpugen.rtl.common.logic import assign, chunks, delayed, select, wire
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import new_stream
from tpugen.rtl.memory.axi import OKAY, SLVERR, Axi, axi4


class BytePort(wiring.PureInterface):
    """Reads and writes single bytes.

    Ports:
        address: The byte's address.
        write: Writes it, and never waits.
        write_data: What it becomes.
        read: Reads it. Hold this until it is ``answered``.
        answered: Pulses when ``read_data`` has the byte.
        read_data: The byte that was read.
    """

    address: Signal
    write: Signal
    write_data: Signal
    read: Signal
    answered: Signal
    read_data: Signal


def byte_port() -> Bus[BytePort]:
    return Bus(
        BytePort,
        {
            "address": Out(32),
            "write": Out(1),
            "write_data": Out(8),
            "read": Out(1),
            "answered": In(1),
            "read_data": In(8),
        },
    )


class AxiRam(wiring.Component):
    """``capacity`` bytes at AXI address 0, for whole incrementing beats. Others give SLVERR.

    It reads a beat and writes one per cycle, with a cycle between bursts. The ``host`` goes first,
    and its addresses wrap.

    Ports:
        axi: The chip's AXI4 master.
        host: The host's way in, a byte at a time.
    """

    axi: Axi
    host: BytePort

    def __init__(self, *, capacity: int, addr_width: int, data_width: int) -> None:
        self._beat_bytes, self._capacity = data_width // 8, capacity
        slave = axi4(addr_width=addr_width, data_width=data_width)
        super().__init__({"axi": In(slave), "host": In(byte_port())})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        each = self._beat_bytes
        m.submodules.ram = ram = Ram(width=8 * each, lanes=each, depth=self._capacity // each)
        self._read(m, ram)
        self._write(m, ram)
        return m

    def _burst(
        self, m: Module, name: str, address: Value, taken: Value, moves: Value
    ) -> tuple[Value, Value]:
        """The word that a burst has come to, and whether it lies outside."""
        low, high = exact_log2(self._beat_bytes), exact_log2(self._capacity)
        word, outside = Signal(high - low, name=f"{name}_word"), Signal(name=f"{name}_outside")
        with m.If(taken):
            m.d.sync += [word.eq(address[low:]), outside.eq(address[high:].any())]
        with m.Elif(moves):
            m.d.sync += word.eq(word + 1)
        return word, outside

    def _read(self, m: Module, ram: Ram) -> None:
        axi, host, low = self.axi, self.host, exact_log2(self._beat_bytes)
        beats = new_stream("beat", data.StructLayout({"data": len(axi.rdata), "last": 1, "bad": 1}))
        active = Signal()
        left = Signal(8)
        reading = Signal()
        answers, room = answer_queue(m, "answers", beats, asked=reading)
        word, outside = self._burst(m, "read", axi.araddr, axi.arvalid & ~active, reading)
        m.d.comb += [axi.arready.eq(~active), reading.eq(active & room & ~host.read)]
        with m.If(~active):
            m.d.sync += [active.eq(axi.arvalid), left.eq(axi.arlen)]
        with m.Elif(reading):
            m.d.sync += [active.eq(left.any()), left.eq(left - 1)]
        m.d.comb += assign(
            ram,
            read_enable=reading | host.read,
            read_address=Mux(host.read, host.address[low:], word),
        )
        # A block RAM's answer comes late in its cycle, so it goes straight to a register.
        row = delayed(m, "row", ram.read_data)
        last, bad = delayed(m, "last", left == 0, 2), delayed(m, "bad", outside, 2)
        m.d.comb += answers.valid.eq(delayed(m, "reading", reading, 2, reset=True))
        m.d.comb += assign(answers.payload, data=row, last=last, bad=bad)
        m.d.comb += assign(
            axi, rvalid=beats.valid, rdata=beats.payload.data, rlast=beats.payload.last
        )
        m.d.comb += [axi.rresp.eq(Mux(beats.payload.bad, SLVERR, OKAY)), beats.ready.eq(axi.rready)]

        asked = delayed(m, "host_read", host.read & ~host.answered, reset=True)
        m.d.sync += host.answered.eq(asked & host.read & ~host.answered)
        m.d.comb += host.read_data.eq(select(host.address[:low], chunks(row, 8)))

    def _write(self, m: Module, ram: Ram) -> None:
        axi, host, low = self.axi, self.host, exact_log2(self._beat_bytes)
        active = Signal()
        writing = wire(m, "writing", axi.wvalid & axi.wready)
        word, outside = self._burst(m, "write", axi.awaddr, axi.awvalid & axi.awready, writing)
        m.d.comb += [axi.awready.eq(~active & ~axi.bvalid), axi.wready.eq(active & ~host.write)]
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.awvalid & axi.awready):
            m.d.sync += active.eq(1)
        with m.If(writing & axi.wlast):
            m.d.sync += [active.eq(0), axi.bvalid.eq(1), axi.bresp.eq(Mux(outside, SLVERR, OKAY))]
        lanes = Mux(host.write, 1 << host.address[:low], Mux(writing & ~outside, axi.wstrb, 0))
        m.d.comb += assign(
            ram,
            write_enable=lanes,
            write_address=Mux(host.write, host.address[low:], word),
            write_data=Mux(host.write, host.write_data.replicate(self._beat_bytes), axi.wdata),
        )
