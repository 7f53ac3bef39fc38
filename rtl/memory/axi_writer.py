"""Serves a row write port from AXI."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import (
    all_of,
    assign,
    byte_mask,
    chunks,
    select,
    up_down_counter,
    wire,
)
from tpugen.rtl.common.streams import buffered, fires, new_stream, pipe, registered
from tpugen.rtl.common.types import Stream
from tpugen.rtl.memory.axi import Axi, axi_writes
from tpugen.rtl.memory.bursts import (
    AxiShape,
    describe_group,
    send_addresses,
    split_group,
    take_turns,
)
from tpugen.rtl.memory.port import WritePort, span_lanes, write_port

_OUTCOME = data.StructLayout({"ends": 1, "notify": 1, "error": 1})


class _Master(wiring.Component):
    """Writes ``groups``, each sent with its last row, and reports each burst in ``outcomes``.

    Ports:
        groups: Runs of consecutive rows to write.
        rows: Their data, with a bit for each byte that is written.
        outcomes: The answer to each burst.
        axi: The write channels of an AXI4 master.
        stop: Lets no burst begin.
        idle: No burst is open.
    """

    groups: Stream
    rows: Stream
    outcomes: Stream
    axi: Axi
    stop: Signal
    idle: Signal

    def __init__(self, shape: AxiShape) -> None:
        self._shape = shape
        row = data.StructLayout({"data": 8 * shape.row_bytes, "lanes": shape.row_bytes})
        super().__init__(
            {
                "groups": In(stream.Signature(shape.group)),
                "rows": In(stream.Signature(row)),
                "outcomes": Out(stream.Signature(_OUTCOME)),
                "axi": Out(axi_writes(addr_width=shape.addr_width, data_width=shape.data_width)),
                "stop": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, axi = self._shape, self.axi
        few = min(8, shape.port_depth)
        groups = add_fifo(m, "group_queue", shape.group, few)
        rows = add_fifo(m, "row_queue", self.rows.payload.shape(), 2 * shape.group_rows)
        unsent = add_fifo(m, "unsent", shape.group, few)
        unanswered = add_fifo(m, "unanswered", _OUTCOME, shape.port_depth)
        errors = add_fifo(m, "errors", 1, shape.port_depth)
        m.d.comb += [*pipe(self.groups, groups.tail), *pipe(self.rows, rows.tail)]

        bursts = split_group(m, shape, groups.head)
        burst = bursts.payload
        allowed = unsent.tail.ready & unanswered.tail.ready & ~self.stop
        committed = send_addresses(m, shape, bursts, axi, "aw", allowed=allowed)
        m.d.comb += [
            *assign(unsent.tail, valid=committed, payload=burst),
            unanswered.tail.valid.eq(committed),
            *assign(unanswered.tail.payload, ends=burst.ends, notify=burst.notify),
        ]
        self._send_data(m, unsent.head, rows.head)

        # `errors` is as deep as `unanswered`, so a response never has to wait.
        m.d.comb += [
            axi.bready.eq(1),
            *assign(errors.tail, valid=axi.bvalid, payload=axi.bresp[1]),
            *assign(self.outcomes, valid=errors.head.valid, payload=unanswered.head.payload),
            self.outcomes.payload.error.eq(errors.head.payload),
            errors.head.ready.eq(self.outcomes.ready),
            unanswered.head.ready.eq(fires(self.outcomes)),
        ]
        open_bursts = up_down_counter(
            m, "open_bursts", shape.port_depth, up=committed, down=axi.bvalid
        )
        m.d.comb += self.idle.eq(open_bursts == 0)
        return m

    def _send_data(self, m: Module, bursts: Stream, rows: Stream) -> None:
        shape, axi, burst = self._shape, self.axi, bursts.payload
        within = Signal()
        following = Signal.like(burst.first, reset_less=True)
        position = wire(m, "position", Mux(within, following, burst.first))
        lane = position[: exact_log2(shape.row_beats)]
        last = wire(m, "last", position == burst.last)
        lanes = wire(m, "lanes", select(lane, chunks(rows.payload.lanes, shape.beat_bytes)))

        layout = {"data": shape.data_width, "lanes": shape.beat_bytes, "last": 1}
        beats = new_stream("beat", data.StructLayout(layout))
        m.d.comb += [
            beats.valid.eq(bursts.valid & rows.valid),
            # Bytes that are not written leave as zeros, not as whatever the chip last held.
            beats.payload.data.eq(
                select(lane, chunks(rows.payload.data, shape.data_width)) & byte_mask(lanes)
            ),
            *assign(beats.payload, lanes=lanes, last=last),
            bursts.ready.eq(fires(beats) & last),
            rows.ready.eq(fires(beats) & ((lane == shape.row_beats - 1) | last & burst.ends)),
        ]
        with m.If(fires(beats)):
            m.d.sync += [within.eq(~last), following.eq(position + 1)]

        out = registered(m, "w", beats)
        beat = out.payload
        m.d.comb += assign(
            axi, wvalid=out.valid, wdata=beat.data, wstrb=beat.lanes, wlast=beat.last
        )
        m.d.comb += out.ready.eq(axi.wready)


class AxiWriter(wiring.Component):
    """Writes one row per cycle, and reports ``done`` in order, however the masters answer.

    A burst begins only when all its data is here, so it never holds the bus, and it can be finished
    when the core stops. While ``stop`` is high no burst begins; once ``idle``, the writer may be
    reset.

    Ports:
        port: The rows that its user writes.
        axi: The write channels of each AXI4 master.
        base: The AXI address of row 0.
        stop: Lets no burst begin.
        idle: No burst is open.
    """

    port: WritePort
    axi: Sequence[Axi]
    base: Signal
    stop: Signal
    idle: Signal

    def __init__(self, shape: AxiShape) -> None:
        self._shape = shape
        axi = axi_writes(addr_width=shape.addr_width, data_width=shape.data_width)
        super().__init__(
            {
                "port": In(write_port(shape.row_bytes)),
                "axi": Out(axi).array(shape.ports),
                "base": In(shape.addr_width),
                "stop": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self._shape
        masters = [_Master(shape) for _ in range(shape.ports)]
        request = buffered(m, "request", self.port.request)
        item = request.payload
        taken = wire(m, "taken", fires(request))
        group = describe_group(m, shape, item.span, taken, self.base)
        lanes = wire(m, "lanes", span_lanes(item.span, shape.row_bytes))
        turn = take_turns(m, "write_turn", shape.ports, advance=taken & group.ends)
        ready = [master.rows.ready & master.groups.ready for master in masters]
        m.d.comb += [group.notify.eq(item.notify), request.ready.eq(select(turn, ready))]

        answered = Signal()
        outcome = Signal(_OUTCOME)
        answer_turn = take_turns(m, "answer_turn", shape.ports, advance=answered & outcome["ends"])
        m.d.comb += [
            answered.eq(select(answer_turn, [master.outcomes.valid for master in masters])),
            outcome.eq(select(answer_turn, [master.outcomes.payload for master in masters])),
            self.idle.eq(all_of(master.idle for master in masters)),
        ]
        m.d.sync += assign(
            self.port, done=answered & outcome["notify"], error=answered & outcome["error"]
        )

        for index, master in enumerate(masters):
            m.submodules[f"master{index}"] = master
            wiring.connect(m, master.axi, wiring.flipped(self.axi[index]))
            mine = taken & (turn == index)
            m.d.comb += [
                master.stop.eq(self.stop),
                master.rows.valid.eq(mine),
                *assign(master.rows.payload, data=item.data, lanes=lanes),
                *assign(master.groups, valid=mine & group.ends, payload=group),
                master.outcomes.ready.eq(answer_turn == index),
            ]
        return m
