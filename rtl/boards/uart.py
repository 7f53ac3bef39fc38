"""A UART of eight data bits, no parity and one stop bit."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import delayed
from tpugen.rtl.common.streams import fires


class Uart(wiring.Component):
    """A bit lasts ``bit_cycles``. ``received`` pulses with each ``byte``, which cannot wait.

    Ports:
        rx: The line that it listens to, which need not follow the clock.
        tx: The line that it drives.
        received: Pulses when a byte has come in.
        byte: That byte.
        sends: Bytes to send.
    """

    rx: In(1)
    tx: Out(1, init=1)
    received: Out(1)
    byte: Out(8)
    sends: In(stream.Signature(8))

    def __init__(self, *, bit_cycles: int) -> None:
        parameters.count("bit_cycles", bit_cycles, 2)
        self._bit_cycles = bit_cycles
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._receive(m)
        self._send(m)
        return m

    def _receive(self, m: Module) -> None:
        """It samples the middle of each bit, and drops a byte whose start or stop bit is wrong."""
        low = delayed(m, "low", ~self.rx, 2, reset=True)  # the line knows no clock
        wait = Signal(range(self._bit_cycles))
        bits = Signal(range(11))
        m.d.sync += self.received.eq(0)
        with m.If(bits == 0):
            m.d.sync += [wait.eq(self._bit_cycles // 2 - 1), bits.eq(low * 10)]
        with m.Elif(wait.any()):
            m.d.sync += wait.eq(wait - 1)
        with m.Elif(bits == 1):
            m.d.sync += [self.received.eq(~low), bits.eq(0)]
        with m.Elif((bits == 10) & ~low):
            m.d.sync += bits.eq(0)
        with m.Else():
            m.d.sync += [self.byte.eq(Cat(self.byte[1:], ~low)), bits.eq(bits - 1)]
            m.d.sync += wait.eq(self._bit_cycles - 1)

    def _send(self, m: Module) -> None:
        wait = Signal(range(self._bit_cycles))
        bits = Signal(range(11))
        rest = Signal(8, reset_less=True)
        m.d.comb += self.sends.ready.eq(bits == 0)
        with m.If(fires(self.sends)):
            m.d.sync += [self.tx.eq(0), rest.eq(self.sends.payload), bits.eq(10)]
            m.d.sync += wait.eq(self._bit_cycles - 1)
        with m.Elif(wait.any()):
            m.d.sync += wait.eq(wait - 1)
        with m.Elif(bits.any()):
            m.d.sync += [Cat(self.tx, rest).eq(Cat(rest, 1)), bits.eq(bits - 1)]
            m.d.sync += wait.eq(self._bit_cycles - 1)
