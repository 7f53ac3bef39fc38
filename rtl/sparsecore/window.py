"""Plans a tile's part of a lookup or a pin."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.sparse import ROW_VECTORS, WINDOW, SparseShape
from tpugen.rtl.common.arbiter import lowest_set
from tpugen.rtl.common.logic import assign, wire
from tpugen.rtl.common.streams import fires, registered
from tpugen.rtl.sparsecore.layouts import (
    Formula,
    Job,
    Kind,
    PlannedStep,
    Step,
    Token,
    Verb,
    last_vector,
)


class Window(wiring.Component):
    """Gives a plan for each id, and one for each bag in which this tile has none.

    It remembers the last 32 rows that it fetched, and reads those, and pinned ones, from SPMEM.
    Steps run in order, so a row may be used or replaced before its data has come. An id waits for
    the next token, which tells whether its step is the one that emits the bag's sum.

    Ports:
        job: The lookup or pin that is running.
        tokens: This tile's ids, and the ends of bags.
        plans: The steps that they call for.
        took: Pulses for each id of a lookup.
    """

    job: In(Job)
    tokens: In(stream.Signature(Token))
    plans: Out(stream.Signature(PlannedStep))
    took: Out(1)

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        self._ids = [Signal(31, name=f"id{slot}", reset_less=True) for slot in range(WINDOW)]
        self._known = Signal(WINDOW, name="known")
        self._oldest = Signal(range(WINDOW), name="oldest")
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held, plan = registered(m, "held", self.tokens), self.plans.payload
        token, step, pins = held.payload, plan.step, self.job.verb == Verb.PIN
        opened = Signal()  # of the current bag
        emitted = Signal()  # of the current bag
        is_id, bag_ends = token.kind == Kind.ID, token.kind == Kind.BAG_END
        skipped = wire(m, "skipped", held.valid & bag_ends & emitted)
        m.d.comb += [
            self.plans.valid.eq(held.valid & ~skipped & (self.tokens.valid | ~is_id)),
            held.ready.eq(fires(self.plans) | skipped),
            self.took.eq(fires(held) & is_id & ~pins),
            *assign(plan, id=token.id, bag=token.bag),
            *assign(step, formula=Formula.ZERO, emits=bag_ends, end=token.kind == Kind.END),
        ]
        with m.If(is_id):
            m.d.comb += assign(
                step,
                formula=Mux(opened, Formula.ACCUMULATE, Formula.START),
                scale=token.scale,
                emits=self.tokens.payload.kind == Kind.BAG_END,
            )
            self._find(m, token.id, step, pins)
        with m.If(fires(held)):
            m.d.sync += [opened.eq(is_id), emitted.eq(is_id & step.emits)]
        self._remember(m, token.id, step, pins)
        return m

    def _find(self, m: Module, id: Value, step: Step, pins: Value) -> None:
        job, shape = self.job, self._shape
        matches = wire(m, "matches", self._known & Cat(other == id for other in self._ids))
        with m.If(id < job.pinned):
            place = id[exact_log2(shape.shards) :][: len(step.spmem)] * (
                last_vector(shape, job) + 1
            )
            m.d.comb += assign(step, fetches=pins, keeps=pins)
            m.d.comb += step.spmem.eq(WINDOW * ROW_VECTORS + job.pinned_at + place)
        with m.Elif(matches.any()):
            m.d.comb += step.spmem.eq(lowest_set(matches) << exact_log2(ROW_VECTORS))
        with m.Else():
            m.d.comb += assign(step, fetches=1, keeps=1, spmem=self._oldest * ROW_VECTORS)

    def _remember(self, m: Module, id: Value, step: Step, pins: Value) -> None:
        with m.If(fires(self.plans) & step.end):
            m.d.sync += self._known.eq(0)
        with m.Elif(fires(self.plans) & step.fetches & ~pins):
            m.d.sync += self._oldest.eq(self._oldest + 1)
            for slot, register in enumerate(self._ids):
                with m.If(self._oldest == slot):
                    m.d.sync += [register.eq(id), self._known[slot].eq(1)]
