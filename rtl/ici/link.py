"""One end of a link."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.ici import CHANNELS, IciShape
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.streams import Stream, pipe
from tpugen.rtl.ici.checker import Checker
from tpugen.rtl.ici.crc import Crc, frame_crc
from tpugen.rtl.ici.layouts import LINK_EVENTS, flit_layout, wire_port
from tpugen.rtl.ici.transmitter import Transmitter


def departure_port(shape: IciShape) -> wiring.Signature:
    """A link, as the router sees it. It never stalls a flit that is ``valid``.

    So a packet may start only on a channel that has ``room``, and must then go on to its end.
    """
    flit = flit_layout(shape, channel=1)
    return wiring.Signature({"valid": Out(1), "flit": Out(flit), "room": In(CHANNELS)})


class Link(wiring.Component):
    """Carries packets both ways over wires that may damage or drop flits: once each, and in order.

    A packet of *n* flits takes *n* + 1 cycles. It leaves four cycles after it came, and is passed
    on four cycles after its end has arrived. The buffers keep the wire full up to a latency of
    about 30 cycles each way. The ends may leave reset at different times, but neither may go back
    into it alone.

    ``events.down`` rises for good after ``timeout`` cycles in which it had packets and got none
    across. A link that is not ``plugged`` is silent and deaf.
    """

    departures: Any
    arrivals: Sequence[Stream]
    tx: Any
    rx: Any
    plugged: Signal
    timeout: Signal
    events: Any

    def __init__(self, shape: IciShape, crc: Crc = frame_crc) -> None:
        self._shape, self._crc = shape, crc
        super().__init__(
            {
                "departures": In(departure_port(shape)),
                "arrivals": Out(stream.Signature(flit_layout(shape))).array(CHANNELS),
                "tx": Out(wire_port(shape)),
                "rx": In(wire_port(shape)),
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
