"""A chip on an FPGA board: its clock, and the protocol of its UART.

The host sends a request and waits for the whole reply. A request is a byte of ``Request`` flags,
four bytes of address, a byte with the count less one, and for a write that many bytes. The reply
has the bytes of a read, and then the sum of every byte so far in both directions. That sum is
inverted if the chip refused. Words are little-endian, and a register's count is always four.
"""

from enum import IntFlag

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError

CLOCK_MHZ = 50
BAUD = 2_000_000
BIT_CYCLES = CLOCK_MHZ * 1_000_000 // BAUD
MOST_BYTES = 256
# After this long without a byte, about 84 ms, the board forgets a request that it has only part of.
PATIENCE_CYCLES = 1 << 22


class Request(IntFlag):
    WRITE = 1
    REGISTER = 2  # or else HBM


def check_board(chip: Chip) -> None:
    if len(chip.axi_masters) != 1 or chip.links:
        raise InputError(
            "a board takes a chip with one AXI master and no links; set cores=1, sparsecores=0, "
            "axi.ports=1, hbm_channels=1 and links=0"
        )
    if chip.hbm.bit_count() != 1 or chip.hbm > 1 << 24:
        raise InputError("a board's HBM is block RAM; set hbm to a power of two, such as 128 KiB")
