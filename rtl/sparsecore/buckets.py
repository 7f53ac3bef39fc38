"""Plans a tile's part of an update."""

from amaranth import Module, Mux, Signal, Value, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.logic import assign, struct, view, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.sparsecore.layouts import Formula, Job, Kind, PlannedStep, Token


class _Entry(data.Struct):
    floor: unsigned(31)  # the bucket's ids below this have been updated
    id: unsigned(31)
    taken: unsigned(1)


class Buckets(wiring.Component):
    """Finds duplicate ids, so that each row is updated once, with the sum of all its gradients.

    Ids hash to buckets. In one pass over the ids, a bucket sums the gradients of the lowest id that
    it has yet to update: a lower one that comes later takes the bucket over, and starts afresh. The
    sweep after the pass applies the sums. As it begins, ``swept`` pulses, and ``again`` says
    whether any id was put off. An id takes two cycles, and so does each bucket in a sweep.

    Ports:
        job: The update that is running.
        tokens: This tile's ids, and the marks between passes.
        plans: The steps that they call for.
        took: Pulses for each id of the first pass.
        swept: Pulses as a sweep begins.
        again: With ``swept``, whether an id was put off to another pass.
    """

    job: In(Job)
    tokens: In(stream.Signature(Token))
    plans: Out(stream.Signature(PlannedStep))
    took: Out(1)
    swept: Out(1)
    again: Out(1)

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, token = self._shape, self.tokens.payload
        m.submodules.entries = ram = Ram(width=_Entry.as_shape().size, depth=shape.buckets)
        cursor = Signal(range(shape.buckets))
        bucket = wire(m, "bucket", Mux(token.kind == Kind.ID, shape.bucket(token.id), cursor))
        read = Signal()  # the bucket's entry is at hand
        first_pass = Signal()
        done = Signal()
        entry = struct(_Entry)
        old = view(_Entry, ram.read_data)
        m.d.comb += [
            *assign(ram, read_enable=self.tokens.valid & ~read, read_address=bucket),
            *assign(ram, write_enable=done, write_address=bucket, write_data=entry),
            entry.eq(old),
            *assign(self.plans.payload, id=old.id, bag=token.bag),
            self.plans.payload.step.bucket.eq(bucket),
            self.took.eq(done & first_pass & (token.kind == Kind.ID)),
            self.swept.eq(ram.read_enable & (token.kind == Kind.SWEEP) & (cursor == 0)),
        ]
        m.d.sync += read.eq(self.tokens.valid & ~done)
        with m.If(self.swept):
            m.d.sync += [self.again.eq(0), first_pass.eq(0)]

        walks = Value.cast(token.kind).matches(Kind.CLEAR, Kind.SWEEP)
        m.d.comb += self.tokens.ready.eq(done & (~walks | cursor.all()))
        with m.If(done & walks):
            m.d.sync += cursor.eq(cursor + 1)
        with m.If(read), m.Switch(token.kind):
            with m.Case(Kind.CLEAR):
                m.d.comb += [entry.eq(0), done.eq(1)]
                m.d.sync += first_pass.eq(1)
            with m.Case(Kind.ID):
                self._sum(m, old, entry, done)
            with m.Case(Kind.SWEEP):
                self._apply(m, old, entry, done)
            with m.Default():
                m.d.comb += assign(self.plans.payload.step, formula=Formula.ZERO, end=1)
                m.d.comb += [self.plans.valid.eq(1), done.eq(self.plans.ready)]
        return m

    def _sum(self, m: Module, old: _Entry, entry: _Entry, done: Signal) -> None:
        token, step = self.tokens.payload, self.plans.payload.step
        due = wire(m, "due", token.id >= old.floor)
        same = wire(m, "same", old.taken & (token.id == old.id))
        m.d.comb += done.eq(1)
        with m.If(due & old.taken & ~same):
            m.d.sync += self.again.eq(1)
        with m.If(due & (~old.taken | (token.id <= old.id))):
            formula = Mux(same, Formula.ACCUMULATE, Formula.START)
            m.d.comb += assign(step, formula=formula, scale=token.scale, fetches=1)
            m.d.comb += assign(entry, id=token.id, taken=1)
            m.d.comb += [self.plans.valid.eq(1), done.eq(self.plans.ready)]

    def _apply(self, m: Module, old: _Entry, entry: _Entry, done: Signal) -> None:
        """Adagrad takes three steps, and the others only the last."""
        step = self.plans.payload.step
        phase = Signal(2)
        formula = Mux(self.job.adagrad, Formula.SQUARE.value + phase, Formula.APPLY)
        m.d.comb += done.eq(1)
        with m.If(old.taken):
            in_hbm, last = formula != Formula.SCALE, formula == Formula.APPLY
            m.d.comb += assign(step, formula=formula, scale=self.job.rate)
            m.d.comb += assign(step, fetches=in_hbm, emits=in_hbm)
            m.d.comb += assign(entry, floor=old.id + 1, taken=0)
            m.d.comb += [self.plans.valid.eq(1), done.eq(self.plans.ready & last)]
            with m.If(self.plans.ready):
                m.d.sync += phase.eq(Mux(last, 0, phase + 1))
