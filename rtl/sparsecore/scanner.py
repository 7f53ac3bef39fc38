"""One pass of a sequencer over the bags and their ids."""

from collections.abc import Sequence

from amaranth import Cat, Const, EnableInserter, Module, Mux, Signal, Value, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from tpugen.arch.faults import Cause
from tpugen.arch.sparse import COUNT_BITS, GROUP, SparseShape
from tpugen.arch.vector import Op
from tpugen.rtl.arith import converters, transcendental
from tpugen.rtl.common.arbiter import lowest_set
from tpugen.rtl.common.logic import assign, chunks, delayed, lanes_from, select, wire
from tpugen.rtl.common.streams import buffered, fires, new_stream, pipe
from tpugen.rtl.common.types import Hardware, Stream
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.sparsecore.fetch import Fetch
from tpugen.rtl.sparsecore.layouts import (
    OFFSET,
    ONE,
    Job,
    Kind,
    Token,
    Trouble,
    Verb,
    offset_sum,
    report_trouble,
)

_LANE_BITS = exact_log2(GROUP)


class _Bag(data.Struct):
    end: unsigned(COUNT_BITS)
    last: unsigned(1)
    count: unsigned(32)  # of its ids; later, one over that in fp32


class _Reciprocal(wiring.Component):
    """Replaces each bag's count with its reciprocal, as the vector unit would work it out.

    Ports:
        bags: Bags, each with its number of ids.
        out: The same bags, with one over that number in fp32.
    """

    bags: In(stream.Signature(_Bag))
    out: Out(stream.Signature(_Bag))

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        latency, bag = converters.LATENCY + transcendental.LATENCY, self.bags.payload
        count = wire(m, "count", converters.int_to_float(m, bag.count))
        m.d.comb += [
            self.out.valid.eq(delayed(m, "valid", self.bags.valid, latency, reset=True)),
            self.out.payload.eq(delayed(m, "bag", bag, latency)),
            self.out.payload.count.eq(
                transcendental.evaluate(m, Const(Op.RECIPROCAL, 6), count, enable=self.bags.ready)
            ),
            self.bags.ready.eq(self.out.ready | ~self.out.valid),
        ]
        return EnableInserter(self.bags.ready)(m)


class Scanner(wiring.Component):
    """After ``start``, gives a token for each id of SparseCore ``index``, and then pulses ``done``.

    It checks every offset and id, its own or not, and stops at a bad one. While ``checking`` it
    gives no tokens. A cycle takes it past four ids, or to the next of its own, or past a bag's end.

    Ports:
        job: The command that is running.
        index: The number of this SparseCore.
        start: Begins a pass.
        checking: This pass only checks.
        reads: Reads the offsets, the ids and the weights from HBM.
        tokens: This SparseCore's ids, and the ends of bags.
        done: Pulses at the end of the pass.
        trouble: What has stopped it, if anything.
    """

    job: Job
    index: Signal
    start: Signal
    checking: Signal
    reads: Sequence[ReadPort]
    tokens: Stream
    done: Signal
    trouble: Trouble

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "index": In(3),
                "start": In(1),
                "checking": In(1),
                "reads": Out(read_port(shape.row_bytes)).array(3),
                "tokens": Out(stream.Signature(Token)),
                "done": Out(1),
                "trouble": Out(Trouble),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job, pieces = self.job, []
        arrays = {
            "offsets": (job.bags, 4, 8),
            "ids": (job.count, 4 * GROUP, 32),
            "weights": (Mux(job.weighted, job.count, 0), 4 * GROUP, 32),
        }
        for port, (name, (words, piece, depth)) in zip(self.reads, arrays.items(), strict=True):
            m.submodules[name] = fetch = Fetch(
                row_bytes=self._shape.row_bytes, piece_bytes=piece, depth=depth
            )
            connect(m, fetch.port, flipped(port))
            # The pass before has taken all of its run, so the fetch unit is ready.
            m.d.comb += [fetch.limit.eq(job.limit), fetch.runs.valid.eq(self.start & words.any())]
            m.d.comb += assign(fetch.runs.payload, address=job[name], last_byte=4 * words - 1)
            with m.If(fetch.cause.any()):
                report_trouble(m, self.trouble, fetch.cause)
            pieces.append(fetch.pieces)

        m.submodules.reciprocal = reciprocal = _Reciprocal()
        m.d.comb += pipe(self._bags(m, pieces[0]), reciprocal.bags)
        self._scan(m, buffered(m, "bag", reciprocal.out), *pieces[1:])
        return m

    def _bags(self, m: Module, offsets: Stream) -> Stream:
        """A bag ends where the next starts, and the last with the ids."""
        job, bags, offset = self.job, new_stream("cut", _Bag), offsets.payload
        left = Signal(COUNT_BITS)  # offsets to come
        begin = Signal(COUNT_BITS)
        active = Signal()
        opened = Signal()
        last = wire(m, "last_bag", left == 0)
        bad = wire(m, "bad_offset", (offset < begin) | (offset > Mux(opened, job.count, 0)))
        end = wire(m, "bag_end", Mux(last, job.count, offset[:COUNT_BITS]))
        m.d.comb += [
            *assign(bags.payload, end=end, last=last, count=end - begin),
            bags.valid.eq(active & opened & (last | offsets.valid & ~bad)),
            offsets.ready.eq(offsets.valid & ~bad & (bags.ready | ~opened)),
        ]
        with m.If(offsets.valid & bad):
            report_trouble(m, self.trouble, Cause.BAD_OFFSET, offset)
        with m.If(self.start):
            m.d.sync += [left.eq(job.bags), begin.eq(0), active.eq(1), opened.eq(0)]
        with m.Elif(fires(offsets)):
            m.d.sync += [left.eq(left - 1), begin.eq(offset), opened.eq(1)]
        with m.Elif(fires(bags) & last):
            m.d.sync += active.eq(0)
        return bags

    def _scan(self, m: Module, bags: Stream, ids: Stream, weights: Stream) -> None:
        job, token, bag = self.job, self.tokens.payload, bags.payload
        # Positions count from the start of the first id's group.
        skew = job.ids[2 : 2 + _LANE_BITS]
        at = Signal(COUNT_BITS + 1)
        address = Signal(OFFSET)
        stop = wire(m, "stop", bag.end + skew)
        group_end = wire(m, "group_end", (at[_LANE_BITS:] + 1) << _LANE_BITS)
        cut_short = wire(m, "cut_short", stop < group_end)
        beyond = Mux(cut_short, lanes_from(stop[:_LANE_BITS], GROUP), 0)
        live = wire(m, "live", lanes_from(at[:_LANE_BITS], GROUP) & ~beyond)

        words, shard = chunks(ids.payload, 32), exact_log2(self._shape.cores)
        bad = wire(m, "bad", live & Cat(word >= job.rows for word in words))
        mine = live & Cat(word[:shard] == self.index[:shard] for word in words)
        mine = wire(m, "mine", Mux(self.checking, 0, mine))
        lane: Value = wire(m, "lane", lowest_set(mine))
        others = (mine & (mine - 1)).any()
        following = Mux(others, Cat(lane, at[_LANE_BITS:]) + 1, Mux(cut_short, stop, group_end))
        following = wire(m, "following", following)
        scale = Mux(job.weighted, select(lane, chunks(weights.payload, 32)), ONE)
        m.d.comb += assign(token, id=select(lane, words), bag=address)
        m.d.comb += token.scale.eq(Mux(job.mean, bag.count, scale))

        moves = wire(m, "moves", self.tokens.ready | ~self.tokens.valid)
        m.d.sync += self.done.eq(fires(bags) & bag.last)
        with m.If(self.start):
            m.d.sync += [at.eq(skew), address.eq(job.values)]
        with m.Elif(bags.valid & (at == stop)):
            m.d.comb += [token.kind.eq(Kind.BAG_END), self.tokens.valid.eq(job.verb == Verb.LOOKUP)]
            m.d.comb += bags.ready.eq(moves)
            with m.If(moves):
                m.d.sync += address.eq(offset_sum(address, job.value_stride))
        with m.Elif(bags.valid & ids.valid & (weights.valid | ~job.weighted)):
            with m.If(bad.any()):
                report_trouble(m, self.trouble, Cause.BAD_ID, select(lowest_set(bad), words))
            with m.Else():
                m.d.comb += self.tokens.valid.eq(mine.any())
                with m.If(moves):
                    used_up = (following == group_end) | (following == job.count + skew)
                    m.d.comb += [ids.ready.eq(used_up), weights.ready.eq(used_up)]
                    m.d.sync += at.eq(following)
