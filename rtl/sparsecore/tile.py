"""One tile of a SparseCore."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, wire
from tpugen.rtl.common.streams import buffered, fires, fork, new_stream, pipe
from tpugen.rtl.common.types import Stream
from tpugen.rtl.engine import CAUSE
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.sparsecore.buckets import Buckets
from tpugen.rtl.sparsecore.fetch import Fetch
from tpugen.rtl.sparsecore.flush import Flush
from tpugen.rtl.sparsecore.layouts import (
    Formula,
    Job,
    PlannedStep,
    TileEvents,
    Token,
    Verb,
    offset_sum,
    vector_layout,
)
from tpugen.rtl.sparsecore.simd import Simd
from tpugen.rtl.sparsecore.window import Window

_DEPTH = 64  # of the tokens that wait, and of the rows in flight


class Tile(wiring.Component):
    """Works through the ``tokens`` of the rows that it owns, at its own pace.

    A planner turns tokens into steps. Their rows are asked of HBM at once, and the steps queue for
    the SIMD unit until those have come. :class:`Flush` describes the ports on the way out, and
    :class:`Buckets` describes ``swept`` and ``again``.

    Ports:
        job: The command that is running.
        tokens: This tile's ids, and the marks between bags and passes.
        read: Reads rows from HBM.
        head: This tile is the first of the chain that adds up each bag.
        tail: This tile is the last of that chain.
        upstream: A bag's sum so far, from the tile before.
        downstream: That sum with this tile's part, for the tile after.
        writes: Vectors for HBM.
        swept: Pulses as a sweep of an update begins.
        again: With ``swept``, whether an id was put off to another pass.
        finished: Pulses once all of a job has left.
        cause: What has stopped it, or zero.
        events: What it did in this cycle.
    """

    job: Job
    tokens: Stream
    read: ReadPort
    head: Signal
    tail: Signal
    upstream: Stream
    downstream: Stream
    writes: Stream
    swept: Signal
    again: Signal
    finished: Signal
    cause: Signal
    events: TileEvents

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "tokens": In(stream.Signature(Token)),
                "read": Out(read_port(shape.row_bytes)),
                "head": In(1),
                "tail": In(1),
                "upstream": In(stream.Signature(32 * shape.lanes)),
                "downstream": Out(stream.Signature(32 * shape.lanes)),
                "writes": Out(stream.Signature(vector_layout(shape))),
                "swept": Out(1),
                "again": Out(1),
                "finished": Out(1),
                "cause": Out(CAUSE),
                "events": Out(TileEvents),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, job = self._shape, self.job
        m.submodules.fetch = fetch = Fetch(
            row_bytes=shape.row_bytes, piece_bytes=shape.vector_bytes, depth=_DEPTH
        )
        m.submodules.simd = simd = Simd(shape)
        m.submodules.flush = flush = Flush(shape)
        steps = add_fifo(m, "steps", simd.steps.payload.shape(), _DEPTH)
        plans = buffered(m, "plan", self._plan(m))
        plan, step, updates = plans.payload, plans.payload.step, job.verb == Verb.UPDATE

        base = Mux(step.formula == Formula.SQUARE, job.squares, job.table)
        row = wire(m, "row", offset_sum(base, plan.id * job.table_stride))
        gradient = wire(m, "gradient", updates & ~step.emits)
        fork(m, "plan", plans, [steps.tail, fetch.runs], Cat(1, step.fetches))
        m.d.comb += [
            steps.tail.payload.eq(step),
            steps.tail.payload.address.eq(Mux(updates, row, plan.bag)),
            *assign(fetch.runs.payload, address=Mux(gradient, plan.bag, row)),
            fetch.runs.payload.last_byte.eq(job.last_byte),
            *pipe(steps.head, simd.steps),
            *pipe(fetch.pieces, simd.fetched),
            *pipe(simd.results, flush.results),
            *pipe(self.upstream, flush.upstream),
            *pipe(flush.downstream, self.downstream),
            *pipe(buffered(m, "write", flush.writes), self.writes),
            *assign(flush, job=job, head=self.head, tail=self.tail),
            simd.job.eq(job),
            fetch.limit.eq(job.limit),
            self.cause.eq(fetch.cause),
        ]
        connect(m, fetch.port, flipped(self.read))
        from_table = fires(fetch.runs) & ~gradient & (step.formula != Formula.SQUARE)
        m.d.sync += assign(self.events, fetches=from_table, busy=simd.busy)

        # The job's last writes may still be in the buffer.
        ending = Signal()
        m.d.sync += [
            ending.eq(flush.finished | ending & self.writes.valid),
            self.finished.eq(ending & ~self.writes.valid),
        ]
        return m

    def _plan(self, m: Module) -> Stream:
        tokens = add_fifo(m, "tokens", Token, _DEPTH)
        m.submodules.window = window = Window(self._shape)
        m.submodules.buckets = buckets = Buckets(self._shape)
        plans = new_stream("planned", PlannedStep)
        m.d.comb += pipe(self.tokens, tokens.tail)
        for planner in (window, buckets):
            m.d.comb += [planner.job.eq(self.job), planner.tokens.payload.eq(tokens.head.payload)]
            with m.If((self.job.verb == Verb.UPDATE) == (planner is buckets)):
                m.d.comb += planner.tokens.valid.eq(tokens.head.valid)
                m.d.comb += [
                    tokens.head.ready.eq(planner.tokens.ready),
                    *pipe(planner.plans, plans),
                ]
        m.d.sync += assign(self, swept=buckets.swept, again=buckets.again)
        m.d.sync += self.events.lookups.eq(window.took | buckets.took)
        return plans
