"""Reads one operand of a matmul from VMEM, tile by tile."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Cause, Unit
from tpugen.arch.formats import Format
from tpugen.arch.packed import PACKED_TYPES
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import all_of, assign, chunks, one_of, select, struct, wire
from tpugen.rtl.common.streams import buffered, fires, fork, handshake_if, new_stream, staged
from tpugen.rtl.common.types import Statements, Stream, View
from tpugen.rtl.engine import Fault, report_fault
from tpugen.rtl.memory.lockstep import with_slack
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.mxu.geometry import Geometry

# The fields of a command that each of its lines carries.
_KEPT = ("dtype", "line_per_k", "last_column", "accumulator", "accumulate", "teams")


def vector_at(g: Geometry, row: Value, slot: Value) -> Value:
    """The vector that starts in a ``slot`` of a VMEM row. A double one starts in an even slot."""
    slots = chunks(row, 8 * g.size)
    halves = [select(slot, slots)] + [select(slot[1:], slots[1::2] or slots)] * (g.word_bytes - 1)
    return Cat(halves)


class TileReader(wiring.Component):
    """For each tile of K and each line of it, gives the VMEM ``rows`` that hold the line.

    That is one row, except for plain weights that span several MXUs. Gives a row per cycle, with
    no gap between tiles or commands. A row outside VMEM is a fault of ``unit``.

    With several ``ways``, each with a port, it gives so many lines at once: neighbouring lines of
    weights, or a row of activations for each team. Those past ``last_way`` are zero.

    Of packed weights, each ``header`` line comes alone, before the rows that it scales.

    Ports:
        commands: Operands to read.
        vmem: Reads them, with a port for each way.
        rows: The rows of VMEM, each with the place of its line in the operand.
        fault: What has stopped it, if anything.
    """

    commands: Stream
    vmem: Sequence[ReadPort]
    rows: Stream
    fault: Fault

    def __init__(
        self,
        geometry: Geometry,
        command: data.StructLayout,
        *,
        ways: int,
        vmem_rows: int,
        unit: Unit,
    ) -> None:
        self._geometry, self._ways, self._vmem_rows, self._unit = geometry, ways, vmem_rows, unit
        self._unpacks = "packed" in command.members
        self._line = data.StructLayout(
            {
                **{name: command[name].shape for name in _KEPT},
                "index": max(command["last_line"].width, exact_log2(2 * geometry.size)),
                "last_way": range(ways),
                "last_byte": geometry.last_byte,  # of this tile's K
                "first_tile": 1,
                "last_tile": 1,
                "last": 1,  # of its tile
                "slots": data.ArrayLayout(geometry.slot_bits, ways),  # where each starts in a row
                "part": command["last_column"].width - exact_log2(geometry.size) + 1,  # of its rows
                "last_part": 1,
                **({"packed": command["packed"].shape, "header": 1} if self._unpacks else {}),
            }
        )
        self._located = data.StructLayout(
            {
                "line": self._line,
                "offsets": data.ArrayLayout(geometry.bits.vmem, ways),
                "pc": command["pc"].shape,
            }
        )
        row = {"line": self._line, "data": data.ArrayLayout(8 * geometry.port_bytes, ways)}
        super().__init__(
            {
                "commands": In(stream.Signature(command)),
                "vmem": Out(read_port(geometry.port_bytes)).array(ways),
                "rows": Out(stream.Signature(data.StructLayout(row))),
                "fault": Out(Fault),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lines = staged(m, "line", self._walk(m), skid=not self._geometry.bits.is_narrow)
        several_mxus = len(self.commands.payload.last_column) > exact_log2(self._geometry.size)
        if self._unit is Unit.WEIGHTS and self._ways == 1 and several_mxus:
            lines = buffered(m, "part", self._split(m, lines))
        self._fetch(m, lines)
        return m

    def _spread(self, command: View) -> tuple[Value | int, Value, Value]:
        """The logarithm of the lines at once, the bytes between them, and those to the next."""
        if self._unit is Unit.WEIGHTS:
            return exact_log2(self._ways), command.stride, command.stride * self._ways
        return command.teams, command.team_stride, command.stride

    def _walk(self, m: Module) -> Stream:
        g, new = self._geometry, self.commands.payload
        lines = new_stream("walk", self._located)
        line = lines.payload.line
        # `offset` and `last_byte` of this copy advance by a tile at a time.
        command = struct(new.shape(), reset_less=True)
        offset = Signal(g.bits.vmem, reset_less=True)
        index = Signal.like(line.index, reset_less=True)
        first_tile = Signal(reset_less=True)

        vector_bytes = g.by_format(command.dtype, lambda format: g.cell_bytes(format) * g.size)
        # Whether this is the last tile, and its last line, are worked out a line ahead.
        last_tile = Signal(reset_less=True)
        last = Signal(reset_less=True)
        final_line = Signal.like(index, reset_less=True)
        shift, way_stride, stride = self._spread(command)

        def begin_tile(of: View, tiles_passed: int) -> Statements:
            def ends_here(format: Format) -> Value:
                tiles = of.last_byte[exact_log2(g.cell_bytes(format) * g.size) :]
                return tiles == tiles_passed

            def last_k(format: Format) -> Value:
                low, high = map(exact_log2, (format.element_bytes, g.cell_bytes(format) * g.size))
                return Mux(ends, of.last_byte[low:high], -1)[: high - low]

            ends = wire(m, f"ends_after_{tiles_passed}", g.by_format(of.dtype, ends_here))
            final = Mux(of.line_per_k, g.by_format(of.dtype, last_k), of.last_line)
            alone = final >> self._spread(of)[0] == 0
            return [index.eq(0), last_tile.eq(ends), final_line.eq(final), last.eq(alone)]

        last_byte = Mux(last_tile, command.last_byte, vector_bytes - 1)[: len(line.last_byte)]
        last_byte = wire(m, "last_byte", last_byte)
        m.d.comb += assign(line, **{name: command[name] for name in _KEPT})
        m.d.comb += assign(
            line,
            index=index,
            last_byte=last_byte,
            first_tile=first_tile,
            last_tile=last_tile,
            last=last,
            last_way=Mux(last, final_line, -1) & (1 << shift) - 1,
            last_part=1,
        )
        m.d.comb += lines.payload.pc.eq(command.pc)
        in_header: Value = Const(0)
        if self._unpacks:
            in_header, stride = self._walk_groups(m, command, lines)
        for way in range(self._ways):
            start = wire(m, f"offset{way}", (offset + way_stride * way)[: len(offset)])
            m.d.comb += lines.payload.offsets[way].eq(start)
            m.d.comb += line.slots[way].eq(start[exact_log2(g.size) :])
        m.d.comb += self.commands.ready.eq(~lines.valid | lines.ready & line.last & last_tile)

        first, following = begin_tile(new, 0), begin_tile(command, 1)
        with m.If(self.commands.ready):
            m.d.sync += lines.valid.eq(self.commands.valid)
            with m.If(self.commands.valid):
                m.d.sync += [command.eq(new), offset.eq(new.offset), *first, first_tile.eq(1)]
        with m.Elif(lines.ready & in_header):
            m.d.sync += offset.eq(offset + stride)
        with m.Elif(lines.ready):
            m.d.sync += [offset.eq(offset + stride), index.eq(index + 1)]
            m.d.sync += last.eq(index + 1 == final_line >> shift)
            with m.If(line.last):
                along = command.offset + vector_bytes
                m.d.sync += [*following, first_tile.eq(0), command.offset.eq(along)]
                m.d.sync += command.last_byte.eq(command.last_byte - vector_bytes)
                with m.If(~command.line_per_k):
                    m.d.sync += offset.eq(along)
        return lines

    def _walk_groups(self, m: Module, command: View, lines: Stream) -> tuple[Value, Value]:
        """Gives whether this line belongs to a header, and the bytes from it to the next."""
        kinds, ways, line = PACKED_TYPES.values(), self._ways, lines.payload.line
        header_left = Signal(range(max(x.header for x in kinds) + 1), reset_less=True)
        last_row = Signal.like(command.last_in_group, reset_less=True)  # among the group's

        def begin_group(of: View) -> Statements:
            header = one_of((of.packed == x.code, x.header) for x in kinds)
            return [header_left.eq(header), last_row.eq(ways - 1)]

        in_header = wire(m, "in_header", header_left.any())
        with m.If(fires(self.commands)):
            m.d.sync += begin_group(self.commands.payload)
        with m.Elif(fires(lines) & in_header):
            m.d.sync += header_left.eq(header_left - 1)
        with m.Elif(fires(lines)):
            m.d.sync += last_row.eq(last_row + ways)
            with m.If(last_row == command.last_in_group):
                m.d.sync += begin_group(command)

        # A line of 4-bit codes serves both ways, or else is read twice.
        nibbles = wire(
            m, "nibbles", command.packed.matches(*(x.code for x in kinds if x.bits == 4))
        )
        alone = wire(m, "alone", in_header | nibbles)
        again = wire(m, "again", nibbles & ~in_header & ~line.index[0] & (ways == 1))
        m.d.comb += assign(line, packed=command.packed, header=in_header)
        with m.If(alone):
            m.d.comb += line.last_way.eq(0)
        with m.If(in_header):
            m.d.comb += line.last.eq(0)
        return in_header, Mux(again, 0, Mux(alone, command.stride, command.stride * ways))

    def _split(self, m: Module, lines: Stream) -> Stream:
        """Gives a line of plain weights once for each row that it touches."""
        g, line = self._geometry, lines.payload.line
        parts = new_stream("split", self._located)
        part = Signal.like(line.part)
        last_mxu = line.last_column[exact_log2(g.size) :]
        reach = g.by_column_bytes(line, lambda each: last_mxu << exact_log2(each))
        final = line.slots[0] + reach >> g.slot_bits
        last_part = wire(m, "last_part", ~line.line_per_k | (part == final))
        m.d.comb += [
            parts.payload.eq(lines.payload),
            parts.payload.offsets[0].eq(
                lines.payload.offsets[0] + (part << exact_log2(g.port_bytes))
            ),
            *assign(parts.payload.line, part=part, last_part=last_part),
            parts.valid.eq(lines.valid),
            lines.ready.eq(parts.ready & last_part),
        ]
        with m.If(fires(parts)):
            m.d.sync += part.eq(Mux(last_part, 0, part + 1))
        return parts

    def _fetch(self, m: Module, lines: Stream) -> None:
        item, ways = lines.payload, range(self._ways)
        places = [offset[exact_log2(self._geometry.port_bytes) :] for offset in item.offsets]
        wanted = wire(m, "wanted", Cat(item.line.last_way >= way for way in ways))
        inside = all_of(~wanted[way] | (places[way] < self._vmem_rows) for way in ways)
        inside = wire(m, "inside", inside)
        with m.If(lines.valid & ~inside):
            report_fault(
                m, self.fault, cause=Cause.ADDRESS_OUT_OF_RANGE, unit=self._unit, pc=item.pc
            )

        pending = add_fifo(m, "pending", self._line, 16 if self._ways == 1 else 32)
        checked, requests = new_stream("checked", 0), with_slack(m, "asks", list(self.vmem))
        m.d.comb += handshake_if(inside, lines, checked)
        fork(m, "fetch", checked, [*requests, pending.tail], Cat(wanted, 1))
        m.d.comb += [assign(x.payload, row=places[way], last=-1) for way, x in enumerate(requests)]
        m.d.comb += pending.tail.payload.eq(item.line)

        rows, line, arrived = self.rows, pending.head.payload, []
        for way, answer in enumerate(port.answer for port in self.vmem):
            asked = line.last_way >= way if way else Const(1)
            arrived.append(answer.valid | ~asked)
            m.d.comb += rows.payload.data[way].eq(Mux(asked, answer.payload.data, 0))
            m.d.comb += answer.ready.eq(fires(rows) & asked)
        m.d.comb += [
            rows.payload.line.eq(line),
            rows.valid.eq(pending.head.valid & all_of(arrived)),
            pending.head.ready.eq(fires(rows)),
        ]
