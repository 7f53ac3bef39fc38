"""The one address map that programs and DMA commands see."""

from bisect import bisect
from enum import IntEnum


class Space(IntEnum):
    """A memory. The cores share CMEM and HBM, and each has its own of the others."""

    IMEM = 0
    RMEM = 1
    SMEM = 2
    CMEM = 3
    VMEM = 4
    HBM = 5

    @property
    def base(self) -> int:
        """The address of its first byte. Its window runs up to the next one's."""
        return _BASES[self]


_SPACES, _BASES = tuple(Space), (0, 0x0800_0000, 0x1000_0000, 0x2000_0000, 0x4000_0000, 0x8000_0000)

# Commands carry 64-bit addresses, of which this many bits are mapped.
ADDRESS_BITS = 40

# No AXI burst crosses a page, and the host places the HBM window in whole pages.
PAGE_BYTES = 4096


def locate(address: int) -> tuple[Space, int]:
    """The memory whose window holds ``address``, and the offset in it."""
    number = bisect(_BASES, address) - 1
    return _SPACES[number], address - _BASES[number]
