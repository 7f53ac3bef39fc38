"""A program that copies bytes from anywhere in HBM to anywhere else in it."""

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.program import Program

_REACH = 1 << 30  # a loop stays within one stretch of this size, so its high words stay the same
_LONGEST_PIECE = 64 << 10


def copy_program(chip: Chip, source: int, target: int, count: int) -> Program:
    """From one offset to another. It starts at the end, so bytes may slide up over themselves."""
    assert 0 < count == last_stretch(source, target, count)
    (src_hi, src), (dst_hi, dst) = (divmod(Space.HBM.base + x, 1 << 32) for x in (source, target))
    piece = min(1 << (chip.vmem // 2).bit_length() - 1, _LONGEST_PIECE)
    k = KernelBuilder(chip)
    halves = k.vmem(2 * piece)
    with k.when(k.core_id() == 0):
        loaded, stored, before = (k.variable(0) for _ in range(3))
        with k.loop(0, count, piece) as done:
            at = (count - 1) // piece * piece - done
            half, length = (done & piece) + halves, k.minimum(piece, count - at)
            k.wait(Queue.LOAD, Queue.STORE, before)
            k.issue("load", ticket=loaded, src=at + src, src_hi=src_hi, dst=half, length=length)
            k.assign(before, stored)
            k.wait(Queue.STORE, Queue.LOAD, loaded)
            k.issue("store", ticket=stored, src=half, dst=at + dst, dst_hi=dst_hi, length=length)
    return k.build()


def last_stretch(source: int, target: int, count: int) -> int:
    """How many bytes at the end of a copy one program can take."""
    return min(count, *((offset + count - 1) % _REACH + 1 for offset in (source, target)))
