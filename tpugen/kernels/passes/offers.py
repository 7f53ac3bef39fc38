"""Has a kernel share the scalar unit with a task, as its own commands keep the engines busy.

The kernel adds the cycles of its longest commands to the task's *credit*, and those of short ones
several at a time. The task runs whenever its credit is not negative, and pays for what it issues.
"""

from collections.abc import Sequence

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Operand, Queue
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Expression, Value, Word

_LEAST = 256  # cycles that are worth an offer


def _cycles(chip: Chip, issue: ir.Issue) -> Value:
    """Roughly, and rather too few."""
    rows, queue = issue.operands.get(Operand.M, 1), issue.command.queue
    if queue is Queue.MATMUL:
        depth = chip.tile_depth(issue.dtypes[0].format)
        return (issue.operands[Operand.K] + (depth - 1)) // depth * rows
    return (issue.operands[Operand.N] + (chip.size - 1)) // chip.size * rows // chip.sublanes


def with_offers(
    chip: Chip, body: Sequence[ir.Statement], credit: int, switch: ir.Switch
) -> list[ir.Statement]:
    """``credit`` is the address of that word."""
    queues = {x.command.queue for x in ir.walk(body) if isinstance(x, ir.Issue)}
    longest = Queue.MATMUL if Queue.MATMUL in queues else Queue.VECTOR

    def offer(cycles: Value) -> list[ir.Statement]:
        return [
            ir.Remember(credit, cycles + Word(credit)),
            ir.When(Word(credit) >= 0, body=[switch]),
        ]

    def block(body: Sequence[ir.Statement]) -> tuple[list[ir.Statement], int]:
        """With the cycles that it has yet to offer."""
        new, owed = list[ir.Statement](), 0
        for x in body:
            cycles: Value = 0
            if isinstance(x, ir.Scope):
                inner, cycles = block(x.body)
                if isinstance(x, ir.Loop) and cycles:
                    is_short = x.passes is not None and x.passes * cycles <= 4 * _LEAST
                    inner += [] if is_short else offer(cycles)
                    cycles *= x.passes or 0 if is_short else 0
                x = x.with_body(inner)
            elif isinstance(x, ir.Issue) and x.command.queue is longest:
                cycles = _cycles(chip, x)
            new.append(x)
            if isinstance(cycles, Expression) or owed + cycles >= _LEAST:
                new, owed = [*new, *offer(cycles + owed)], 0
            else:
                owed += cycles
        return new, owed

    new, owed = block(body)
    return new + offer(owed) if owed else new
