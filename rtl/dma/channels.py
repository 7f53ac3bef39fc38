"""How two DMA engines share a copy between HBM and VMEM."""

from amaranth import Module, Signal, Value
from amaranth.utils import exact_log2

from tpugen.arch.address_map import Space
from tpugen.arch.timing import HALVED_ROWS
from tpugen.rtl.common.logic import all_of, wire
from tpugen.rtl.common.types import View
from tpugen.rtl.dma.command import LOOPS, SIDES


def share_copy(
    m: Module, command: View, part: View, channel: int, *, row_bytes: int
) -> Value | int:
    """Each takes half of a long run. Of short runs, they take every other one.

    Channel 0 takes the whole of a copy between other memories, or that is too small to share.
    """
    spaces = [command[side].space for side in SIDES]
    far = (spaces[0] == Space.HBM) & (spaces[1] == Space.VMEM)
    far |= (spaces[0] == Space.VMEM) & (spaces[1] == Space.HBM)
    bits, shared = exact_log2(row_bytes), Signal(name=f"shared{channel}")
    with m.If(command.zero | ~far):
        pass
    with m.Elif(command.length >= HALVED_ROWS * row_bytes):
        half = wire(m, f"half{channel}", command.length[bits + 1 :] << bits)
        m.d.comb += [shared.eq(1), part.length.eq(command.length - half if channel else half)]
        m.d.comb += [part[side].offset.eq(command[side].offset + half * channel) for side in SIDES]
    for loop in range(LOOPS):
        count, strides = command.counts[loop], [command[side].strides[loop] for side in SIDES]
        with m.Elif(count[1:].any() & all_of(stride[31] == stride[30] for stride in strides)):
            m.d.comb += [shared.eq(1), part.counts[loop].eq(count + (1 - channel) >> 1)]
            for side, stride in zip(SIDES, strides, strict=True):
                m.d.comb += part[side].strides[loop].eq(stride << 1)
                m.d.comb += part[side].offset.eq(command[side].offset + stride * channel)
    return shared if channel else 1
