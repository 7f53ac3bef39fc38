"""The DMA engine."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.commands import Queue, reach
from tpugen.arch.faults import Cause, Stall
from tpugen.rtl.common import parameters
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import (
    any_of,
    assign,
    byte_mask,
    lanes_from,
    rotate_up,
    select,
    up_down_counter,
    wire,
)
from tpugen.rtl.common.streams import (
    buffered,
    fires,
    fork,
    handshake,
    handshake_if,
    new_stream,
    registered,
    staged,
)
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.control import CopyBits
from tpugen.rtl.dma.command import SPACE, dma_command
from tpugen.rtl.dma.walker import Walker
from tpugen.rtl.engine import CAUSE, EnginePort, engine_port, report_fault
from tpugen.rtl.memory.bursts import IN_FLIGHT
from tpugen.rtl.memory.port import ReadPort, WritePort, copy_span, read_port, write_port

MOST_COMMANDS = 16


class Dma(wiring.Component):
    """Copies or zero-fills strided runs of bytes, at any alignment, a row per cycle.

    It has a port for each of ``spaces`` that ``queue`` reaches, such as ``read_hbm``. Reads run up
    to 128 rows ahead of writes, across commands too.
    One that only copies ``across`` reads no memory that it writes.

    A row out of range or an AXI error is a fault of the command that it belongs to. Earlier
    commands still finish, and nothing after it is written.

    Ports:
        engine: Copies to carry out. Each is runs of ``length`` bytes, in three nested loops.
        capacities: The bytes in each memory, by the number of its address space.
        read_*: Reads the memory of this name.
        write_*: Writes the memory of this name.
    """

    engine: EnginePort
    capacities: View

    def __init__(
        self,
        *,
        queue: Queue,
        spaces: Sequence[Space],
        row_bytes: int,
        bits: CopyBits,
        across: bool = False,
    ) -> None:
        parameters.choice("queue", queue, (Queue.LOAD, Queue.STORE, Queue.SEND))
        self._queue, self._row_bytes, self._bits = queue, row_bytes, bits
        self._sources, self._destinations = reach(queue, spaces)
        if across:
            self._sources = [space for space in self._sources if space not in self._destinations]
        super().__init__(
            {
                "engine": In(engine_port(dma_command(bits))),
                "capacities": In(data.ArrayLayout(ADDRESS_BITS, len(Space))),
                **{f"read_{s.name.lower()}": Out(read_port(row_bytes)) for s in self._sources},
                **{
                    f"write_{s.name.lower()}": Out(write_port(row_bytes))
                    for s in self._destinations
                },
            }
        )

    def reader(self, space: Space) -> ReadPort:
        return getattr(self, f"read_{space.name.lower()}")

    def writer(self, space: Space) -> WritePort:
        return getattr(self, f"write_{space.name.lower()}")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.walker = walker = Walker(row_bytes=self._row_bytes, bits=self._bits)
        commands = self.engine.commands
        unretired = add_fifo(m, "unretired", self._bits.pc, MOST_COMMANDS)
        m.d.comb += [
            walker.commands.payload.eq(commands.payload),
            *handshake_if(unretired.tail.ready, commands, walker.commands),
            *assign(unretired.tail, valid=fires(commands), payload=commands.payload.pc),
            unretired.head.ready.eq(self.engine.done),
        ]
        pending = self._read(m, buffered(m, "checked", self._check(m, walker.steps)))
        rows = self._align(m, registered(m, "joined", self._join(m, pending)))
        rows = staged(m, "aligned", rows, skid=not self._bits.is_narrow)
        self._write(m, rows, unretired.head.payload)
        return m

    def _check(self, m: Module, steps: Stream) -> Stream:
        """Marks a step that leaves its memory. The mark travels on, so faults stay in order."""
        step, bits = steps.payload, exact_log2(self._row_bytes)
        layout = data.StructLayout({"step": step.shape(), "cause": CAUSE})
        checked = new_stream("checking", layout)

        def outside(space: Value, spaces: Sequence[Space], row: Value) -> Value:
            return any_of((space == s) & (row >= self.capacities[s][bits:]) for s in spaces)

        bad_read = wire(m, "bad_read", outside(step.route.source, self._sources, step.source.row))
        bad_write = outside(step.route.destination, self._destinations, step.destination.row)
        m.d.comb += [*handshake(steps, checked), checked.payload.step.eq(step)]
        # HBM ends on a page, as bursts do, so dropping a read leaves no burst half formed.
        m.d.comb += checked.payload.step.reads.eq(step.reads & ~bad_read)
        with m.If(step.reads & bad_read | step.writes & bad_write):
            m.d.comb += checked.payload.cause.eq(Cause.ADDRESS_OUT_OF_RANGE)
        return checked

    def _read(self, m: Module, checked: Stream) -> Stream:
        """Asks for each step's source row, and queues the step until the answer comes."""
        item, step = checked.payload, checked.payload.step
        depth = IN_FLIGHT if Space.HBM in self._sources else 16
        pending = add_fifo(m, "pending", item.shape(), depth)
        requests = [self.reader(space).request for space in self._sources]

        wanted = [step.reads & (step.route.source == space) for space in self._sources]
        fork(m, "read", checked, [*requests, pending.tail], Cat(*wanted, 1))
        m.d.comb += pending.tail.payload.eq(item)
        m.d.comb += [copy_span(request.payload, step.source) for request in requests]
        # A RAM's answer comes too late in its cycle to steer by. The memory's latency hides this.
        return buffered(m, "due", pending.head)

    def _join(self, m: Module, pending: Stream) -> Stream:
        """Pairs each step with its source row."""
        item, step = pending.payload, pending.payload.step
        layout = {"step": step.shape(), "cause": CAUSE, "data": 8 * self._row_bytes}
        joined = new_stream("joining", data.StructLayout(layout))
        m.d.comb += [
            *assign(joined.payload, step=step, cause=item.cause),
            joined.valid.eq(pending.valid & ~step.reads),
            pending.ready.eq(fires(joined)),
        ]
        for space in self._sources:
            answer = self.reader(space).answer
            with m.If(pending.valid & step.reads & (step.route.source == space)):
                m.d.comb += [
                    joined.valid.eq(answer.valid),
                    answer.ready.eq(joined.ready),
                    joined.payload.data.eq(answer.payload.data),
                ]
                with m.If(answer.payload.error & ~item.cause.any()):
                    m.d.comb += joined.payload.cause.eq(Cause.AXI_ERROR)
        return joined

    def _align(self, m: Module, joined: Stream) -> Stream:
        """Shifts source rows into place. A step that only reads ends here."""
        item = joined.payload
        rotating = new_stream("rotating", item.shape())
        m.d.comb += [*handshake(joined, rotating), rotating.payload.eq(item)]
        m.d.comb += rotating.payload.data.eq(rotate_up(m, "row", item.data, item.step.rotation, 8))

        rotated = registered(m, "rotated", rotating)
        item, step = rotated.payload, rotated.payload.step
        previous = Signal.like(item.data, reset_less=True)
        with m.If(fires(rotated)):
            m.d.sync += previous.eq(item.data)
        boundary = Mux(step.route.zero, 0, step.boundary)
        fresh = wire(m, "fresh_lanes", lanes_from(boundary, self._row_bytes))
        fresh = wire(m, "fresh", byte_mask(fresh))

        request = self.writer(self._destinations[0]).request.payload.shape()
        layout = data.StructLayout({"request": request, "space": SPACE, "cause": CAUSE})
        rows = new_stream("merging", layout)
        m.d.comb += [
            rows.valid.eq(rotated.valid & (step.writes | item.cause.any())),
            rotated.ready.eq(rows.ready),
            *assign(rows.payload, space=step.route.destination, cause=item.cause),
            *copy_span(rows.payload.request.span, step.destination),
            *assign(
                rows.payload.request,
                data=item.data & fresh | previous & ~fresh,
                notify=step.last,
            ),
        ]
        return rows

    def _write(self, m: Module, rows: Stream, oldest_pc: Value) -> None:
        item, engine = rows.payload, self.engine
        ports = [self.writer(space) for space in self._destinations]
        done = any_of(port.done for port in ports)
        landing = up_down_counter(
            m, "landing", MOST_COMMANDS, up=fires(rows) & item.request.notify, down=engine.done
        )
        landed = wire(m, "landed", landing == 0)

        # Only one memory at a time has commands to report, so they retire in order.
        space = Signal(SPACE, init=self._destinations[0])
        with m.If(rows.valid & landed):
            m.d.sync += space.eq(item.space)
        go = wire(m, "go", rows.valid & ~item.cause.any() & (item.space == space))
        ready = {s: port.request.ready for s, port in zip(self._destinations, ports, strict=True)}
        m.d.comb += rows.ready.eq(go & select(space, [ready.get(s, 0) for s in Space]))
        for target, port in zip(self._destinations, ports, strict=True):
            m.d.comb += assign(port.request, valid=go & (space == target), payload=item.request)

        failed = any_of(port.error for port in ports)
        m.d.comb += engine.done.eq(done & ~failed & ~engine.fault.cause.any())
        with m.If(failed):
            report_fault(m, engine.fault, cause=Cause.AXI_ERROR, unit=self._queue, pc=oldest_pc)
        with m.Elif(rows.valid & item.cause.any() & landed):
            report_fault(m, engine.fault, cause=item.cause, unit=self._queue, pc=oldest_pc)

        unwritten = up_down_counter(
            m,
            "unwritten",
            MOST_COMMANDS,
            up=fires(engine.commands),
            down=fires(rows) & item.request.notify,
        )
        m.d.comb += engine.moving.eq(fires(rows))
        with m.If(unwritten.any() & ~fires(rows)):
            m.d.comb += engine.stall.eq(Stall.MEMORY)
