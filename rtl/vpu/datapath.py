"""The vector registers and the lanes."""

from collections.abc import Sequence
from functools import partial

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.vector import ALUS, REGISTERS_PER_ALU, STEPS, Cross, Source
from tpugen.rtl.common.grid import Grid, add_grid
from tpugen.rtl.common.logic import assign, chunks, delayed, lanes_through, select, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.types import View
from tpugen.rtl.vpu.cross_lane import CrossLane
from tpugen.rtl.vpu.lane import LANE_WIRING, Lane
from tpugen.rtl.vpu.steps import LOADS, VpuShape

# A result is written in the last cycle before the next bundle reads that row.
LATENCY = STEPS - 1


class Datapath(wiring.Component):
    """The registers, the cross-lane unit and the lanes of one pipe. It takes a step in any cycle.

    Steps come in whole bundles, so a bundle sees the results of the one before with no bypass and
    no interlock. Each ALU has its own registers, in a RAM for each operand that reads them. It
    works on row ``number`` of each step.

    Ports:
        number: Which pipe this is.
        valid: Takes ``step``.
        step: One cycle of a bundle.
        loaded: The vector of each of its loads, a cycle later.
        stored: The vector of its store, seven cycles later.
        shown: What this pipe's cross-lane unit offers to the others.
        seen: What it keeps of their offers.
    """

    number: Signal
    shown: Signal
    seen: Signal
    valid: Signal
    step: View
    loaded: Sequence[Signal]
    stored: Signal

    def __init__(self, shape: VpuShape) -> None:
        self._shape, self._lanes, self._pipes = shape, shape.lanes, shape.pipes
        super().__init__(
            {
                "number": In(range(max(shape.pipes, 2))),
                "valid": In(1),
                "step": In(shape.step),
                "loaded": In(32 * shape.lanes).array(len(LOADS)),
                "stored": Out(32 * shape.lanes),
                "shown": Out(32 * shape.lanes),
                "seen": In(32 * shape.lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps, valids = [self.step], [self.valid]
        for stage in range(LATENCY):
            steps.append(delayed(m, f"step{stage}", steps[-1]))
            valids.append(delayed(m, f"valid{stage}", valids[-1], reset=True))

        lane = partial(Lane, self._shape.ops)
        lanes = Grid("vpu_lane", lane, LANE_WIRING, rows=1, columns=self._lanes)
        add_grid(m, "lanes", lanes)
        words = chunks(lanes.results.as_value(), 32)
        results = [wire(m, f"result{alu}", Cat(words[alu::ALUS])) for alu in range(ALUS)]
        writes = [self._write(m, alu, steps[-1], valids[-1], results[alu]) for alu in range(ALUS)]

        first, second = self.step.bundle.alu0, self.step.bundle.alu1
        sources = {"a0": first.a, "b0": first.b, "a1": second.a, "b1": second.b}
        operands = {}
        for name, source in (sources | {"c": self.step.bundle.c}).items():
            registers = self._read(m, name, Cat(self._slot(self.step), source[:4]), writes)
            operands[name] = self._operand(m, name, source, registers)

        m.submodules.cross_lane = cross = CrossLane(self._shape)
        bundle = steps[1].bundle
        m.d.comb += assign(
            cross, mode=Mux(valids[1], bundle.cross, 0), amount=bundle.amount, vector=operands["b0"]
        )
        rows = Mux(bundle.cross == Cross.FILL, -1, lanes_through(steps[1].last_pipe, self._pipes))
        m.d.comb += assign(
            cross,
            kept=Mux(valids[1] & steps[1].live, rows, 0),
            row=steps[1].place.row | steps[1].turn,
            part=steps[1].part,
            gathers=steps[1].gathers & valids[1],
            seen=self.seen,
        )
        m.d.comb += self.shown.eq(cross.shown)
        late = [delayed(m, "a0", operands["a0"], 2), cross.result]
        late += [delayed(m, name, operands[name]) for name in ("a1", "b1", "c")]
        m.d.comb += assign(
            lanes,
            enable=delayed(m, "enable", Cat(valids[1:-1]).any(), reset=True),
            ops=Cat(steps[2].bundle.alu0.op, steps[2].bundle.alu1.op),
            operands=Cat(Cat(lane) for lane in zip(*(chunks(x, 32) for x in late), strict=True)),
        )
        m.d.comb += self.stored.eq(select(steps[-1].bundle.stored_alu, results))
        return m

    def _slot(self, step: View) -> Value:
        """Where in each register the step's row is."""
        return Cat(step.part, step.place.row[exact_log2(self._pipes) :][: exact_log2(STEPS)])

    def _write(
        self, m: Module, alu: int, step: View, valid: Value, result: Value
    ) -> dict[str, Value]:
        slot = step.bundle[f"alu{alu}"]
        live = lanes_through(step.place.last_lane, self._lanes)
        lanes = Mux(slot.masked, live, -1)[: self._lanes]
        return {
            "write_enable": wire(m, f"write{alu}", Mux(valid & slot.writes, lanes, 0)),
            "write_address": Cat(self._slot(step), slot.register),
            "write_data": result,
        }

    def _read(
        self, m: Module, name: str, address: Value, writes: Sequence[dict[str, Value]]
    ) -> list[Value]:
        depth = REGISTERS_PER_ALU * STEPS << self._shape.part_bits
        rams = [Ram(width=32 * self._lanes, lanes=self._lanes, depth=depth) for _ in writes]
        for alu, (ram, write) in enumerate(zip(rams, writes, strict=True)):
            m.submodules[f"registers{alu}_{name}"] = ram
            m.d.comb += assign(ram, read_enable=self.valid, read_address=address, **write)
        return [ram.read_data for ram in rams]

    def _operand(self, m: Module, name: str, source: Value, registers: Sequence[Value]) -> Value:
        """A cycle after ``source``, as ``registers`` are. What lanes have in common comes first."""
        step, bits = self.step, exact_log2(self._lanes)
        words = {
            Source.SCALAR1: step.scalars[1],
            Source.IMMEDIATE0: step.bundle.immediate0,
            Source.IMMEDIATE1: step.bundle.immediate1,
            Source.SCALAR0: step.scalars[0],
        }
        assert [code % 4 for code in words] == [0, 1, 2, 3]
        column = Cat(step.part, step.place.pass_number).shift_left(bits)
        index = Mux(source == Source.ROW, step.place.row | self.number, column)
        word = delayed(
            m, f"{name}_word", Mux(source.matches(*words), select(source, [*words.values()]), 0)
        )
        index = delayed(
            m, f"{name}_index", Mux(source.matches(Source.ROW, Source.COLUMN), index, 0)
        )
        counts = delayed(m, f"{name}_counts", source == Source.COLUMN)
        common = Cat(word | index | Mux(counts, lane, 0) for lane in range(self._lanes))

        choice = delayed(m, f"{name}_choice", Cat(Mux(source[5], source[1], source[4]), source[5]))
        varies = delayed(
            m, f"{name}_varies", ~source[5] | source.matches(Source.LOAD0, Source.LOAD1)
        )
        return wire(m, name, Mux(varies, select(choice, [*registers, *self.loaded]), common))
