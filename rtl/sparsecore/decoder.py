"""The SparseCores' commands, from the operand registers."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.sparse import ROLES
from tpugen.rtl.common.types import Statements
from tpugen.rtl.scalar.command_decoder import CommandDecoder, Operands
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND, Verb

_VERBS = {"embed": Verb.LOOKUP, "embed.update": Verb.UPDATE, "embed.pin": Verb.PIN}


class SparseDecoder(CommandDecoder):
    def __init__(self, m: Module, operands: Operands) -> None:
        super().__init__(m, operands)
        self.commands[Queue.SPARSE] = command = Signal(SPARSE_COMMAND, name="sparse_command")
        for name, role in ROLES.items():
            m.d.comb += command[name].eq(Cat(operands[Operand[x.upper()]] for x in role.operands))
        m.d.comb += command.pc.eq(operands.request.pc)

    @staticmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        return {Queue.SPARSE: SPARSE_COMMAND}

    def checks(self, command: Command) -> dict[Cause, Value]:
        """None here: the hub checks each command, with one copy of that logic for all cores."""
        return {}

    def specialise(self, command: Command) -> Statements:
        return [self.commands[Queue.SPARSE].verb.eq(_VERBS[command.name])]
