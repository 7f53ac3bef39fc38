"""The engine of the drain queue."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, select, struct, wire
from tpugen.rtl.common.streams import buffered, fires, fork, handshake_if, new_stream
from tpugen.rtl.common.types import Stream
from tpugen.rtl.engine import EnginePort, engine_port, report_fault
from tpugen.rtl.memory.port import WritePort, write_port
from tpugen.rtl.mxu.commands import drain_command
from tpugen.rtl.mxu.geometry import Geometry


class Drainer(wiring.Component):
    """Copies sums to VMEM, a port's width in a cycle, the MXUs' rows side by side.

    It serves the ``mxus`` of one of the ``ports``. Only the command's columns are written.
    A row outside VMEM is a fault.

    Ports:
        engine: Drains to carry out.
        drains: Asks each MXU for rows of its accumulators.
        rows: Each MXU's answers.
        vmem: Writes them.
    """

    engine: EnginePort
    drains: Sequence[Stream]
    rows: Sequence[Stream]
    vmem: WritePort

    def __init__(self, geometry: Geometry, *, mxus: int, ports: int, vmem_rows: int) -> None:
        self._geometry, self._vmem_rows = geometry, vmem_rows
        g, served = geometry, mxus // ports
        self._copy = data.StructLayout(
            {
                "mxu": range(max(served, 2)),
                "row": g.bits.vmem - exact_log2(g.port_bytes),
                "last_column": range(g.port_bytes // 4),
                "last": 1,
            }
        )
        super().__init__(
            {
                "engine": In(engine_port(drain_command(g, mxus, ports))),
                "drains": Out(stream.Signature(g.drain)).array(served),
                "rows": In(stream.Signature(8 * g.port_bytes)).array(served),
                "vmem": Out(write_port(g.port_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = buffered(m, "step", self._walk(m))
        step = steps.payload
        inside = wire(m, "inside", step.copy.row < self._vmem_rows)
        with m.If(steps.valid & ~inside):
            report_fault(
                m, self.engine.fault, cause=Cause.ADDRESS_OUT_OF_RANGE, unit=Unit.DRAIN, pc=step.pc
            )

        pending, checked = add_fifo(m, "pending", self._copy, 8), new_stream("checked", 0)
        m.d.comb += handshake_if(inside, steps, checked)
        wanted = [step.copy.mxu == index for index in range(len(self.drains))]
        fork(m, "ask", checked, [*self.drains, pending.tail], Cat(*wanted, 1))
        m.d.comb += pending.tail.payload.eq(step.copy)
        m.d.comb += [drain.payload.eq(step.drain) for drain in self.drains]
        self._write(m, pending.head)
        return m

    def _walk(self, m: Module) -> Stream:
        g, commands = self._geometry, self.engine.commands
        layout = {"copy": self._copy, "drain": g.drain, "pc": g.bits.pc}
        steps = new_stream("walk", data.StructLayout(layout))
        copy, bits = steps.payload.copy, exact_log2(g.port_bytes // 4)
        # `offset`, `accumulator` and `last_row` of this copy advance by a row at a time.
        command = struct(commands.payload.shape(), reset_less=True)
        piece = Signal(len(copy.mxu) + g.part_bits)  # of all the MXUs' row
        row_ends = wire(m, "row_ends", piece == command.last_column[bits:])
        drain = Cat(piece[: g.part_bits], command.accumulator)
        m.d.comb += assign(steps.payload, drain=drain, pc=command.pc)
        m.d.comb += assign(
            copy,
            mxu=piece[g.part_bits :],
            row=command.offset[bits + 2 :] + piece,
            last_column=Mux(row_ends, command.last_column[:bits], -1),
            last=row_ends & (command.last_row == 0),
        )
        m.d.comb += commands.ready.eq(~steps.valid | steps.ready & copy.last)
        with m.If(fires(steps)):
            m.d.sync += piece.eq(Mux(row_ends, 0, piece + 1))
            with m.If(row_ends):
                m.d.sync += assign(
                    command,
                    offset=command.offset + command.stride,
                    accumulator=command.accumulator + 1,
                    last_row=command.last_row - 1,
                )
        with m.If(commands.ready):
            m.d.sync += steps.valid.eq(commands.valid)
        with m.If(fires(commands)):
            m.d.sync += command.eq(commands.payload)
        return steps

    def _write(self, m: Module, pending: Stream) -> None:
        copy, request = pending.payload, self.vmem.request
        m.d.comb += [
            request.valid.eq(pending.valid & select(copy.mxu, [rows.valid for rows in self.rows])),
            request.payload.data.eq(select(copy.mxu, [rows.payload for rows in self.rows])),
            request.payload.notify.eq(copy.last),
            *assign(request.payload.span, row=copy.row, last=Cat(Const(3, 2), copy.last_column)),
            pending.ready.eq(fires(request)),
            *assign(self.engine, done=self.vmem.done, moving=fires(request)),
        ]
        for index, rows in enumerate(self.rows):
            m.d.comb += rows.ready.eq(fires(request) & (copy.mxu == index))
        with m.If(request.valid & ~request.ready):
            m.d.comb += self.engine.stall.eq(Stall.MEMORY)
