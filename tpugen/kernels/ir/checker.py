"""Checks the kernel IR, so that a fault in tracing or in a pass is found before it is code."""

from collections.abc import Collection, Sequence

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Operand, Queue
from tpugen.kernels.ir.expressions import Variable, variables_of
from tpugen.kernels.ir.statements import (
    Borrow,
    Declare,
    Issue,
    Loop,
    Scope,
    Statement,
    Wait,
    values_of,
)


def check(chip: Chip, body: Sequence[Statement], known: Collection[Variable] = ()) -> None:
    """``known`` has the variables of the blocks round ``body``."""
    visible = set(known)
    for statement in body:
        used = {x for value in values_of(statement) for x in variables_of(value)}
        assert used <= visible, f"{statement} uses a variable outside its block"
        match statement:
            case Declare(variable):
                assert variable not in visible, "a variable is declared twice"
                visible.add(variable)
            case Issue(command, operands, dtypes):
                assert command.queue in chip.queues, f"the chip cannot {command.name}"
                assert operands.keys() <= {*command.operands, Operand.TAG}, command.name
                assert len(dtypes) == len(command.type_fields), command.name
            case Wait(queue):
                assert queue is None or isinstance(queue, Queue)
            case Loop(index):
                check(chip, statement.body, visible | {index})
            case Borrow(lent):
                check(chip, statement.body, visible - set(lent))
            case Scope():
                check(chip, statement.body, visible)
