"""One end of a link."""

from collections.abc import Sequence

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.ici import CHANNELS, LinkShape
from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.streams import pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.checker import Checker
from tpugen.rtl.ici.crc import frame_crc
from tpugen.rtl.ici.layouts import LINK_EVENTS, Cable, cable, flit_layout
from tpugen.rtl.ici.transmitter import Transmitter


class Departures(wiring.PureInterface):
    """Hands packets to a link, which never stalls one that has begun.

    Ports:
        valid: Takes ``flit``.
        flit: A flit, its virtual channel, and whether it is the ``last`` of its packet.
        room: For each virtual channel, whether a packet of up to 33 flits may begin.
    """

    valid: Signal
    flit: View
    room: Signal


def departure_port(shape: LinkShape) -> Bus[Departures]:
    """As the router sees it."""
    flit = flit_layout(shape, channel=1)
    return Bus(Departures, {"valid": Out(1), "flit": Out(flit), "room": In(CHANNELS)})


class IciLink(wiring.Component):
    """Carries packets both ways over wires that may damage or drop flits: once each, and in order.

    A packet of *n* flits takes *n* + 1 cycles. It leaves four cycles after it came, and is passed
    on four cycles after its end has arrived. The buffers keep the wire full up to a latency of
    about 30 cycles each way. The ends may leave reset at different times, but neither may go back
    into it alone.

    Ports:
        departures: Packets to send.
        arrivals: Packets that have come, on a stream for each virtual channel.
        tx: The wire to the far end.
        rx: The wire from the far end.
        plugged: Whether there is a far end. If not, the link is silent and deaf.
        timeout: The cycles without progress after which the link is down. Zero means never.
        events: Pulses for each flit taken, damaged frame and replay. ``down`` stays high until
            reset.
    """

    departures: Departures
    arrivals: Sequence[Stream]
    tx: Cable
    rx: Cable
    plugged: Signal
    timeout: Signal
    events: View

    _shape_of, _crc = staticmethod(LinkShape), staticmethod(frame_crc)  # which the proof shrinks

    def __init__(self, *, flit_bytes: int) -> None:
        parameters.power_of_two("flit_bytes", flit_bytes, 8, 128)
        self._shape = shape = self._shape_of(flit_bytes)
        super().__init__(
            {
                "departures": In(departure_port(shape)),
                "arrivals": Out(stream.Signature(flit_layout(shape))).array(CHANNELS),
                "tx": Out(cable(shape.flit_bytes)),
                "rx": In(cable(shape.flit_bytes)),
                "plugged": In(1),
                "timeout": In(32),
                "events": Out(LINK_EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.transmitter = transmitter = Transmitter(self._shape, self._crc)
        m.submodules.checker = checker = Checker(self._shape, self._crc)
        connect(m, transmitter.tx, flipped(self.tx))
        connect(m, flipped(self.rx), checker.rx)
        m.d.comb += [checker.plugged.eq(self.plugged), self.departures.room.eq(transmitter.room)]
        m.d.comb += [pipe(*pair) for pair in zip(checker.arrivals, self.arrivals, strict=True)]
        m.d.comb += assign(
            transmitter,
            flit=self.departures.flit,
            valid=self.departures.valid,
            feedback=checker.feedback,
            heard=checker.heard,
            hearing=checker.hearing,
            plugged=self.plugged,
            timeout=self.timeout,
        )
        m.d.sync += assign(
            self.events,
            flits=self.departures.valid,
            errors=checker.damaged,
            replays=transmitter.replaying,
            down=transmitter.down,
        )
        return m
