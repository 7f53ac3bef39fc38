"""The fetch unit."""

from amaranth import Cat, Module, Mux, Signal, Value, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.faults import Cause
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, chunks, select, up_down_counter, wire
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Stream
from tpugen.rtl.engine import CAUSE
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.sparsecore.layouts import OFFSET, offset_sum

_BURST = 4  # rows


class Run(data.Struct):
    address: OFFSET
    last_byte: unsigned(30)  # its length, less one


class Fetch(wiring.Component):
    """Reads ``runs`` of HBM, and gives each aligned piece of ``piece_bytes`` that they touch.

    It asks for a row and gives a piece in each cycle, with up to ``depth`` rows in flight. A burst
    begins only when there is room for all of it, so it never holds a shared port up. A run that
    passes ``limit``, or that HBM fails, sets ``cause``, and none of that data is given.

    Ports:
        runs: Runs of bytes to read.
        pieces: Their data.
        port: Reads HBM.
        limit: The bytes of HBM that it may reach.
        cause: What has stopped it, or zero.
    """

    runs: Stream
    pieces: Stream
    port: ReadPort
    limit: Signal
    cause: Signal

    def __init__(self, *, row_bytes: int, piece_bytes: int, depth: int) -> None:
        self._row_bytes, self._piece_bytes, self._depth = row_bytes, piece_bytes, depth
        super().__init__(
            {
                "runs": In(stream.Signature(Run)),
                "pieces": Out(stream.Signature(8 * piece_bytes)),
                "port": Out(read_port(row_bytes)),
                "limit": In(ADDRESS_BITS),
                "cause": Out(CAUSE),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low, request, answer = exact_log2(self._piece_bytes), self.port.request, self.port.answer
        piece = range(max(self._row_bytes >> low, 2))
        spans = add_fifo(
            m, "spans", data.StructLayout({"first": piece, "last": piece}), self._depth
        )
        rows = add_fifo(m, "rows", 8 * self._row_bytes, self._depth)
        reserved = up_down_counter(
            m, "reserved", self._depth, up=fires(request), down=fires(rows.head)
        )
        self._ask(m, room=reserved <= self._depth - _BURST)
        span = request.payload
        m.d.comb += [
            spans.tail.valid.eq(fires(request)),
            *assign(spans.tail.payload, first=span.first[low:], last=span.last[low:]),
            answer.ready.eq(1),
            rows.tail.payload.eq(answer.payload.data),
            rows.tail.valid.eq(answer.valid & ~answer.payload.error & ~self.cause.any()),
        ]
        with m.If(answer.valid & answer.payload.error):
            m.d.sync += self.cause.eq(Cause.AXI_ERROR)

        given = Signal(piece)
        index = wire(m, "index", (spans.head.payload.first + given)[: len(given)])
        ends = wire(m, "ends", fires(self.pieces) & (index == spans.head.payload.last))
        m.d.comb += [
            self.pieces.valid.eq(rows.head.valid),
            self.pieces.payload.eq(select(index, chunks(rows.head.payload, 8 << low))),
            Cat(rows.head.ready, spans.head.ready).eq(ends.replicate(2)),
        ]
        with m.If(fires(self.pieces)):
            m.d.sync += given.eq(Mux(ends, 0, given + 1))
        return m

    def _ask(self, m: Module, *, room: Value) -> None:
        bits, request, run = exact_log2(self._row_bytes), self.port.request, self.runs.payload
        at, end = (Signal(OFFSET, name=name, reset_less=True) for name in ("at", "end"))
        active = Signal()
        bursting = Signal()
        final = wire(m, "final", at[bits:] == end[bits:])
        outside = wire(m, "outside", end >= self.limit)
        m.d.comb += [
            request.valid.eq(active & ~outside & (room | bursting)),
            *assign(request.payload, row=at[bits:], first=at[:bits]),
            request.payload.last.eq(Mux(final, end[:bits], -1)),
            request.payload.more.eq(~final & ~at[bits : bits + exact_log2(_BURST)].all()),
            self.runs.ready.eq(~active | fires(request) & final),
        ]
        with m.If(fires(request)):
            m.d.sync += [bursting.eq(request.payload.more), at.eq((at[bits:] + 1) << bits)]
        with m.If(self.runs.ready):
            m.d.sync += active.eq(self.runs.valid)
        with m.If(fires(self.runs)):
            m.d.sync += [at.eq(run.address), end.eq(offset_sum(run.address, run.last_byte))]
        with m.If(active & outside):
            m.d.sync += self.cause.eq(Cause.ADDRESS_OUT_OF_RANGE)
