"""The vector unit's commands, from the operand registers."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import ADDRESSES, SCALARS, Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.vector import BUNDLE_BYTES, EXTENT_BITS
from tpugen.rtl.common.logic import assign, wire
from tpugen.rtl.control import CoreBits, narrow_count
from tpugen.rtl.scalar.command_decoder import CommandDecoder, Operands
from tpugen.rtl.vpu.steps import vector_command


class VectorDecoder(CommandDecoder):
    def __init__(self, m: Module, operands: Operands) -> None:
        super().__init__(m, operands)
        bits = exact_log2(self._chip.size)
        last_column = wire(m, "last_column", operands[Operand.N] - 1)
        last_lane = wire(m, "last_lane", (operands[Operand.LANES] - 1)[:bits])
        routine = (operands[Operand.ROUTINE] - Space.RMEM.base)[exact_log2(BUNDLE_BYTES) : 32]
        command = Signal(self.layouts(self._chip)[Queue.VECTOR], name="vector_command")
        m.d.comb += assign(
            command,
            routine=narrow_count(routine, len(command.routine)),
            offsets=Cat(map(operands.in_vmem, ADDRESSES)),
            scalars=Cat(operands[scalar] for scalar in SCALARS),
            last_row=operands[Operand.M] - 1,
            last_pass=last_column[bits:],
            last_lane=last_lane,
            final_lane=Mux(last_column[:bits] < last_lane, last_column[:bits], last_lane),
            pc=operands.request.pc,
        )
        self.commands[Queue.VECTOR] = command

    @staticmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        return {Queue.VECTOR: vector_command(CoreBits.of(chip))}

    def checks(self, command: Command) -> dict[Cause, Value]:
        operands, size, most = self._operands, self._chip.size, 1 << EXTENT_BITS
        rows, columns = operands[Operand.M], operands[Operand.N]
        too_many = (rows > most) | (columns > most * size) | (operands[Operand.LANES] > size)
        return {
            Cause.BAD_EXTENT: (rows == 0) | (columns == 0) | too_many,
            Cause.MISALIGNED_ADDRESS: operands.misaligned((Operand.ROUTINE,), BUNDLE_BYTES),
        }
