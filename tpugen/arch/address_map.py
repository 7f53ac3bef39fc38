"""The one address map that programs and DMA commands see."""

from enum import IntEnum


class Space(IntEnum):
    """A memory. All but HBM are those of the core that issues the access."""

    IMEM = 0
    RMEM = 1
    SMEM = 2
    VMEM = 3
    HBM = 4

    @property
    def base(self) -> int:
        """The address of its first byte. Its window runs up to the next one's."""
        return (0x0000_0000, 0x0800_0000, 0x1000_0000, 0x4000_0000, 0x8000_0000)[self]


# Commands carry 64-bit addresses, of which this many bits are mapped.
ADDRESS_BITS = 40

# No AXI burst crosses a page, and the host places the HBM window in whole pages.
PAGE_BYTES = 4096


def locate(address: int) -> tuple[Space, int]:
    """The memory whose window holds ``address``, and the offset in it."""
    space = next(space for space in reversed(Space) if address >= space.base)
    return space, address - space.base
