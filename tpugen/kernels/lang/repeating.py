"""Loops round whole kernels, which go on or stop by what those compute.

Their state is in SMEM, so they take no register from the kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tpugen.arch.commands import Queue
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Word
from tpugen.kernels.ir.statements import While
from tpugen.kernels.lang.program import ProgramBuilder
from tpugen.kernels.lang.tensors import Tensor

# Among the words that a program remembers: one for every test, and a count for each depth.
_FLAG, _COUNTS = 7, range(8, 16)


@contextmanager
def repeated(
    p: ProgramBuilder, most: int | None, first: Tensor | bool, again: Tensor | bool
) -> Iterator[Expression]:
    """Gives the number of the pass. There are ``most`` at most.

    There is none unless ``first`` holds, and no more once ``again`` does not. A tensor is an int32.
    """
    k = p._emitter
    if (depth := sum(isinstance(x, While) for x in k.blocks)) == len(_COUNTS):
        raise KernelError(f"loops and conditions may nest {len(_COUNTS)} deep")
    flag, count = k.address_of(_FLAG), k.address_of(_COUNTS[depth])
    counted = most is not None and first is True and again is True

    def fetch(x: Tensor | bool) -> None:
        """Every core reads it for itself. The next barrier keeps it until they all have."""
        if isinstance(x, bool):
            return None if counted else k.write_word(flag, int(x))
        p._flights.land()
        p._make_way([x], [])
        k.barrier(p._barrier)
        k.issue("load", ticket=k.tickets[Queue.LOAD], src=x.address, dst=flag, length=4)
        k.sync(Queue.LOAD, k.tickets[Queue.LOAD])

    k.write_word(count, 0)
    fetch(first)
    condition = Word(count) < (most or 0) if counted else Word(flag) != 0
    with p._region(k.so_long_as(condition), certain=first is True):
        yield Word(count)
        k.write_word(count, Word(count) + 1)
        fetch(again)
        if most is not None and not counted:
            with k.when(Word(count) == most):
                k.write_word(flag, 0)
