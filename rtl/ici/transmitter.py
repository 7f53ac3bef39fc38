"""The sending half of a link."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.ici import CHANNELS, LinkShape
from tpugen.rtl.common.logic import assign, delayed, select, struct, view, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.types import View
from tpugen.rtl.ici.crc import Crc
from tpugen.rtl.ici.layouts import Cable, cable, feedback_layout, flit_layout, trailer_layout


class Transmitter(wiring.Component):
    """Keeps each flit until the far end has accepted it, and goes back when that asks.

    Every packet is followed by a trailer, and when there is no packet, trailers follow each other.
    ``heard`` is a trailer from the far end, in the cycles that are ``hearing``.

    Ports:
        flit: A flit to send, with its virtual channel.
        valid: Takes ``flit``.
        room: For each virtual channel, whether a whole packet may start.
        feedback: What this end's receiver has to tell the far end.
        heard: The far end's trailer.
        hearing: High when ``heard`` is new and sound.
        plugged: Whether to drive the wire.
        timeout: The cycles without progress after which the link is down. Zero means never.
        replaying: Pulses when it goes back to send again.
        down: The timeout has passed. It stays high until reset.
        tx: The wire to the far end.
    """

    flit: View
    valid: Signal
    room: Signal
    feedback: View
    heard: View
    hearing: Signal
    plugged: Signal
    timeout: Signal
    replaying: Signal
    down: Signal
    tx: Cable

    def __init__(self, shape: LinkShape, crc: Crc) -> None:
        self._crc, self._depth, self._bits = crc, shape.buffer_flits, shape.count_bits
        # `room` promises a whole packet, and has yet to see the last few flits of the one before.
        self._most = shape.buffer_flits - (1 + shape.payload_flits) - 3
        super().__init__(
            {
                "flit": In(flit_layout(shape, channel=1)),
                "valid": In(1),
                "room": Out(CHANNELS),
                "feedback": In(feedback_layout(shape)),
                "heard": In(trailer_layout(shape)),
                "hearing": In(1),
                "plugged": In(1),
                "timeout": In(32),
                "replaying": Out(1),
                "down": Out(1),
                "tx": Out(cable(shape.flit_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        written = Signal(self._bits)
        accepted = Signal(self._bits)
        wanted = Signal()
        with m.If(self.valid):
            m.d.sync += written.eq(written + 1)
        with m.If(self.hearing):
            m.d.sync += [accepted.eq(self.heard.accepted), wanted.eq(self.heard.wanted)]
        self._count_credits(m, unaccepted=(written - accepted)[: self._bits])
        self._watch(m, settled=written == accepted, advancing=self.heard.accepted != accepted)
        self._seal(m, *self._frame(m, written, accepted, wanted))
        return m

    def _count_credits(self, m: Module, unaccepted: Value) -> None:
        for channel in range(CHANNELS):
            spent, freed = (Signal(self._bits, name=f"{n}{channel}") for n in ("spent", "freed"))
            with m.If(self.valid & (self.flit.channel == channel)):
                m.d.sync += spent.eq(spent + 1)
            with m.If(self.hearing & (self.heard.freed_channel == channel)):
                m.d.sync += freed.eq(self.heard.freed)
            held = (spent - freed)[: self._bits]
            m.d.sync += self.room[channel].eq((held <= self._most) & (unaccepted <= self._most))

    def _watch(self, m: Module, *, settled: Value, advancing: Value) -> None:
        """A far end that only lacks room is not down, as long as it says so."""
        fine = Mux(settled, self.hearing | self.room.all(), self.hearing & advancing)
        left = Signal(32)
        fine = delayed(m, "fine", fine)
        m.d.sync += left.eq(Mux(fine, self.timeout, left - left.any()))
        with m.If((left == 1) & ~fine):
            m.d.sync += self.down.eq(1)

    def _frame(
        self, m: Module, written: Value, accepted: Value, wanted: Value
    ) -> tuple[Value, Value, Value]:
        """This cycle's flit, whether there is one, and whether it is a trailer."""
        m.submodules.replay = ram = Ram(width=len(self.flit.as_value()), depth=self._depth)
        head = view(self.flit.shape(), ram.read_data)
        has_head = Signal()
        read_at = Signal(self._bits)
        position = Signal(self._bits)
        attempt = Signal()
        channel = Signal()
        freed_channel = Signal()
        within = Signal()
        closing = Signal()

        going_back = wire(m, "going_back", (wanted != attempt) & ~within & ~closing)
        sending = wire(m, "sending", has_head & ~closing & ~going_back & self.plugged)
        trailing = wire(m, "trailing", ~sending & ~within & self.plugged)
        m.d.comb += assign(
            ram,
            write_enable=self.valid,
            write_address=written,
            write_data=self.flit,
            read_enable=(read_at != written) & (sending | ~has_head),
            read_address=read_at,
        )
        m.d.sync += [closing.eq(sending & head.last), self.replaying.eq(going_back)]
        with m.If(sending):
            m.d.sync += [within.eq(~head.last), channel.eq(head.channel)]
            m.d.sync += [position.eq(position + 1), has_head.eq(0)]
        with m.If(trailing):
            m.d.sync += freed_channel.eq(~freed_channel)
        with m.If(going_back):
            m.d.sync += [read_at.eq(accepted), position.eq(accepted)]
            m.d.sync += [attempt.eq(wanted), has_head.eq(0)]
        with m.Elif(ram.read_enable):
            m.d.sync += [read_at.eq(read_at + 1), has_head.eq(1)]

        trailer = struct(self.heard.shape())
        m.d.comb += assign(trailer, position=position, attempt=attempt, channel=channel)
        m.d.comb += assign(
            trailer,
            accepted=self.feedback.accepted,
            wanted=self.feedback.wanted,
            freed=select(freed_channel, list(self.feedback.freed)),
            freed_channel=freed_channel,
        )
        return Mux(sending, head.data, trailer), sending | trailing, trailing

    def _seal(self, m: Module, flit: Value, valid: Value, last: Value) -> None:
        flit, last = delayed(m, "flit", flit), delayed(m, "last", last)
        valid = delayed(m, "valid", valid, reset=True)
        crc = self._crc(m, flit, valid=valid, last=last)
        sealed = Mux(last, Cat(crc, flit[len(crc) :]), flit)
        m.d.sync += assign(self.tx, valid=valid, last=valid & last, data=Mux(valid, sealed, 0))
