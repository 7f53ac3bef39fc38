"""One SparseCore."""

from collections.abc import Sequence
from itertools import pairwise

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Cause
from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, delayed, up_down_counter, wire
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import buffered, fires, fork, new_stream, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.memory.bursts import IN_FLIGHT
from tpugen.rtl.memory.port import ReadPort, WritePort, bytes_moved, read_port, write_port
from tpugen.rtl.sparsecore.layouts import Job, Kind, Trouble, events_layout, report_trouble
from tpugen.rtl.sparsecore.sequencer import Sequencer
from tpugen.rtl.sparsecore.tile import Tile


class SparseCore(wiring.Component):
    """A sequencer and its tiles, which take turns on one HBM port.

    It does its share of ``job`` after ``start``, and pulses ``done`` when its writes have landed.
    The chain of flush units enters at ``upstream`` and leaves at ``downstream``, except at its own
    two ends. After ``trouble``, only a reset ends the job.

    Ports:
        job: The command to carry out. It holds still from before ``start`` until ``done``.
        index: The number of this SparseCore, which picks the ids that are its own.
        start: Begins the job.
        done: Pulses when its writes have landed.
        trouble: What has stopped it, if anything.
        upstream: A bag's sum so far, from the SparseCore before.
        downstream: That sum with this one's part, for the SparseCore after.
        hbm_read: Reads ids, offsets, weights and rows.
        hbm_write: Writes results.
        events: What it did in this cycle.
    """

    job: Job
    index: Signal
    start: Signal
    done: Signal
    trouble: Trouble
    upstream: Stream
    downstream: Stream
    hbm_read: ReadPort
    hbm_write: WritePort
    events: View

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "index": In(3),
                "start": In(1),
                "done": Out(1),
                "trouble": Out(Trouble),
                "upstream": In(stream.Signature(32 * shape.lanes)),
                "downstream": Out(stream.Signature(32 * shape.lanes)),
                "hbm_read": Out(read_port(shape.row_bytes)),
                "hbm_write": Out(write_port(shape.row_bytes)),
                "events": Out(events_layout(shape)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self._shape
        m.submodules.sequencer = sequencer = Sequencer(shape)
        tiles = [Tile(shape) for _ in range(shape.tiles)]
        for number, tile in enumerate(tiles):
            m.submodules[f"tile{number}"] = Shared("sparsecore_tile", tile)
            m.d.comb += [tile.job.eq(self.job), self.events.tiles[number].eq(tile.events)]
            with m.If(tile.cause.any()):
                report_trouble(m, self.trouble, tile.cause)
        with m.If(sequencer.trouble.cause.any()):
            report_trouble(m, self.trouble, sequencer.trouble.cause, sequencer.trouble.value)
        m.d.comb += assign(sequencer, job=self.job, index=self.index, start=self.start)
        m.d.comb += assign(
            sequencer, swept=Cat(t.swept for t in tiles), again=Cat(t.again for t in tiles)
        )

        tokens = buffered(m, "token", sequencer.tokens)
        owner = tokens.payload.id[exact_log2(shape.cores) : exact_log2(shape.shards)]
        wanted = Cat((tokens.payload.kind != Kind.ID) | (owner == n) for n in range(shape.tiles))
        fork(m, "token", tokens, [tile.tokens for tile in tiles], wanted)
        m.d.comb += [tile.tokens.payload.eq(tokens.payload) for tile in tiles]

        m.d.comb += [
            tiles[0].head.eq(self.index == 0),
            tiles[-1].tail.eq(self.index == shape.cores - 1),
            *pipe(self.upstream, tiles[0].upstream),
            *(pipe(before.downstream, after.upstream) for before, after in pairwise(tiles)),
            *pipe(tiles[-1].downstream, self.downstream),
        ]
        self._share_reads(m, [*sequencer.reads, *(tile.read for tile in tiles)])
        records = [sequencer.writes] * bool(shape.partitions)
        landed = self._share_writes(m, [*(tile.writes for tile in tiles), *records])
        m.d.comb += sequencer.landed.eq(landed)

        finished = Signal(shape.tiles)
        over = wire(m, "over", finished.all() & landed & ~self.trouble.cause.any())
        m.d.sync += finished.eq(Mux(over, 0, finished | Cat(tile.finished for tile in tiles)))
        m.d.sync += self.done.eq(over)
        return m

    def _share_reads(self, m: Module, ports: Sequence[ReadPort]) -> None:
        """Every user has room for its answers, so none holds another's up."""
        requests = [port.request for port in ports]
        merged, turn = round_robin(m, "read", requests, holds=lambda span: span.more)
        askers = add_fifo(m, "askers", turn.shape(), 2 * IN_FLIGHT)
        asking = new_stream("asking", merged.payload.shape())
        fork(m, "read", merged, [asking, askers.tail], Cat(1, 1))
        request, answer = self.hbm_read.request, self.hbm_read.answer
        m.d.comb += [asking.payload.eq(merged.payload), askers.tail.payload.eq(turn)]
        m.d.comb += pipe(buffered(m, "request", asking), request)
        m.d.sync += self.events.read_bytes.eq(bytes_moved(request, request.payload))

        m.d.comb += [answer.ready.eq(askers.head.valid), askers.head.ready.eq(answer.valid)]
        with m.If(fires(answer)):
            row, asker = delayed(m, "row", answer.payload), delayed(m, "asker", askers.head.payload)
        answered = delayed(m, "answered", fires(answer), reset=True)
        for number, port in enumerate(ports):
            m.d.comb += assign(port.answer, valid=answered & (asker == number), payload=row)

    def _share_writes(self, m: Module, sources: Sequence[Stream]) -> Value:
        """Returns a bit that says whether every write so far has landed."""
        shape, port = self._shape, self.hbm_write
        merged, _ = round_robin(m, "write", sources)
        vectors = buffered(m, "write", merged)
        vector, request, bits = vectors.payload, port.request, exact_log2(shape.row_bytes)
        outside = wire(m, "outside", vector.address >= self.job.limit)
        landing = up_down_counter(m, "landing", IN_FLIGHT, up=fires(request), down=port.done)
        m.d.comb += [
            request.valid.eq(vectors.valid & ~outside & ~landing[-1]),
            vectors.ready.eq(fires(request)),
            *assign(request.payload.span, row=vector.address[bits:], first=vector.address[:bits]),
            request.payload.span.last.eq(vector.address[:bits] | vector.last),
            request.payload.data.eq(vector.data.replicate(shape.row_bytes // shape.vector_bytes)),
            request.payload.notify.eq(1),
        ]
        m.d.sync += self.events.write_bytes.eq(bytes_moved(request, request.payload.span))
        with m.If(vectors.valid & outside):
            report_trouble(m, self.trouble, Cause.ADDRESS_OUT_OF_RANGE)
        with m.If(port.error):
            report_trouble(m, self.trouble, Cause.AXI_ERROR)
        return (landing == 0) & ~vectors.valid
