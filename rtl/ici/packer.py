"""Cuts the cores' sends into packets, and queues those by link."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.ici import CHIP_BITS, PAYLOAD_FLITS, QUEUE_FLITS, IciShape
from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, byte_mask, chunks, select, struct, wire
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import buffered, fires, new_stream, pipe, registered
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.layouts import ROUTE_WRITE, Route, header_layout, parcel_layout, routed_flit
from tpugen.rtl.ici.routes import Question, add_routes
from tpugen.rtl.memory.port import span_lanes


def _packet_layout(shape: IciShape) -> data.StructLayout:
    """``last`` is its last flit's place in the aligned block of rows."""
    fields = {"header": header_layout(shape), "route": Route, "last": range(PAYLOAD_FLITS)}
    return data.StructLayout(fields | {"empty": 1})


class _LinkQueue(wiring.Component):
    """One link's queue. A packet is given with its last row, and then leaves a flit per cycle.

    Ports:
        packets: Each packet's header and route, given with its last row.
        rows: The packets' data.
        flits: The packets, header first.
    """

    packets: Stream
    rows: Stream
    flits: Stream

    def __init__(self, shape: IciShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "packets": In(stream.Signature(_packet_layout(shape))),
                "rows": In(stream.Signature(8 * shape.row_bytes)),
                "flits": Out(stream.Signature(routed_flit(shape))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self._shape
        packets = add_fifo(m, "packet_queue", _packet_layout(shape), QUEUE_FLITS // PAYLOAD_FLITS)
        rows = add_fifo(m, "row_queue", 8 * shape.row_bytes, QUEUE_FLITS // shape.row_flits)
        m.d.comb += [*pipe(self.packets, packets.tail), *pipe(self.rows, rows.tail)]

        packet, flits = packets.head.payload, new_stream("flit", routed_flit(shape))
        within = Signal()
        place = Signal(range(PAYLOAD_FLITS), reset_less=True)
        in_row = place[: exact_log2(shape.row_flits)]
        last = wire(m, "last", Mux(within, place == packet.last, packet.empty))
        piece = select(in_row, chunks(rows.head.payload, 8 * shape.flit_bytes))
        m.d.comb += [
            flits.valid.eq(packets.head.valid & (rows.head.valid | ~within)),
            flits.payload.route.eq(packet.route),
            *assign(flits.payload.item, data=Mux(within, piece, packet.header), last=last),
            packets.head.ready.eq(fires(flits) & last),
            rows.head.ready.eq(fires(flits) & within & (last | (in_row == shape.row_flits - 1))),
        ]
        with m.If(fires(flits)):
            first = packet.header.offset[exact_log2(shape.flit_bytes) :]
            m.d.sync += [within.eq(~last), place.eq(Mux(within, place + 1, first))]
        m.d.comb += pipe(buffered(m, "out", flits), self.flits)
        return m


class Packer(wiring.Component):
    """Takes a row per cycle from the cores, which take turns by the packet.

    A packet enters the router only once all of it is here, so a core that stops holds up no link.
    A full queue holds up every core, whichever link they want.

    Ports:
        parcels: The rows that each core sends.
        injected: Packets with their routes, on a stream for each link.
        chip_id: This chip's number in its pod.
        route_write: Stores an entry of the routing table.
    """

    parcels: Sequence[Stream]
    injected: Sequence[Stream]
    chip_id: Signal
    route_write: View

    def __init__(self, shape: IciShape, *, cores: int) -> None:
        self._shape = shape
        super().__init__(
            {
                "parcels": In(stream.Signature(parcel_layout(shape.row_bytes))).array(cores),
                "injected": Out(stream.Signature(routed_flit(shape))).array(shape.links),
                "chip_id": In(CHIP_BITS),
                "route_write": In(ROUTE_WRITE),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self._shape
        merged, _ = round_robin(m, "core", self.parcels, holds=lambda item: ~self._ends(item))
        parcels = buffered(m, "parcel", merged)
        (routed,) = add_routes(
            m,
            "routes",
            shape,
            [Question(parcels, parcels.valid, parcels.payload.peer.chip)],
            chip_id=self.chip_id,
            write=self.route_write,
            arrived=False,
        )
        routed = registered(m, "routed", routed)
        parcel, route = routed.payload.item, routed.payload.route
        packet, ends = self._describe(m, routed), wire(m, "ends", self._ends(parcel))
        # Bytes that are not sent leave as zeros, not as whatever lay beside them.
        lanes = wire(m, "lanes", span_lanes(parcel.write.span, shape.row_bytes))
        row = wire(m, "row", parcel.write.data & byte_mask(lanes))

        queues = [_LinkQueue(shape) for _ in range(shape.links)]
        ready = select(route.link, [x.rows.ready & x.packets.ready for x in queues])
        m.d.comb += routed.ready.eq(ready)
        for link, queue in enumerate(queues):
            m.submodules[f"lane{link}"] = Shared("ici_lane", queue)
            mine = fires(routed) & (route.link == link)
            m.d.comb += assign(queue.rows, valid=mine & ~parcel.empty, payload=row)
            m.d.comb += assign(queue.packets, valid=mine & ends, payload=packet)
            m.d.comb += pipe(queue.flits, self.injected[link])
        return m

    def _ends(self, parcel: View) -> Value:
        span = parcel.write.span
        return ~span.more | span.row[: exact_log2(self._shape.packet_rows)].all()

    def _describe(self, m: Module, routed: Stream) -> View:
        """The packet up to and including the row that is on offer."""
        parcel, span = routed.payload.item, routed.payload.item.write.span
        packet = struct(_packet_layout(self._shape))
        opened = Signal()
        offset = Signal.like(packet.header.offset, reset_less=True)
        m.d.comb += assign(
            packet.header,
            peer=parcel.peer,
            signals=parcel.write.notify,
            hbm=parcel.hbm,
            offset=Mux(opened, offset, Cat(span.first, span.row)),
            last_byte=span.last,
        )
        last = Cat(span.last, span.row)[exact_log2(self._shape.flit_bytes) :]
        m.d.comb += assign(packet, route=routed.payload.route, last=last, empty=parcel.empty)
        with m.If(fires(routed)):
            m.d.sync += [opened.eq(~self._ends(parcel)), offset.eq(packet.header.offset)]
        return packet
