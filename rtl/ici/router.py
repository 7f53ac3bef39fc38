"""The router."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.ici import CHANNELS, CHIP_BITS, IciShape
from tpugen.rtl.common.arbiter import next_turn
from tpugen.rtl.common.logic import any_of, assign, select, view, wire
from tpugen.rtl.common.streams import buffered, fires, new_stream, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.layouts import ROUTE_WRITE, flit_layout, header_layout, routed_flit
from tpugen.rtl.ici.link import Departures, departure_port
from tpugen.rtl.ici.routes import Question, add_routes


class _Bid(NamedTuple):
    source: Stream
    wanted: Value


class Router(wiring.Component):
    """Switches whole packets, by virtual cut-through, with one idle cycle between two.

    Each link has its own way in from the chip, ``injected``, and its own way out, ``ejected``, so
    all links can carry the chip's traffic at once. An injected packet comes with its route, and
    stays in its lane. A packet that arrives is looked up in the table, which ``route_write`` fills.

    Each output serves its channels in turn, and each channel its bidders. A packet bids only when
    its channel has room for all of it, so one channel never blocks the other.

    Ports:
        arrivals: Packets from each link, on a stream for each virtual channel.
        departures: Packets for each link.
        injected: This chip's own packets, with their routes, on a stream for each link.
        ejected: Packets for this chip, on a stream for each link.
        chip_id: This chip's number in its pod.
        route_write: Stores an entry of the routing table.
    """

    arrivals: Sequence[Sequence[Stream]]
    departures: Sequence[Departures]
    injected: Sequence[Stream]
    ejected: Sequence[Stream]
    chip_id: Signal
    route_write: View

    def __init__(self, shape: IciShape) -> None:
        self._shape = shape
        flits = stream.Signature(flit_layout(shape))
        super().__init__(
            {
                "arrivals": In(flits).array(shape.links, CHANNELS),
                "departures": Out(departure_port(shape)).array(shape.links),
                "injected": In(stream.Signature(routed_flit(shape))).array(shape.links),
                "ejected": Out(flits).array(shape.links),
                "chip_id": In(CHIP_BITS),
                "route_write": In(ROUTE_WRITE),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        arrivals = [self._look_up(m, link) for link in range(self._shape.links)]
        passing = [source for channels in arrivals for source in channels]
        served: list[tuple[Stream, Value]] = []
        for link, (port, own) in enumerate(zip(self.departures, self.injected, strict=True)):
            bids = []
            for source in (*passing, own):
                route = source.payload.route
                mine = ~route.here if source is own else ~route.here & (route.link == link)
                bids.append(_Bid(source, mine & select(route.channel, list(port.room))))
            out = self._switch(m, f"departing{link}", bids, served)
            m.d.comb += out.ready.eq(1)
            m.d.sync += port.valid.eq(out.valid)
            with m.If(out.valid):
                m.d.sync += port.flit.eq(Cat(out.payload.item, out.payload.route.channel))

            bids = [_Bid(source, source.payload.route.here) for source in (*arrivals[link], own)]
            out = self._switch(m, f"ejecting{link}", bids, served)
            flits = new_stream(f"ejected{link}", flit_layout(self._shape))
            m.d.comb += assign(flits, valid=out.valid, payload=out.payload.item)
            m.d.comb += out.ready.eq(flits.ready)
            m.d.comb += pipe(buffered(m, f"ejected{link}", flits), self.ejected[link])
        for source in (*passing, *self.injected):
            m.d.comb += source.ready.eq(any_of(now for whose, now in served if whose is source))
        return m

    def _look_up(self, m: Module, link: int) -> list[Stream]:
        header, questions = header_layout(self._shape), []
        for channel, flits in enumerate(self.arrivals[link]):
            first = Signal(name=f"first{link}_{channel}", init=1)
            with m.If(fires(flits)):
                m.d.sync += first.eq(flits.payload.last)
            chip = view(header, flits.payload.data[: header.size]).peer.chip
            questions.append(Question(flits, first, chip))
        return add_routes(
            m,
            f"routes{link}",
            self._shape,
            questions,
            chip_id=self.chip_id,
            write=self.route_write,
            arrived=True,
        )

    def _switch(
        self, m: Module, name: str, bids: Sequence[_Bid], served: list[tuple[Stream, Value]]
    ) -> Stream:
        """The packets of one output. ``served`` gains when each bidder's flit is taken."""
        out = new_stream(name, routed_flit(self._shape))
        owner, busy = Signal(range(len(bids)), name=f"{name}_owner"), Signal(name=f"{name}_busy")
        bidding = wire(m, f"{name}_bids", Cat(source.valid & wanted for source, wanted in bids))
        m.d.comb += assign(
            out,
            valid=busy & select(owner, [bid.source.valid for bid in bids]),
            payload=select(owner, [bid.source.payload for bid in bids]),
        )
        served += [(bid.source, busy & (owner == n) & out.ready) for n, bid in enumerate(bids)]
        channels = Cat(bid.source.payload.route.channel for bid in bids)
        on = [wire(m, f"{name}_on{n}", bidding & x) for n, x in enumerate((~channels, channels))]
        previous = [Signal.like(owner, name=f"{name}_previous{n}") for n in range(CHANNELS)]
        winners = [next_turn(m, f"{name}_{n}", on[n], previous[n]) for n in range(CHANNELS)]
        channel = Signal(name=f"{name}_channel")
        chosen = wire(m, f"{name}_chosen", Mux(channel, ~on[0].any(), on[1].any()))
        m.d.sync += busy.eq(Mux(busy, ~(fires(out) & out.payload.item.last), bidding.any()))
        with m.If(~busy & bidding.any()):
            m.d.sync += [owner.eq(select(chosen, winners)), channel.eq(chosen)]
            for n in range(CHANNELS):
                with m.If(chosen == n):
                    m.d.sync += previous[n].eq(winners[n])
        return out
