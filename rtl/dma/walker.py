"""Walks a DMA command's loops, and cuts each run into steps."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.logic import all_of, assign, select, struct, wire
from tpugen.rtl.common.streams import fires, handshake, new_stream, pipe, registered, staged
from tpugen.rtl.common.types import Statements, Stream, View
from tpugen.rtl.control import CopyBits
from tpugen.rtl.dma.command import LOOPS, SIDES, dma_command, run_layout, step_layout


class Walker(wiring.Component):
    """Gives one step per cycle, with no gap between runs or commands. Latency four cycles.

    A run takes a step for each row that it touches on the longer side, and at most one more.
    Offsets wrap, but a step cannot wrap without first leaving every memory.

    Ports:
        commands: Copies to walk.
        steps: A cycle's work each: a row to read, a row to write, and how to shift the one into the
            other.
    """

    commands: Stream
    steps: Stream

    def __init__(self, *, row_bytes: int, bits: CopyBits) -> None:
        self._row_bytes, self._bits = row_bytes, bits
        super().__init__(
            {
                "commands": In(stream.Signature(dma_command(bits))),
                "steps": Out(stream.Signature(step_layout(row_bytes, bits))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        skid = not self._bits.is_narrow
        runs = staged(m, "run", self._runs(m), skid=skid)
        plans = registered(m, "plan", self._plan(m, runs))
        m.d.comb += pipe(staged(m, "step", self._steps(m, plans), skid=skid), self.steps)
        return m

    def _runs(self, m: Module) -> Stream:
        """An odometer. For each loop and side, it keeps where the current pass began."""
        runs, new = new_stream("odometer", run_layout(self._bits)), self.commands.payload
        command = struct(new.shape(), reset_less=True)
        # The number of each loop's next pass, from 1. Counting up takes no gate for each bit.
        passes = [Signal.like(new.length, name=f"pass{n}", reset_less=True) for n in range(LOOPS)]
        final = [Signal(name=f"final{loop}", reset_less=True) for loop in range(LOOPS)]
        starts = {
            side: [
                Signal(len(new[side].offset), name=f"{side}{loop}", reset_less=True)
                for loop in range(LOOPS)
            ]
            for side in SIDES
        }
        m.d.comb += assign(
            runs.payload.route,
            source=command.source.space,
            destination=command.destination.space,
            zero=command.zero,
        )
        m.d.comb += assign(
            runs.payload,
            source=starts["source"][0],
            destination=starts["destination"][0],
            last_byte=command.length - 1,
            last=all_of(final),
        )
        m.d.comb += self.commands.ready.eq(~runs.valid | runs.ready & runs.payload.last)

        def restart(loop: int, of: View) -> Statements:
            return [passes[loop].eq(2), final[loop].eq(of.counts[loop] == 1)]

        stepping = wire(m, "stepping", Mux(final[0], Mux(final[1], 2, 1), 0))
        following = {}
        for side, start in starts.items():
            strides = [command[side].strides[loop] for loop in range(LOOPS)]
            following[side] = select(stepping, start) + select(stepping, strides)
            following[side] = wire(m, f"next_{side}", following[side][: len(start[0])])

        with m.If(self.commands.ready):
            m.d.sync += [runs.valid.eq(self.commands.valid), command.eq(new)]
            for loop in range(LOOPS):
                m.d.sync += restart(loop, new)
                m.d.sync += [start[loop].eq(new[side].offset) for side, start in starts.items()]
        with m.Elif(runs.ready):
            for loop in range(LOOPS):
                with m.If(stepping >= loop):
                    m.d.sync += [start[loop].eq(following[side]) for side, start in starts.items()]
                with m.If(stepping == loop):
                    m.d.sync += passes[loop].eq(passes[loop] + 1)
                    m.d.sync += final[loop].eq(passes[loop] == command.counts[loop])
                with m.Elif(stepping > loop):
                    m.d.sync += restart(loop, command)
        return runs

    def _plan(self, m: Module, runs: Stream) -> Stream:
        """Finds where each side of a run ends, relative to the start of its first row."""
        bits, run = exact_log2(self._row_bytes), runs.payload
        ends = dict.fromkeys(("source_end", "destination_end"), self._bits.count + 1)
        layout = data.StructLayout({"run": run.shape(), **ends})
        plans = new_stream("planning", layout)
        m.d.comb += handshake(runs, plans)
        m.d.comb += assign(
            plans.payload,
            run=run,
            source_end=run.source[:bits] + run.last_byte,
            destination_end=run.destination[:bits] + run.last_byte,
        )
        return plans

    def _steps(self, m: Module, plans: Stream) -> Stream:
        bits, plan = exact_log2(self._row_bytes), plans.payload
        steps = new_stream("stepper", self.steps.payload.shape())
        step = steps.payload
        # Each side's `active` says that it has rows left. `following` numbers the next, from 0.
        following, last_rows = (
            {
                side: Signal(len(plan.source_end) - bits, name=f"{side}_{name}", reset_less=True)
                for side in SIDES
            }
            for name in ("following", "last_row")
        )
        active = {side: Signal(name=f"{side}_active") for side in SIDES}
        state = struct(step.shape(), reset_less=True)
        last_bytes = {side: Signal(bits, name=f"{side}_last", reset_less=True) for side in SIDES}
        priming = Signal(reset_less=True)

        m.d.comb += [
            steps.valid.eq(active["destination"]),
            step.eq(state),
            step.reads.eq(active["source"]),
            step.writes.eq(~priming),
        ]
        for side in SIDES:
            with m.If(~state[side].more):
                m.d.comb += step[side].last.eq(last_bytes[side])
            with m.Else():
                m.d.comb += step[side].last.eq(-1)
        ends = wire(m, "run_ends", ~priming & ~state.destination.more)
        m.d.comb += [
            step.last.eq(state.last & ends),
            plans.ready.eq(~steps.valid | steps.ready & ends),
        ]

        with m.If(fires(steps)):
            m.d.sync += priming.eq(0)
            for side, moves in (("source", step.reads), ("destination", step.writes)):
                with m.If(moves):
                    more = state[side].more & (following[side] != last_rows[side])
                    m.d.sync += active[side].eq(state[side].more)
                    m.d.sync += following[side].eq(following[side] + 1)
                    m.d.sync += assign(state[side], row=state[side].row + 1, first=0, more=more)

        run = plan.run
        source, destination = run.source[:bits], run.destination[:bits]
        one_row = ~plan.source_end[bits:].any()
        # If bytes move down, a destination row needs two source rows, so the first step only reads.
        # A source that fits one row is spared that step.
        down = wire(m, "down", (source > destination) & ~run.route.zero)
        rotation = (destination - source)[:bits]
        with m.If(fires(plans)):
            m.d.sync += priming.eq(down & ~one_row)
            m.d.sync += assign(
                state,
                route=run.route,
                rotation=rotation,
                boundary=Mux(down & one_row, 0, rotation),
                last=run.last,
            )
            m.d.sync += Cat(active.values()).eq(Cat(~run.route.zero, 1))
            for side in SIDES:
                end, offset = plan[f"{side}_end"], run[side]
                m.d.sync += [Cat(last_bytes[side], last_rows[side]).eq(end), following[side].eq(1)]
                m.d.sync += assign(
                    state[side], row=offset[bits:], first=offset[:bits], more=end[bits:].any()
                )
        return steps
