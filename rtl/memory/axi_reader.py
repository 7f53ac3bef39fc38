"""Serves a row read port from AXI."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import all_of, assign, select, struct, up_down_counter, wire
from tpugen.rtl.common.streams import buffered, fires, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.memory.axi import Axi, axi_reads
from tpugen.rtl.memory.bursts import (
    AxiShape,
    describe_group,
    send_addresses,
    split_group,
    take_turns,
)
from tpugen.rtl.memory.port import ReadPort, read_port


class _Master(wiring.Component):
    """Reads ``groups`` and gives back their ``rows``, for which the caller has reserved room.

    Ports:
        groups: Runs of consecutive rows to read.
        rows: Those rows, with ``ends`` on the last of each group.
        axi: The read channels of an AXI4 master.
        stop: Lets no burst begin.
        idle: No burst is open.
    """

    groups: Stream
    rows: Stream
    axi: Axi
    stop: Signal
    idle: Signal

    def __init__(self, shape: AxiShape) -> None:
        self._shape = shape
        row = data.StructLayout({"data": 8 * shape.row_bytes, "error": 1, "ends": 1})
        super().__init__(
            {
                "groups": In(stream.Signature(shape.group)),
                "rows": Out(stream.Signature(row)),
                "axi": Out(axi_reads(addr_width=shape.addr_width, data_width=shape.data_width)),
                "stop": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, axi = self._shape, self.axi
        lane_bits = max(exact_log2(shape.row_beats), 1)
        expected = add_fifo(
            m, "expected", data.StructLayout({"lane": lane_bits, "ends": 1}), shape.port_depth
        )
        bursts = split_group(m, shape, buffered(m, "group", self.groups))
        allowed = expected.tail.ready & ~self.stop
        committed = send_addresses(m, shape, bursts, axi, "ar", allowed=allowed)
        m.d.comb += expected.tail.valid.eq(committed)
        m.d.comb += assign(
            expected.tail.payload, lane=bursts.payload.first, ends=bursts.payload.ends
        )

        beat = wire(m, "beat", axi.rvalid & axi.rready)
        m.d.comb += [axi.rready.eq(expected.head.valid), expected.head.ready.eq(beat & axi.rlast)]
        open_bursts = up_down_counter(
            m, "open_bursts", shape.port_depth, up=committed, down=fires(expected.head)
        )
        m.d.comb += self.idle.eq(open_bursts == 0)

        rows = add_fifo(m, "row_queue", self.rows.payload.shape(), shape.port_depth)
        m.d.comb += pipe(rows.head, self.rows)
        self._assemble(m, beat, expected.head.payload, rows.tail)
        return m

    def _assemble(self, m: Module, beat: Value, burst: View, rows: Stream) -> None:
        """Puts each beat in its lane of the row, and passes the row on when it is complete."""
        shape, axi = self._shape, self.axi
        within = Signal()
        next_lane = Signal.like(burst.lane, reset_less=True)
        lane = wire(m, "lane", Mux(within, next_lane, burst.lane) & shape.row_beats - 1)
        ends = axi.rlast & burst.ends
        row = struct(rows.payload.shape(), reset_less=True)
        failed = Signal()
        m.d.comb += rows.payload.eq(row)
        complete = wire(m, "complete", (lane == shape.row_beats - 1) | ends)
        m.d.sync += rows.valid.eq(beat & complete)
        with m.If(beat):
            error = failed | axi.rresp[1]
            m.d.sync += [within.eq(~axi.rlast), next_lane.eq(lane + 1)]
            m.d.sync += [row.ends.eq(ends), row.error.eq(error), failed.eq(error & ~complete)]
            for index in range(shape.row_beats):
                with m.If(lane == index):
                    m.d.sync += row.data.word_select(index, shape.data_width).eq(axi.rdata)


class AxiReader(wiring.Component):
    """Answers ``port`` in order, however the masters' answers interleave. One row per cycle.

    Room for a row is reserved before its burst is issued, so read data is never held up. While
    ``stop`` is high no burst begins; once ``idle``, the reader may be reset.

    Ports:
        port: The rows that its user reads.
        axi: The read channels of each AXI4 master.
        base: The AXI address of row 0.
        stop: Lets no burst begin.
        idle: No burst is open.
    """

    port: ReadPort
    axi: Sequence[Axi]
    base: Signal
    stop: Signal
    idle: Signal

    def __init__(self, shape: AxiShape) -> None:
        self._shape = shape
        axi = axi_reads(addr_width=shape.addr_width, data_width=shape.data_width)
        super().__init__(
            {
                "port": In(read_port(shape.row_bytes)),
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
        taken = wire(m, "taken", fires(request))
        group = describe_group(m, shape, request.payload, taken, self.base)
        turn = take_turns(m, "ask_turn", shape.ports, advance=taken & group.ends)

        answer = self.port.answer
        row = struct(masters[0].rows.payload.shape())
        ends = fires(answer) & row.ends
        answer_turn = take_turns(m, "answer_turn", shape.ports, advance=ends)
        m.d.comb += [
            row.eq(select(answer_turn, [master.rows.payload for master in masters])),
            answer.valid.eq(select(answer_turn, [master.rows.valid for master in masters])),
            *assign(answer.payload, data=row.data, error=row.error),
            self.idle.eq(all_of(master.idle for master in masters)),
        ]

        ready = []
        for index, master in enumerate(masters):
            m.submodules[f"master{index}"] = master
            wiring.connect(m, master.axi, wiring.flipped(self.axi[index]))
            mine = turn == index
            reserved = up_down_counter(
                m, f"reserved{index}", shape.port_depth, up=taken & mine, down=fires(master.rows)
            )
            room = ~reserved[-1]
            ready.append(room & master.groups.ready)
            m.d.comb += [
                master.stop.eq(self.stop),
                master.groups.payload.eq(group),
                master.groups.valid.eq(request.valid & group.ends & mine & room),
                master.rows.ready.eq(answer.ready & (answer_turn == index)),
            ]
        m.d.comb += request.ready.eq(Cat(ready).bit_select(turn, 1))
        return m
