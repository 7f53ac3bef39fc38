"""The receiving half of a link."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.ici import CHANNELS, LinkShape
from tpugen.rtl.common.logic import assign, delayed, view, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.crc import Crc
from tpugen.rtl.ici.layouts import Cable, cable, feedback_layout, flit_layout, trailer_layout


class Checker(wiring.Component):
    """Passes on a packet once its frame has proved whole, and is the next in order.

    A damaged frame is dropped in silence. The next sound one shows the gap, so no timer is needed.

    Ports:
        rx: The wire from the far end.
        plugged: Whether to listen to it.
        arrivals: The flits of sound packets, on a stream for each virtual channel.
        feedback: What the transmitter is to tell the far end.
        heard: The far end's trailer.
        hearing: High when ``heard`` is new and sound.
        damaged: Pulses for each frame with a bad CRC.
    """

    rx: Cable
    plugged: Signal
    arrivals: Sequence[Stream]
    feedback: View
    heard: View
    hearing: Signal
    damaged: Signal

    def __init__(self, shape: LinkShape, crc: Crc) -> None:
        self._crc, self._depth, self._bits = crc, shape.buffer_flits, shape.count_bits
        super().__init__(
            {
                "rx": In(cable(shape.flit_bytes)),
                "plugged": In(1),
                "arrivals": Out(stream.Signature(flit_layout(shape))).array(CHANNELS),
                "feedback": Out(feedback_layout(shape)),
                "heard": Out(trailer_layout(shape)),
                "hearing": Out(1),
                "damaged": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        flit, valid, last = self._check(m)
        trailer, feedback = self.heard, self.feedback

        # A flit waits for the next, which shows whether it is its packet's last.
        held = Signal.like(flit, reset_less=True)
        holding = Signal()
        reached = Signal(self._bits)  # the position that this frame's trailer should give
        current = wire(m, "current", self.hearing & (trailer.attempt == feedback.wanted))
        taken = wire(m, "taken", current & (trailer.position == reached))
        with m.If(valid):
            m.d.sync += [held.eq(flit), holding.eq(~last)]
            m.d.sync += reached.eq(Mux(last, Mux(taken, reached, feedback.accepted), reached + 1))
        with m.If(taken):
            m.d.sync += feedback.accepted.eq(reached)
        with m.Elif(current):
            m.d.sync += feedback.wanted.eq(~feedback.wanted)

        for channel in range(CHANNELS):
            keep = taken & holding & (trailer.channel == channel)
            self._buffer(m, channel, Cat(held, last), valid & holding, ends=valid & last, keep=keep)
        return m

    def _check(self, m: Module) -> tuple[Value, Value, Value]:
        """The wire, two cycles later: its flit, whether there is one, and whether it is last."""
        flit, last = delayed(m, "flit", self.rx.data), delayed(m, "last", self.rx.last)
        valid = delayed(m, "valid", self.rx.valid & self.plugged, reset=True)
        given = view(layout := self.heard.shape(), flit[: layout.size]).crc
        unsealed = Mux(last, Cat(Const(0, len(given)), flit[len(given) :]), flit)
        sound = wire(m, "sound", self._crc(m, unsealed, valid=valid, last=last) == given)
        m.d.sync += [self.hearing.eq(valid & last & sound), self.damaged.eq(valid & last & ~sound)]
        checked = delayed(m, "checked", flit)
        m.d.comb += self.heard.eq(checked)
        return checked, delayed(m, "checked_valid", valid, reset=True), delayed(m, "ends", last)

    def _buffer(
        self, m: Module, channel: int, flit: Value, valid: Value, *, ends: Value, keep: Value
    ) -> None:
        """Every frame goes into both buffers, as its channel comes last. One may ``keep`` it.

        Credits ensure that the packet fits that one.
        """
        out, read_at = self.arrivals[channel], self.feedback.freed[channel]
        m.submodules[f"buffer{channel}"] = ram = Ram(width=len(flit), depth=self._depth)
        write_at, kept = (Signal(self._bits, name=f"{n}{channel}") for n in ("write_at", "kept"))
        m.d.comb += assign(
            ram,
            write_enable=valid & (write_at ^ read_at != self._depth),
            write_address=write_at,
            write_data=flit,
            read_enable=(read_at != kept) & (out.ready | ~out.valid),
            read_address=read_at,
        )
        m.d.comb += out.payload.eq(ram.read_data)
        with m.If(ends & ~keep):
            m.d.sync += write_at.eq(kept)
        with m.Elif(ram.write_enable):
            m.d.sync += write_at.eq(write_at + 1)
        with m.If(keep):
            m.d.sync += kept.eq(write_at + 1)
        with m.If(ram.read_enable):
            m.d.sync += [read_at.eq(read_at + 1), out.valid.eq(1)]
        with m.Elif(out.ready):
            m.d.sync += out.valid.eq(0)
