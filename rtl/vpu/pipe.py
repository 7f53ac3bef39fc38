"""One pipe of the vector unit: all that a row goes through, from VMEM's answers to its write."""

from collections.abc import Sequence

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.fifo import Fifo, add_fifo
from tpugen.rtl.common.logic import assign, chunks, delayed, select, up_down_counter, wire
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Statements, View
from tpugen.rtl.engine import MOST_IN_FLIGHT
from tpugen.rtl.memory.port import WritePort, span_layout, write_port
from tpugen.rtl.vpu import datapath, packing
from tpugen.rtl.vpu.steps import LOADS, TRANSFERS, VpuShape

_STORES_AHEAD = 16


def span_of(span: View, step: View, name: str, offset: Value) -> Statements:
    """Statements that make ``span`` the bytes of the step's transfer ``name``, from ``offset``."""
    first = offset[: len(span.first)]
    last = first | packing.last_byte(step.bundle[name], step.place.last_lane)
    return assign(span, row=offset[len(span.first) :], first=first, last=last)


class Pipe(wiring.Component):
    """Takes a ``step`` in any cycle in which it has ``room``, with the rows that it has ``loaded``.

    It works on one row of each step: the row of its own number.

    Ports:
        number: Which pipe this is.
        valid: Takes ``step``.
        step: One cycle of a bundle.
        loaded: The row of VMEM that each of its loads has read.
        room: It can take a step in this cycle.
        shown: What this pipe's cross-lane unit offers to the others.
        seen: What it keeps of their offers.
        write: Stores to VMEM.
        done: Pulses when a command's last store has landed.
    """

    number: Signal
    valid: Signal
    step: View
    loaded: Sequence[Signal]
    room: Signal
    shown: Signal
    seen: Signal
    write: WritePort
    done: Signal

    def __init__(self, shape: VpuShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "number": In(range(max(shape.pipes, 2))),
                "valid": In(1),
                "step": In(shape.step),
                "loaded": In(8 * shape.port_bytes).array(len(LOADS)),
                "room": Out(1),
                "shown": Out(32 * shape.lanes),
                "seen": In(32 * shape.lanes),
                "write": Out(write_port(shape.port_bytes)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.datapath = lanes = datapath.Datapath(self._shape)
        shape, step = self._shape, self.step
        number = self.number[: exact_log2(shape.pipes)]
        m.d.comb += assign(lanes, number=number, valid=self.valid, step=step, seen=self.seen)
        m.d.comb += self.shown.eq(lanes.shown)
        live = wire(m, "live", step.live & (number <= step.last_pipe))
        moves, offsets = {}, {}
        for index, name in enumerate(TRANSFERS):
            below = (number * step.bundle[name].row_stride).shift_left(exact_log2(shape.size))
            moves[name] = live & step.bundle[name].packing.any()
            offsets[name] = wire(
                m, f"{name}_offset", (step.offsets[index] + below)[: shape.bits.vmem]
            )
        for index, name in enumerate(LOADS):
            pieces = chunks(self.loaded[index], 32 * shape.lanes)
            piece = select(offsets[name][exact_log2(4 * shape.lanes) :], pieces)
            vector = packing.unpack(
                m,
                name,
                wire(m, f"{name}_piece", piece),
                offsets[name],
                step.bundle[name],
                step.place.last_lane,
            )
            m.d.comb += lanes.loaded[index].eq(delayed(m, name, Mux(moves[name], vector, 0)))
        self._store(m, moves["store"], offsets["store"], lanes.stored)
        return m

    def _store(self, m: Module, stores: Value, offset: Value, stored: Value) -> None:
        """Queues the stores, and each command's end behind them."""
        shape = self._shape
        span, ahead = span_layout(shape.port_bytes), max(_STORES_AHEAD, 2 << shape.part_bits)
        notes = add_fifo(
            m, "notes", data.StructLayout({"span": span, "stores": 1, "last": 1}), ahead
        )
        rows = add_fifo(m, "rows", 32 * shape.lanes, ahead)
        step = self.step
        m.d.comb += span_of(notes.tail.payload.span, step, "store", offset)
        m.d.comb += assign(notes.tail.payload, stores=stores, last=step.place.last)
        m.d.comb += notes.tail.valid.eq(self.valid & (stores | step.place.last))
        # Every note has a row, wanted or not, so a note with no row yet is still in the lanes.
        transfer = delayed(m, "transfer", step.bundle.store, datapath.LATENCY)
        m.d.comb += assign(
            rows.tail,
            valid=delayed(m, "noted", notes.tail.valid, datapath.LATENCY, reset=True),
            payload=packing.pack(stored, transfer),
        )

        # If a command's last step stores, that write reports the end. If not, the end waits here.
        request, head = self.write.request, notes.head.payload
        ends = add_fifo(m, "ends", 1, _STORES_AHEAD)
        landing = up_down_counter(
            m, "landing", MOST_IN_FLIGHT, up=fires(request), down=self.write.done
        )
        quiet_end = wire(m, "quiet_end", rows.head.valid & ~head.stores & (landing == 0))
        m.d.comb += [
            request.valid.eq(
                rows.head.valid & head.stores & ends.tail.ready & self._is_read(m, notes, ahead)
            ),
            *assign(request.payload, span=head.span, notify=1),
            request.payload.data.eq(
                rows.head.payload.replicate(shape.port_bytes // 4 // shape.lanes)
            ),
            *assign(ends.tail, valid=fires(request), payload=head.last),
            ends.head.ready.eq(self.write.done),
            rows.head.ready.eq(fires(request) | quiet_end),
            notes.head.ready.eq(fires(rows.head)),
            self.room.eq(notes.tail.ready),
        ]
        m.d.sync += self.done.eq(quiet_end | self.write.done & ends.head.payload)

    def _is_read(self, m: Module, notes: Fifo, depth: int) -> Value:
        """Whether all of the oldest store's row has entered. It may replace what that loads."""
        if not self._shape.part_bits:
            return Const(1)
        queued = up_down_counter(m, "queued", depth, up=notes.tail.valid, down=fires(notes.head))
        unfinished = Signal(range(depth))  # of those, in the row that is entering
        with m.If(self.valid):
            m.d.sync += unfinished.eq(Mux(self.step.ends_row, 0, unfinished + notes.tail.valid))
        return queued != unfinished
