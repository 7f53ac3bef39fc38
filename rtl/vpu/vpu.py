"""The vector unit: the engine of the vector queue."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Value, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Stall
from tpugen.arch.vector import Cross
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import all_of, assign, delayed, up_down_counter, wire
from tpugen.rtl.common.streams import Stream, fires, fork, pipe
from tpugen.rtl.engine import MOST_IN_FLIGHT, engine_port
from tpugen.rtl.memory.port import read_port, span_layout, write_port
from tpugen.rtl.memory.word_memory import word_port
from tpugen.rtl.vpu import datapath, packing
from tpugen.rtl.vpu.sequencer import Sequencer
from tpugen.rtl.vpu.steps import LOADS, TRANSFERS, Step, VectorCommand

_STEPS_AHEAD = 16


class _Pending(data.Struct):
    """A step, and what it waits for. That is decoded ahead, as so much follows from ``go``."""

    step: Step
    moves: unsigned(len(TRANSFERS))
    reads_cross: unsigned(1)


class Vpu(wiring.Component):
    """Runs each command's routine over its rows, one sublane of a bundle per cycle.

    Loads are asked for ahead of time. A step enters the lanes when its rows have come and its store
    has room, and nothing stalls from there on. A command takes about 35 cycles more than its steps,
    which the next one's steps hide.
    """

    engine: Any
    rmem: Any
    reads: Sequence[Any]
    write: Any

    def __init__(self, *, size: int, floats: bool, vmem_bytes: int, rmem_bytes: int) -> None:
        self._size, self._row_bits = size, exact_log2(4 * size)
        self._sequencer = Sequencer(
            size=size, floats=floats, vmem_bytes=vmem_bytes, rmem_bytes=rmem_bytes
        )
        self._datapath = datapath.Datapath(size=size, floats=floats)
        super().__init__(
            {
                "engine": In(engine_port(data.Layout.cast(VectorCommand))),
                "rmem": Out(word_port()),
                "reads": Out(read_port(4 * size)).array(len(LOADS)),
                "write": Out(write_port(4 * size)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = self._sequencer
        m.submodules.datapath = self._datapath
        engine, steps = self.engine, sequencer.steps
        wiring.connect(m, sequencer.rmem, wiring.flipped(self.rmem))
        m.d.comb += [*pipe(engine.commands, sequencer.commands), engine.fault.eq(sequencer.fault)]

        pending = add_fifo(m, "pending", _Pending, _STEPS_AHEAD)
        requests = [port.request for port in self.reads]
        wanted = [_moves(steps.payload, name) for name in LOADS]
        fork(m, "ask", steps, [*requests, pending.tail], Cat(*wanted, 1))
        m.d.comb += assign(
            pending.tail.payload,
            step=steps.payload,
            moves=Cat(_moves(steps.payload, name) for name in TRANSFERS),
            reads_cross=steps.payload.bundle.cross.matches(Cross.POP, Cross.LOOKUP),
        )
        for name, request in zip(LOADS, requests, strict=True):
            m.d.comb += self._span(request.payload, steps.payload, name)

        go = wire(m, "go", fires(pending.head))
        self._load(m, pending.head, room=self._store(m, pending.head.payload, go))
        m.d.comb += engine.moving.eq(go)
        with m.If(pending.head.valid & ~go):
            m.d.comb += engine.stall.eq(Stall.MEMORY)
        return m

    def _span(self, span: Any, step: Any, name: str) -> list[Any]:
        offset = step.offsets[TRANSFERS.index(name)]
        first = offset[: self._row_bits]
        last = first | packing.last_byte(step.bundle[name], step.place.last_lane)
        return assign(span, row=offset[self._row_bits :], first=first, last=last)

    def _load(self, m: Module, steps: Stream, *, room: Value) -> None:
        step, go, answers = steps.payload.step, fires(steps), [port.answer for port in self.reads]
        moves = list(steps.payload.moves[: len(LOADS)])
        # The cross-lane unit's RAMs need a cycle between a write and a read.
        wrote = delayed(
            m, "wrote", go & step.bundle.cross.matches(Cross.PUSH, Cross.FILL), reset=True
        )
        too_soon = wrote & steps.payload.reads_cross
        arrived = all_of(
            ~wanted | answer.valid for wanted, answer in zip(moves, answers, strict=True)
        )
        m.d.comb += steps.ready.eq(arrived & room & ~too_soon)
        m.d.comb += assign(self._datapath, valid=go, step=step)
        for index, (name, answer) in enumerate(zip(LOADS, answers, strict=True)):
            m.d.comb += answer.ready.eq(go & moves[index])
            vector = packing.unpack(
                m,
                name,
                answer.payload.data,
                step.offsets[index],
                step.bundle[name],
                step.place.last_lane,
            )
            m.d.comb += self._datapath.loaded[index].eq(
                delayed(m, name, Mux(moves[index], vector, 0))
            )

    def _store(self, m: Module, pending: Any, go: Value) -> Value:
        """Queues the stores, and each command's end behind them. Returns whether there is room."""
        note = data.StructLayout({"span": span_layout(4 * self._size), "stores": 1, "last": 1})
        notes, rows = (
            add_fifo(m, "notes", note, _STEPS_AHEAD),
            add_fifo(m, "rows", 32 * self._size, _STEPS_AHEAD),
        )
        step, stores = pending.step, pending.moves[TRANSFERS.index("store")]
        m.d.comb += self._span(notes.tail.payload.span, step, "store")
        m.d.comb += assign(notes.tail.payload, stores=stores, last=step.place.last)
        m.d.comb += notes.tail.valid.eq(go & (stores | step.place.last))
        # Every note has a row, wanted or not, so a note with no row yet is still in the lanes.
        transfer = delayed(m, "transfer", step.bundle.store, datapath.LATENCY)
        m.d.comb += assign(
            rows.tail,
            valid=delayed(m, "noted", notes.tail.valid, datapath.LATENCY, reset=True),
            payload=packing.pack(self._datapath.stored, transfer),
        )

        # If a command's last step stores, that write reports the end. If not, the end waits here.
        request, head = self.write.request, notes.head.payload
        ends = add_fifo(m, "ends", 1, _STEPS_AHEAD)
        landing = up_down_counter(
            m, "landing", MOST_IN_FLIGHT, up=fires(request), down=self.write.done
        )
        quiet_end = wire(m, "quiet_end", rows.head.valid & ~head.stores & (landing == 0))
        m.d.comb += [
            request.valid.eq(rows.head.valid & head.stores & ends.tail.ready),
            *assign(request.payload, span=head.span, data=rows.head.payload, notify=1),
            *assign(ends.tail, valid=fires(request), payload=head.last),
            ends.head.ready.eq(self.write.done),
            rows.head.ready.eq(fires(request) | quiet_end),
            notes.head.ready.eq(fires(rows.head)),
        ]
        m.d.sync += self.engine.done.eq(quiet_end | self.write.done & ends.head.payload)
        return notes.tail.ready


def _moves(step: Any, name: str) -> Value:
    return step.live & step.bundle[name].packing.any()
