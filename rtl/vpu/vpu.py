"""The vector unit: the engine of the vector queue."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Stall
from tpugen.arch.vector import Cross
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import all_of, assign, delayed, struct, wire
from tpugen.rtl.common.ports import ports_of, several
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import fires, fork, new_stream, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.engine import EnginePort, engine_port
from tpugen.rtl.gang import all_done
from tpugen.rtl.memory.lockstep import with_slack
from tpugen.rtl.memory.port import ReadPort, read_port, write_port
from tpugen.rtl.memory.word_memory import WordPort, word_port
from tpugen.rtl.vpu.cross_lane import exchange
from tpugen.rtl.vpu.pipe import Pipe, span_of
from tpugen.rtl.vpu.sequencer import Sequencer
from tpugen.rtl.vpu.steps import LOADS, VpuShape, vector_command


class Vpu(wiring.Component):
    """Runs each command's routine over its rows, a step of a bundle in each cycle.

    A step has a row for each of the ``pipes``. They go in step, each with two of the ``reads`` and
    a ``write`` port. A load that is the same for every row is made by the first pipe alone.
    With fewer lanes than ``size``, a step has a part of a row.

    Loads are asked for ahead of time. A step enters the lanes when its rows have come and its
    stores have room, and nothing stalls from there on. A command takes about 35 cycles more than
    its steps, which the next one's steps hide.

    Ports:
        engine: Routines to run. ``routine`` counts bundles into RMEM, and ``offsets`` count bytes
            into VMEM.
        rmem: Reads their bundles.
        reads: Reads VMEM, with a port for each of a pipe's two loads.
        write*: Writes VMEM, with a port for each pipe.
    """

    engine: EnginePort
    rmem: WordPort
    reads: Sequence[ReadPort]

    def __init__(self, shape: VpuShape) -> None:
        self._shape, self._size, self._pipes = shape, shape.size, shape.pipes
        super().__init__(
            {
                "engine": In(engine_port(vector_command(shape.bits))),
                "rmem": Out(word_port()),
                "reads": Out(read_port(shape.port_bytes)).array(len(LOADS) * shape.pipes),
                **several("write", Out(write_port(shape.port_bytes)), shape.pipes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = Sequencer(self._shape)
        engine = self.engine
        wiring.connect(m, sequencer.rmem, wiring.flipped(self.rmem))
        m.d.comb += [*pipe(engine.commands, sequencer.commands), engine.fault.eq(sequencer.fault)]
        pipes = [Pipe(self._shape) for _ in range(self._pipes)]
        for number, (each, write) in enumerate(zip(pipes, ports_of(self, "write"), strict=True)):
            m.submodules[f"pipe{number}"] = Shared("vpu_pipe", each)
            m.d.comb += each.number.eq(number)
            wiring.connect(m, each.write, wiring.flipped(write))

        pending = self._ask(m, sequencer.steps)
        enters = self._enter(m, pending, pipes)
        m.d.comb += engine.moving.eq(enters)
        with m.If(pending.valid & ~enters):
            m.d.comb += engine.stall.eq(Stall.MEMORY)
        if len(pipes) == 1:
            m.d.comb += engine.done.eq(pipes[0].done)
        else:
            ends = new_stream("ends", len(pipes))
            over = all_done(m, "pipe", [each.done for each in pipes], ends)
            m.d.comb += [*assign(ends, valid=1, payload=-1, ready=over), engine.done.eq(over)]
        return m

    def _ports(self, load: int) -> list[ReadPort]:
        """One load's, by pipe."""
        return list(self.reads)[load :: len(LOADS)]

    def _ask(self, m: Module, steps: Stream) -> Stream:
        """Asks for each step's rows, and queues it with a bit for each port that will answer.

        What a step waits for is decoded here, ahead, as so much follows from its entry.
        """
        step, requests, wanted = steps.payload, [], []
        for index, name in enumerate(LOADS):
            stride, moves = step.bundle[name].row_stride, step.bundle[name].packing.any()
            for number, request in enumerate(with_slack(m, f"{name}_asks", self._ports(index))):
                below = (stride * number).shift_left(exact_log2(self._size))
                offset = wire(
                    m,
                    f"{name}_offset{number}",
                    (step.offsets[index] + below)[: self._shape.bits.vmem],
                )
                m.d.comb += span_of(request.payload, step, name, offset)
                own = (step.last_pipe >= number) & stride.any() if number else 1
                requests.append(request)
                wanted.append(step.live & moves & own)
        asked = wire(m, "asked", Cat(wanted))
        layout = {"step": step.shape(), "asked": len(asked), "reads_cross": 1}
        depth = 16 if self._pipes == 1 else 32
        pending = add_fifo(m, "pending", data.StructLayout(layout), depth)
        fork(m, "ask", steps, [*requests, pending.tail], Cat(asked, 1))
        reads_cross = step.bundle.cross.matches(Cross.POP, Cross.LOOKUP)
        m.d.comb += assign(pending.tail.payload, step=step, asked=asked, reads_cross=reads_cross)
        return pending.head

    def _enter(self, m: Module, pending: Stream, pipes: list[Pipe]) -> Value:
        """Hands each step to the pipes, with its rows. Gives the cycles in which one enters."""
        step, asked = pending.payload.step, pending.payload.asked
        answers = [port.answer for load in range(len(LOADS)) for port in self._ports(load)]
        enters = Signal()
        # The cross-lane unit's RAMs need a cycle between a write and a read.
        writing = enters & step.bundle.cross.matches(Cross.PUSH, Cross.FILL)
        too_soon = delayed(m, "wrote", writing, reset=True) & pending.payload.reads_cross
        arrived = all_of(~asked[index] | answer.valid for index, answer in enumerate(answers))
        room = all_of(each.room for each in pipes)
        m.d.comb += enters.eq(pending.valid & arrived & room & ~too_soon)
        entering, final = self._take_turns(m, step, enters)
        m.d.comb += pending.ready.eq(enters & final)
        m.d.comb += [x.ready.eq(fires(pending) & asked[index]) for index, x in enumerate(answers)]

        for load in range(len(LOADS)):
            rows = [port.answer.payload.data for port in self._ports(load)]
            for number, each in enumerate(pipes):
                own = asked[load * len(pipes) + number]
                m.d.comb += each.loaded[load].eq(Mux(own, rows[number], rows[0]))
        m.d.comb += [assign(each, valid=enters, step=entering) for each in pipes]
        seen = exchange(m, [each.shown for each in pipes], entering)
        m.d.comb += [each.seen.eq(vector) for each, vector in zip(pipes, seen, strict=True)]
        return enters

    def _take_turns(self, m: Module, step: View, enters: Value) -> tuple[View, Value]:
        """Every pipe's table needs each row of a fill, so such a step enters once for each row.

        Only its final turn writes registers or stores. Gives the step, and whether it is that.
        """
        if self._pipes == 1:
            return step, Const(1)
        turn = Signal(range(self._pipes))
        fills = step.live & (step.bundle.cross == Cross.FILL)
        final = wire(m, "final_turn", ~fills | (turn == step.last_pipe))
        with m.If(enters):
            m.d.sync += turn.eq(Mux(final, 0, turn + 1))
        entering = struct(step.shape())
        m.d.comb += [entering.eq(step), entering.turn.eq(turn)]
        with m.If(~final):
            bundle = entering.bundle
            effects = (bundle.alu0.writes, bundle.alu1.writes, bundle.store.packing)
            m.d.comb += [field.eq(0) for field in (*effects, entering.place.last)]
        return entering, final
