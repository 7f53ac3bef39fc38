"""The vector registers and the lanes."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.vector import ALUS, REGISTERS_PER_ALU, STEPS, Cross, Source
from tpugen.rtl.common.grid import replicate
from tpugen.rtl.common.logic import assign, chunks, delayed, lanes_through, select, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.vpu.cross_lane import CrossLane
from tpugen.rtl.vpu.lane import LANE_WIRING, Lane
from tpugen.rtl.vpu.steps import LOADS, Step

# A result is written in the last cycle before the next bundle reads that row.
LATENCY = STEPS - 1


class Datapath(wiring.Component):
    """Takes a ``step`` in any cycle, and gives what it stores in ``stored``, ``LATENCY`` later.

    ``loaded`` is due a cycle after its step. Steps come in whole bundles, so a bundle sees the
    results of the one before with no bypass and no interlock. Each ALU has its own registers, in a
    RAM for each operand that reads them. It works on row ``number`` of each step.
    """

    number: Signal
    shown: Signal
    seen: Signal
    valid: Signal
    step: Any
    loaded: Any
    stored: Signal

    def __init__(self, *, size: int, floats: bool, pipes: int) -> None:
        self._size, self._floats, self._pipes = size, floats, pipes
        super().__init__(
            {
                "number": In(range(max(pipes, 2))),
                "valid": In(1),
                "step": In(Step),
                "loaded": In(32 * size).array(len(LOADS)),
                "stored": Out(32 * size),
                "shown": Out(32 * size),
                "seen": In(32 * size),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        size, steps, valids = self._size, [self.step], [self.valid]
        for stage in range(LATENCY):
            steps.append(delayed(m, f"step{stage}", steps[-1]))
            valids.append(delayed(m, f"valid{stage}", valids[-1], reset=True))

        m.submodules.lanes = lanes = replicate(
            "vpu_lane", Lane(floats=self._floats), LANE_WIRING, rows=1, columns=size
        )
        words = chunks(lanes.results.as_value(), 32)
        results = [wire(m, f"result{alu}", Cat(words[alu::ALUS])) for alu in range(ALUS)]
        writes = [self._write(m, alu, steps[-1], valids[-1], results[alu]) for alu in range(ALUS)]

        def sources(step: Any) -> dict[str, Value]:
            first, second = step.bundle.alu0, step.bundle.alu1
            return {
                "a0": first.a,
                "b0": first.b,
                "a1": second.a,
                "b1": second.b,
                "c": step.bundle.c,
            }

        operands = {}
        for name, source in sources(steps[0]).items():
            registers = self._read(m, name, Cat(self._slot(steps[0]), source[:4]), writes)
            operands[name] = wire(
                m, name, self._operand(sources(steps[1])[name], steps[1], registers)
            )

        m.submodules.cross_lane = cross = CrossLane(size=size, pipes=self._pipes)
        bundle = steps[1].bundle
        m.d.comb += assign(
            cross, mode=Mux(valids[1], bundle.cross, 0), amount=bundle.amount, vector=operands["b0"]
        )
        rows = Mux(bundle.cross == Cross.FILL, -1, lanes_through(steps[1].last_pipe, self._pipes))
        m.d.comb += assign(
            cross,
            kept=Mux(valids[1] & steps[1].live, rows, 0),
            row=steps[1].place.row | steps[1].turn,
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

    def _slot(self, step: Any) -> Value:
        """Where in each register the step's row is."""
        return step.place.row[exact_log2(self._pipes) :][: exact_log2(STEPS)]

    def _write(
        self, m: Module, alu: int, step: Any, valid: Value, result: Value
    ) -> dict[str, Value]:
        slot = step.bundle[f"alu{alu}"]
        lanes = Mux(slot.masked, lanes_through(step.place.last_lane, self._size), -1)[: self._size]
        return {
            "write_enable": wire(m, f"write{alu}", Mux(valid & slot.writes, lanes, 0)),
            "write_address": Cat(self._slot(step), slot.register),
            "write_data": result,
        }

    def _read(
        self, m: Module, name: str, address: Value, writes: Sequence[dict[str, Value]]
    ) -> list[Value]:
        rams = [
            Ram(width=32 * self._size, lanes=self._size, depth=REGISTERS_PER_ALU * STEPS)
            for _ in writes
        ]
        for alu, (ram, write) in enumerate(zip(rams, writes, strict=True)):
            m.submodules[f"registers{alu}_{name}"] = ram
            m.d.comb += assign(ram, read_enable=self.valid, read_address=address, **write)
        return [ram.read_data for ram in rams]

    def _operand(self, source: Value, step: Any, registers: Sequence[Value]) -> Value:
        size, bundle = self._size, step.bundle
        uniform = {
            Source.ROW: step.place.row | self.number,
            Source.IMMEDIATE0: bundle.immediate0,
            Source.IMMEDIATE1: bundle.immediate1,
            Source.SCALAR0: step.scalars[0],
            Source.SCALAR1: step.scalars[1],
            Source.COLUMN: step.place.pass_number.shift_left(exact_log2(size)),
        }
        word: Value = Const(0, 32)
        for code, value in uniform.items():
            word = Mux(source == code, value, word)
        numbers = Mux(source == Source.COLUMN, Cat(Const(lane, 32) for lane in range(size)), 0)
        value = word.replicate(size) | numbers
        for index, code in enumerate((Source.LOAD0, Source.LOAD1)):
            value = Mux(source == code, self.loaded[index], value)
        return Mux(source[5], value, select(source[4], registers))
