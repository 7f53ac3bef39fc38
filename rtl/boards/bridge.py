"""Carries out the host's requests that come over the UART."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.board import BIT_CYCLES, PATIENCE_CYCLES, Request
from tpugen.arch.registers import REGISTER_ADDRESS_BITS
from tpugen.rtl.boards.axi_ram import BytePort, byte_port
from tpugen.rtl.boards.uart import Uart
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.types import ValueLike
from tpugen.rtl.memory.axi import Axi, axi4_lite

_HEADER_BYTES = 6


class _State(enum.Enum, shape=3):
    HEADER = 0
    BEGIN = 1
    TAKE = 2  # the bytes of a write
    REGISTER = 3
    FETCH = 4
    GIVE = 5  # those of a read
    CHECK = 6


class Bridge(wiring.Component):
    """Speaks the protocol of :mod:`tpugen.arch.board`. It is deaf while it replies.

    Ports:
        rx: The serial line from the host.
        tx: The serial line to the host.
        axil: To the chip's registers.
        hbm: To the memory that stands in for HBM.
    """

    rx: Signal
    tx: Signal
    axil: Axi
    hbm: BytePort

    def __init__(self) -> None:
        axil = axi4_lite(addr_width=REGISTER_ADDRESS_BITS)
        super().__init__({"rx": In(1), "tx": Out(1), "axil": Out(axil), "hbm": Out(byte_port())})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.uart = uart = Uart(bit_cycles=BIT_CYCLES)
        m.d.comb += [uart.rx.eq(self.rx), self.tx.eq(uart.tx)]
        axil, hbm, sends = self.axil, self.hbm, uart.sends
        state = Signal(_State)
        heard = Signal(range(_HEADER_BYTES))
        flags = Signal(8)
        address = Signal(32)
        left = Signal(8)
        word = Signal(32)
        total = Signal(8)
        refused = Signal()
        writes, register = (flags & Request.WRITE).any(), (flags & Request.REGISTER).any()

        m.d.comb += assign(hbm, address=address, write_data=uart.byte)
        m.d.comb += assign(axil, awaddr=address, araddr=address, wdata=word, wstrb=0xF)
        m.d.comb += assign(axil, bready=1, rready=1)
        for channel in ("aw", "w", "ar"):
            with m.If(getattr(axil, f"{channel}ready")):
                m.d.sync += getattr(axil, f"{channel}valid").eq(0)

        def step(following: ValueLike) -> None:
            m.d.sync += [left.eq(left - 1), address.eq(address + ~register)]
            with m.If(left == 0):
                m.d.sync += state.eq(following)

        with m.Switch(state):
            with m.Case(_State.HEADER), m.If(uart.received):
                header = Cat(flags, address, left)
                m.d.sync += [header.eq(Cat(header[8:], uart.byte)), heard.eq(heard + 1)]
                m.d.sync += total.eq(Mux(heard == 0, 0, total) + uart.byte)
                with m.If(heard == _HEADER_BYTES - 1):
                    m.d.sync += [state.eq(_State.BEGIN), heard.eq(0), refused.eq(0)]
            with m.Case(_State.BEGIN):
                m.d.sync += axil.arvalid.eq(register & ~writes)
                m.d.sync += state.eq(
                    Mux(writes, _State.TAKE, Mux(register, _State.REGISTER, _State.FETCH))
                )
            with m.Case(_State.TAKE), m.If(uart.received):
                m.d.comb += hbm.write.eq(~register)
                m.d.sync += [word.eq(Cat(word[8:], uart.byte)), total.eq(total + uart.byte)]
                m.d.sync += Cat(axil.awvalid, axil.wvalid).eq((register & (left == 0)).replicate(2))
                step(Mux(register, _State.REGISTER, _State.CHECK))
            with m.Case(_State.REGISTER), m.If(axil.bvalid | axil.rvalid):
                m.d.sync += [
                    word.eq(axil.rdata),
                    refused.eq(Mux(writes, axil.bresp, axil.rresp).any()),
                ]
                m.d.sync += state.eq(Mux(writes, _State.CHECK, _State.GIVE))
            with m.Case(_State.FETCH):
                m.d.comb += hbm.read.eq(~hbm.answered)
                with m.If(hbm.answered):
                    m.d.sync += [word.eq(hbm.read_data), state.eq(_State.GIVE)]
            with m.Case(_State.GIVE):
                m.d.comb += assign(sends, valid=1, payload=word)
                with m.If(sends.ready):
                    m.d.sync += [word.eq(word[8:]), total.eq(total + word[:8])]
                    m.d.sync += state.eq(Mux(register, _State.GIVE, _State.FETCH))
                    step(_State.CHECK)
            with m.Case(_State.CHECK):
                m.d.comb += assign(sends, valid=1, payload=total ^ refused.replicate(8))
                with m.If(sends.ready):
                    m.d.sync += state.eq(_State.HEADER)

        quiet = Signal(range(PATIENCE_CYCLES + 1))
        m.d.sync += quiet.eq(Mux(uart.received | sends.valid | quiet[-1], 0, quiet + 1))
        with m.If(quiet[-1] & ~uart.received):
            m.d.sync += [state.eq(_State.HEADER), heard.eq(0)]
        return m
