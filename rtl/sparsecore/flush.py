"""The flush unit."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.sparse import SparseShape
from tpugen.rtl.arith.float32 import NEGATIVE_ZERO
from tpugen.rtl.common.grid import Grid, add_grid
from tpugen.rtl.common.logic import any_of, assign, chunks, delayed, select, wire
from tpugen.rtl.common.streams import buffered, fires, new_stream
from tpugen.rtl.common.types import Stream
from tpugen.rtl.sparsecore.lanes import ADD_LATENCY, ADDER_WIRING, AdderLane
from tpugen.rtl.sparsecore.layouts import Job, Verb, offset_sum, vector_layout
from tpugen.rtl.sparsecore.simd import result_layout


class Flush(wiring.Component):
    """Sends a tile's ``results`` on, a vector of fp32 per cycle.

    In a lookup the tiles form a chain: each adds its part of a bag to the sum from ``upstream`` and
    passes that ``downstream``. The ``head`` starts the sum, and the ``tail`` ``writes`` it. In an
    update every tile writes its own rows. ``finished`` pulses once all of a job has left.

    Ports:
        job: The command that is running.
        head: This tile is the first of the chain.
        tail: This tile is the last of the chain.
        results: This tile's vectors.
        upstream: A bag's sum so far, from the tile before.
        downstream: That sum with this tile's part, for the tile after.
        writes: Vectors for HBM.
        finished: Pulses once all of a job has left.
    """

    job: Job
    head: Signal
    tail: Signal
    results: Stream
    upstream: Stream
    downstream: Stream
    writes: Stream
    finished: Signal

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "head": In(1),
                "tail": In(1),
                "results": In(stream.Signature(result_layout(shape))),
                "upstream": In(stream.Signature(32 * shape.lanes)),
                "downstream": Out(stream.Signature(32 * shape.lanes)),
                "writes": Out(stream.Signature(vector_layout(shape))),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, chained = self._shape.lanes, self.job.verb == Verb.LOOKUP
        own, upstream = self._split(m), buffered(m, "upstream", self.upstream)
        joins = wire(m, "joins", chained & ~self.head & ~own.payload.end)
        advance = Signal()
        entering = wire(m, "entering", own.valid & (upstream.valid | ~joins))
        m.d.comb += [own.ready.eq(entering & advance), upstream.ready.eq(own.ready & joins)]

        adders = Grid("sparse_flush_lane", AdderLane, ADDER_WIRING, rows=1, columns=lanes)
        add_grid(m, "adders", adders)
        # Adding -0 changes nothing, not even the sign of a zero.
        addend = Mux(joins, upstream.payload, Const(NEGATIVE_ZERO, 32).replicate(lanes))
        pairs = map(Cat, chunks(own.payload.vector.data, 32), chunks(wire(m, "addend", addend), 32))
        live: list[Value] = [entering]
        with m.If(advance):
            for stage in range(ADD_LATENCY):
                live.append(delayed(m, f"live{stage}", live[-1], reset=True))
            item = delayed(m, "item", own.payload, ADD_LATENCY)
        m.d.comb += assign(adders, enable=advance & any_of(live), operands=Cat(pairs))

        passes, leaving = chained & ~self.tail, live[-1] & ~item.end
        m.d.comb += [
            *assign(self.downstream, valid=leaving & passes, payload=adders.total),
            *assign(self.writes, valid=leaving & ~passes, payload=item.vector),
            self.writes.payload.data.eq(adders.total),
            advance.eq(~leaving | Mux(passes, self.downstream.ready, self.writes.ready)),
        ]
        m.d.sync += self.finished.eq(live[-1] & item.end)
        return m

    def _split(self, m: Module) -> Stream:
        """A vector of bf16 has become two of fp32, unless the row ends in the first."""
        shape, job, result = self._shape, self.job, self.results.payload
        bits = exact_log2(shape.vector_bytes)
        out = new_stream("own", data.StructLayout({"vector": vector_layout(shape), "end": 1}))
        half = Signal()
        index = wire(m, "index", Mux(job.bf16, Cat(half, result.index), result.index))
        last_byte = wire(m, "last_byte", Mux(job.bf16, Cat(1, job.last_byte), job.last_byte))
        final = wire(m, "final", index == last_byte[bits:])
        ends = wire(m, "ends", result.end | final | half | ~job.bf16)
        m.d.comb += assign(
            out.payload.vector,
            data=select(half, chunks(result.data, 32 * shape.lanes)),
            address=offset_sum(result.address, index << bits),
            last=Mux(final, last_byte[:bits], -1),
        )
        m.d.comb += [out.payload.end.eq(result.end), out.valid.eq(self.results.valid)]
        m.d.comb += self.results.ready.eq(fires(out) & ends)
        with m.If(fires(out)):
            m.d.sync += half.eq(~ends)
        return out
