"""The DMA engines' commands, from the operand registers."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data

from tpugen.arch.chip import Chip
from tpugen.arch.commands import COUNTS, DST_STRIDES, SRC_STRIDES, Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.rtl.common.logic import any_of, assign
from tpugen.rtl.common.types import Statements, View
from tpugen.rtl.control import CopyBits, narrow_count, narrow_offset
from tpugen.rtl.dma.command import dma_command
from tpugen.rtl.scalar.command_decoder import Address, CommandDecoder, Operands

_EXTENTS = (Operand.LENGTH, *COUNTS)


class DmaDecoder(CommandDecoder):
    def __init__(self, m: Module, operands: Operands) -> None:
        super().__init__(m, operands)
        for queue, layout in self.layouts(self._chip).items():
            self.commands[queue] = decode_copy(m, queue.name.lower(), operands, layout)

    @staticmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        return {queue: dma_command(CopyBits.of(chip, queue)) for queue in (Queue.LOAD, Queue.STORE)}

    def checks(self, command: Command) -> dict[Cause, Value]:
        return check_copy(command, self._operands, self._operands.destination)

    def specialise(self, command: Command) -> Statements:
        return [self.commands[command.queue].zero.eq(not command.sources)]


def decode_copy(m: Module, name: str, operands: Operands, layout: data.StructLayout) -> View:
    command = Signal(layout, name=f"{name}_copy")
    for side, address, strides in (
        (command.source, operands.source, SRC_STRIDES),
        (command.destination, operands.destination, DST_STRIDES),
    ):
        m.d.comb += assign(
            side,
            space=address.late_space,
            offset=narrow_offset(address.offset, len(side.offset)),
            strides=Cat(narrow_offset(operands[x], len(side.offset)) for x in strides),
        )
    length, *counts = (narrow_count(operands[x], len(command.length)) for x in _EXTENTS)
    m.d.comb += assign(command, length=length, counts=Cat(counts), pc=operands.request.pc)
    return command


def check_copy(command: Command, operands: Operands, destination: Address) -> dict[Cause, Value]:
    """Each side must start in a memory that the command reaches. The engine checks the rest."""
    sides = [(destination, command.destinations), (operands.source, command.sources)]
    return {
        Cause.BAD_EXTENT: any_of(operands[x] == 0 for x in _EXTENTS),
        Cause.ADDRESS_OUT_OF_RANGE: any_of(
            side.unmapped | ~any_of(side.space == s for s in allowed if s in operands.chip.spaces)
            for side, allowed in sides
            if allowed
        ),
    }
