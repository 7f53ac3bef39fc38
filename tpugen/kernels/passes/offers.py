"""Has a kernel share the scalar unit with a task, as its own commands keep the engines busy.

After each of its longest commands, the kernel adds that one's cycles to the task's *credit*. The
task runs whenever its credit is not negative, and pays for what it issues.
"""

from collections.abc import Iterator, Sequence

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Operand, Queue
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Value, Word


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

    def expand(statement: ir.Statement) -> Iterator[ir.Statement]:
        yield statement
        if isinstance(statement, ir.Issue) and statement.command.queue is longest:
            yield ir.Remember(credit, _cycles(chip, statement) + Word(credit))
            yield ir.When(Word(credit) >= 0, body=[switch])

    return ir.expanded(body, expand)
