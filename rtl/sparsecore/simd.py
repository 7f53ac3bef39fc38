"""A tile's SIMD unit, and the SPMEM that it works in."""

from collections.abc import Sequence
from functools import partial

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.sparse import ROW_VECTORS, WINDOW, SparseShape
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.grid import Grid, add_grid
from tpugen.rtl.common.logic import any_of, assign, chunks, delayed, up_down_counter, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import fires, pipe
from tpugen.rtl.common.types import Stream
from tpugen.rtl.sparsecore.lanes import ADDING, LANE_WIRING, ROOTED, SUMMED, Lane
from tpugen.rtl.sparsecore.layouts import OFFSET, Formula, Job, Step, last_vector

_VECTOR_BITS = exact_log2(ROW_VECTORS)
_RESULTS = 128  # how far a tile can run ahead of the others in a lookup


def result_layout(shape: SparseShape) -> data.StructLayout:
    """Vector ``index`` of the row for ``address``. Only bf16 fills the second half of ``data``."""
    return data.StructLayout(
        {"data": 64 * shape.lanes, "address": OFFSET, "index": _VECTOR_BITS, "end": 1}
    )


class Simd(wiring.Component):
    """Runs ``steps`` in order, a vector per cycle: ``lanes`` of fp32, or twice as many of bf16.

    Sums are fp32 either way. A step waits for the sums that it depends on, so rows of fewer than
    four vectors still take four cycles each. ``results`` has what the steps emit.

    Ports:
        job: The command that is running.
        steps: Formulas to work out, each over one row.
        fetched: The vectors of those rows that come from HBM.
        results: The vectors that the steps emit.
        busy: It takes a vector in this cycle.
    """

    job: Job
    steps: Stream
    fetched: Stream
    results: Stream
    busy: Signal

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "steps": In(stream.Signature(Step)),
                "fetched": In(stream.Signature(32 * shape.lanes)),
                "results": Out(stream.Signature(result_layout(shape))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, step = self._shape, self.steps.payload
        index = Signal(_VECTOR_BITS)
        slot = Cat(index, step.bucket[: exact_log2(shape.buckets)])
        # What each stage holds. Stage 0 is the vector that is due to issue.
        issue = Signal()
        live, slots, steps = [issue], [wire(m, "slot", slot)], [step]
        for stage in range(1, ROOTED + 1):
            live.append(delayed(m, f"live{stage}", live[-1], reset=True))
            slots.append(delayed(m, f"slot{stage}", slots[-1]))
            steps.append(delayed(m, f"step{stage}", steps[-1]))

        results = add_fifo(m, "results", result_layout(shape), _RESULTS)
        leaves = [s.emits | s.end for s in steps]
        promised = up_down_counter(
            m, "promised", _RESULTS, up=issue & leaves[0], down=fires(results.head)
        )
        possible = (self.fetched.valid | ~step.fetches) & ~promised[-1]
        last = wire(m, "last", (index == last_vector(shape, self.job)) | step.end)
        m.d.comb += [
            issue.eq(self.steps.valid & possible & ~_depends(live, slots, steps)),
            self.steps.ready.eq(issue & last),
            self.fetched.ready.eq(issue & step.fetches),
            self.busy.eq(issue & ~step.end),
        ]
        with m.If(issue):
            m.d.sync += index.eq(Mux(last, 0, index + 1))

        sums = self._compute(m, live, slots, steps)
        done = steps[SUMMED]
        m.d.comb += [
            results.tail.valid.eq(live[SUMMED] & leaves[SUMMED]),
            *assign(results.tail.payload, data=sums, address=done.address, end=done.end),
            results.tail.payload.index.eq(slots[SUMMED]),
            *pipe(results.head, self.results),
        ]
        return m

    def _compute(
        self, m: Module, live: Sequence[Value], slots: Sequence[Value], steps: Sequence[Step]
    ) -> Value:
        """The lanes, and both parts of SPMEM. Returns the sums of stage ``SUMMED``."""
        shape, width = self._shape, 32 * self._shape.lanes
        m.submodules.rows = rows = Ram(width=width, depth=WINDOW * ROW_VECTORS + shape.pin_vectors)
        where = wire(m, "where", steps[0].spmem + slots[0][:_VECTOR_BITS])
        m.d.comb += assign(rows, read_enable=live[0] & ~steps[0].fetches, read_address=where)
        x = Mux(steps[1].fetches, delayed(m, "fetched", self.fetched.payload), rows.read_data)
        x = wire(m, "x", x)
        widened = [Cat(Const(0, 16), half) for half in chunks(x, 16)]
        words = chunks(x, 32) + [Const(0, 32)] * shape.lanes
        elements = [Mux(self.job.bf16, *pair) for pair in zip(widened, words, strict=True)]

        writes = wire(m, "writes", live[SUMMED] & (steps[SUMMED].formula != Formula.SQUARE))
        forward = Cat(
            writes
            & (slots[n] == slots[SUMMED])
            & (n == 0 or steps[n].formula == Formula.ACCUMULATE)
            for n in range(ADDING + 1)
        )
        # The upper lanes serve only lookups in bf16, which need one row of sums and no roots.
        halves = []
        for name, depth, roots in (("low", shape.buckets, True), ("high", 1, False)):
            lane = partial(Lane, roots=roots)
            lanes = Grid(f"sparse_{name}_lane", lane, LANE_WIRING, rows=1, columns=shape.lanes)
            add_grid(m, f"{name}_lanes", lanes)
            m.submodules[f"{name}_sums"] = ram = Ram(width=width, depth=depth * ROW_VECTORS)
            mine, elements = elements[: shape.lanes], elements[shape.lanes :]
            m.d.comb += [
                lanes.enable.eq(any_of(live) & (roots or self.job.bf16)),
                *assign(lanes.control, formula=steps[1].formula, scale=steps[1].scale),
                lanes.control.forward.eq(forward),
                lanes.operands.eq(Cat(map(Cat, mine, chunks(ram.read_data, 32)))),
                *assign(ram, read_enable=live[0], read_address=slots[0]),
                *assign(ram, write_enable=writes, write_address=slots[SUMMED]),
                ram.write_data.eq(Cat(result.sum for result in lanes.results)),
            ]
            halves.append((ram.write_data, Cat(result.root for result in lanes.results)))

        with m.If(live[ROOTED] & (steps[ROOTED].formula == Formula.SQUARE)):
            at = slots[ROOTED][:_VECTOR_BITS]
            m.d.comb += assign(rows, write_enable=1, write_address=at, write_data=halves[0][1])
        with m.Else():
            m.d.comb += assign(rows, write_address=where, write_data=self.fetched.payload)
            m.d.comb += rows.write_enable.eq(live[0] & steps[0].keeps)
        return Cat(sums for sums, _ in halves)


def _depends(live: Sequence[Value], slots: Sequence[Value], steps: Sequence[Step]) -> Value:
    """Whether the vector in stage 0 would need a result sooner than it comes."""
    formula = Value.cast(steps[0].formula)

    def pending(stages: int) -> Value:
        return any_of(live[n] & (slots[n] == slots[0]) for n in range(1, stages + 1))

    return (
        (formula == Formula.ACCUMULATE) & pending(SUMMED - ADDING - 1)
        | formula.matches(Formula.SQUARE, Formula.APPLY) & pending(SUMMED - 1)
        | (formula == Formula.SCALE) & pending(ROOTED)
    )
