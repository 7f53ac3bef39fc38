"""The matrix unit's commands, from the operand registers."""

from collections.abc import Mapping

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import COMMANDS, DST_STRIDES, K_BITS, SRC_STRIDES, Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.formats import DTYPES, Format
from tpugen.rtl.common.logic import any_of, assign, delayed, select, wire
from tpugen.rtl.common.types import Statements, Stream, View
from tpugen.rtl.control import narrow_count, narrow_offset
from tpugen.rtl.mxu.commands import drain_command, tiles_command, weights_command
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.scalar.command_decoder import CommandDecoder, Operands
from tpugen.rtl.scalar.requests import Action

# For the address of each matrix: the stride of its lines, and that of a batch.
_STRIDES = {
    Operand.SRC: SRC_STRIDES[:2],
    Operand.DST: DST_STRIDES[:2],
    Operand.WEIGHTS: (Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1),
}
_INTERLOCKED = {Queue.MATMUL: Queue.DRAIN, Queue.DRAIN: Queue.MATMUL}
_BF16, _MATMUL_PACKED = DTYPES["bf16"].code, COMMANDS["matmul.packed"].code


def _is_bad_depth(count: Value) -> Value:
    return (count == 0) | count[K_BITS:].any()


class MatrixDecoder(CommandDecoder):
    def __init__(self, m: Module, operands: Operands) -> None:
        super().__init__(m, operands)
        self._g, layouts = Geometry.of(self._chip), self.layouts(self._chip)
        self._batched = wire(m, "batched", operands[Operand.BATCH][1:].any())
        self._teams = self._count_teams()
        packed = operands.request.command == _MATMUL_PACKED if self._g.unpacks else Const(0)
        self._packed = wire(m, "packed", packed)
        self.commands = {
            Queue.WEIGHTS: self._tiles(layouts[Queue.WEIGHTS], Operand.WEIGHTS),
            Queue.MATMUL: self._tiles(layouts[Queue.MATMUL], Operand.SRC),
            Queue.DRAIN: self._block(layouts[Queue.DRAIN], Operand.DST),
        }
        m.d.comb += self.commands[Queue.DRAIN].last_row.eq(self._last_row())
        self._bad_block = wire(m, "bad_block", self._exceeds_the_accumulators())

    @staticmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        sizes = Geometry.of(chip), chip.mxus, chip.mxu_ports
        return {
            Queue.WEIGHTS: weights_command(*sizes),
            Queue.MATMUL: tiles_command(*sizes),
            Queue.DRAIN: drain_command(*sizes),
        }

    def checks(self, command: Command) -> dict[Cause, Value]:
        g, request, k = self._g, self._operands.request, self._operands[Operand.K]
        if command.queue is Queue.DRAIN:
            return {
                Cause.BAD_EXTENT: self._bad_block,
                Cause.MISALIGNED_ADDRESS: self._misaligned(Operand.DST, 4 * g.size),
            }

        if command.packed and not g.unpacks:
            return {Cause.ILLEGAL_INSTRUCTION: Const(1)}
        bad_extent = self._bad_block | _is_bad_depth(k)
        if command.packed:
            group = self._operands[Operand.LENGTH]
            return {
                Cause.BAD_EXTENT: bad_extent | _is_bad_depth(group) | group[0],
                Cause.MISALIGNED_ADDRESS: self._either_misaligned(2 * g.size, g.size),
            }

        def misaligned(format: Format) -> Value:
            along_k = g.cell_bytes(format) * g.size
            across = along_k if command.transposed else format.element_bytes * g.size
            return self._either_misaligned(along_k, across)

        pairs = [
            (request.a_type == a.code) & (request.w_type == w.code)
            for a in DTYPES.values()
            for w in DTYPES.values()
            if a.format is w.format and a.format in g.rates
        ]
        return {
            Cause.ILLEGAL_INSTRUCTION: ~any_of(pairs),
            Cause.BAD_EXTENT: bad_extent,
            Cause.MISALIGNED_ADDRESS: g.by_format(request.a_type, misaligned),
        }

    def specialise(self, command: Command) -> Statements:
        if command.queue is Queue.DRAIN:
            return []
        return [self.commands[Queue.WEIGHTS].line_per_k.eq(not command.transposed)]

    def interlock(self, entries: Mapping[Queue, Stream], tickets: Mapping[Queue, Value]) -> None:
        """A matmul waits for the last drain of its accumulator bank, and the other way round."""
        m, first = self._m, exact_log2(self._g.bank_rows)
        bank = self._operands[Operand.ACC][first : first + exact_log2(ACCUMULATOR_BANKS)]
        issuing = self._operands.request.action == Action.ISSUE
        last_use = {
            queue: [
                Signal(32, name=f"last_{queue.name.lower()}{n}") for n in range(ACCUMULATOR_BANKS)
            ]
            for queue in _INTERLOCKED
        }
        for queue, other in _INTERLOCKED.items():
            with m.If(entries[queue].valid & issuing):
                for number, register in enumerate(last_use[queue]):
                    with m.If(bank == number):
                        m.d.sync += register.eq(tickets[queue])
            with m.If(issuing):
                m.d.comb += assign(
                    entries[queue].payload,
                    waits=1,
                    semaphore=self._chip.queues.index(other),
                    value=select(bank, last_use[other]),
                )

    def _misaligned(self, address: Operand, alignment: int) -> Value:
        """Whether some line of a matrix is."""
        operands, (stride, batch_stride) = self._operands, _STRIDES[address]
        batch = self._batched & operands.misaligned((batch_stride,), alignment)
        return operands.misaligned((address, stride), alignment) | batch

    def _either_misaligned(self, source: int, weights: int) -> Value:
        return self._misaligned(Operand.SRC, source) | self._misaligned(Operand.WEIGHTS, weights)

    def _count_teams(self) -> Value:
        """Their logarithm. A ``split`` makes as many as have room for the columns."""
        if self._chip.mxu_ports == 1:
            return Const(0)
        n, batch = self._operands[Operand.N], self._operands[Operand.BATCH]
        splits, teams = self._operands[Operand.SPLIT].any() & ~self._batched, Const(0)
        for bit in range(1, self._chip.mxu_ports.bit_length()):
            teams = Mux(batch[bit] | splits & (n <= self._chip.columns >> bit), bit, teams)
        return delayed(self._m, "teams", teams)

    def _exceeds_the_accumulators(self) -> Value:
        g, bits = self._g, exact_log2(self._g.bank_rows)
        acc, m, n = (self._operands[o] for o in (Operand.ACC, Operand.M, Operand.N))
        return (
            (m == 0)
            | m[bits + 1 :].any()
            | (acc[:bits] + m[: bits + 1] > g.bank_rows)
            | (acc >= ACCUMULATOR_BANKS * g.bank_rows)
            | (n == 0)
            | ~any_of(
                (self._operands[Operand.BATCH] == 1 << bit) & (n <= self._chip.columns >> bit)
                for bit in range(self._chip.mxu_ports.bit_length())
            )
        )

    def _block(self, layout: data.StructLayout, address: Operand) -> View:
        """The fields that all three commands have."""
        operands = self._operands
        stride, batch_stride = (operands[x] for x in _STRIDES[address])
        if address is Operand.WEIGHTS:
            team_stride = Mux(self._batched, batch_stride, 0)
        else:
            team_stride = Mux(self._batched, batch_stride, stride)
            stride = Mux(self._batched, stride, stride << self._teams)
        command = Signal(layout, name=f"{address.name.lower()}_command")
        self._m.d.comb += assign(
            command,
            offset=operands.in_vmem(address),
            stride=narrow_offset(stride[:32], self._g.bits.vmem),
            teams=self._teams,
            team_stride=team_stride,
            last_column=operands[Operand.N] - 1,
            accumulator=operands[Operand.ACC],
            pc=operands.request.pc,
        )
        return command

    def _last_row(self) -> Value:
        """Among those of all teams."""
        return (self._operands[Operand.M] << Mux(self._batched, self._teams, 0)) - 1

    def _tiles(self, layout: data.StructLayout, address: Operand) -> View:
        operands, of_weights = self._operands, address is Operand.WEIGHTS
        command = self._block(layout, address)
        dtype = operands.request.w_type if of_weights else operands.request.a_type
        if of_weights and self._g.unpacks:
            last = narrow_count((operands[Operand.LENGTH] - 1)[:K_BITS], self._g.bits.depth)
            self._m.d.comb += assign(
                command, packed=Mux(self._packed, dtype, 0), last_in_group=last
            )
        dtype = Mux(self._packed, _BF16, dtype) if self._g.unpacks else dtype
        k = operands[Operand.K][:K_BITS]
        depth = self._g.by_format(dtype, lambda f: k << exact_log2(f.element_bytes))
        self._m.d.comb += assign(
            command,
            dtype=dtype,
            last_byte=narrow_count((depth - 1)[: K_BITS + 1], self._g.bits.depth),
            last_line=operands[Operand.N] - 1 if of_weights else self._last_row(),
            accumulate=operands[Operand.ACCUMULATE].any(),
        )
        return command
