"""The bits of the addresses, strides and counts that commands carry to the engines.

Programs give 32 or 40. With ``narrow_control``, an offset has the bits of its largest memory and
two more, which are zero while it lies inside. One step from inside, up or down, cannot wrap back
in, and an engine stops at its first step outside. So results and faults stay what they were.

Such control also does without some skid buffers, which buy speed of clock with a LUT for each bit.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from amaranth import Cat, Mux, Value
from amaranth.utils import ceil_log2

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import K_BITS, Queue, reach
from tpugen.arch.vector import BUNDLE_BYTES
from tpugen.rtl.engine import PC_BITS

GUARD_BITS = 2


def _offset_bits(chip: Chip, spaces: Iterable[Space]) -> int:
    return min(ceil_log2(max(map(chip.capacity, spaces))) + GUARD_BITS, ADDRESS_BITS)


@dataclass(frozen=True)
class CoreBits:
    """For the MXUs and the vector unit. ``depth`` counts K's bytes, and ``routine`` bundles."""

    pc: int = PC_BITS
    vmem: int = 32
    depth: int = K_BITS + 1
    routine: int = 27
    is_narrow: bool = False

    @classmethod
    def of(cls, chip: Chip) -> Self:
        if not chip.narrow_control:
            return cls()
        vmem, routine = _offset_bits(chip, [Space.VMEM]), ceil_log2(chip.rmem // BUNDLE_BYTES) + 1
        return cls(ceil_log2(chip.imem), vmem, min(vmem - 1, cls.depth), routine, is_narrow=True)


@dataclass(frozen=True)
class CopyBits:
    """For a DMA engine, with the offsets of each side."""

    pc: int = PC_BITS
    source: int = ADDRESS_BITS
    destination: int = ADDRESS_BITS
    is_narrow: bool = False

    @classmethod
    def of(cls, chip: Chip, queue: Queue) -> Self:
        if not chip.narrow_control:
            return cls()
        source, destination = (_offset_bits(chip, spaces) for spaces in reach(queue, chip.spaces))
        return cls(ceil_log2(chip.imem), source, destination, is_narrow=True)

    @property
    def count(self) -> int:
        """Of a length too. A copy writes no byte twice, so its destination bounds both."""
        return min(self.destination, 32)


def hbm_in_reach(chip: Chip, limit: Value) -> Value:
    """In bytes. Narrow offsets end at ``hbm``, rounded up to a power of two."""
    bits = ceil_log2(chip.hbm)
    return Mux(limit[bits:].any(), 1 << bits, limit[:bits]) if chip.narrow_control else limit


def narrow_offset(value: Value, bits: int) -> Value:
    """An offset or a stride in ``bits``. One that is too far for any memory stays so."""
    if bits >= len(value):
        return value
    low, high = value[: bits - GUARD_BITS], value[bits - GUARD_BITS :]
    return Cat(low, high.all(), high.any())


def narrow_count(value: Value, bits: int) -> Value:
    """A count in ``bits``. One that needs the top bit, or more, keeps that set."""
    return value if bits >= len(value) else Cat(value[: bits - 1], value[bits - 1 :].any())
