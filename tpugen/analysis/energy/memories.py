"""The bytes that a run moves in RAM, and what a byte costs in a RAM of a given depth."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tpugen.analysis.energy.activity import Activity
from tpugen.analysis.energy.table import Table
from tpugen.arch.vector import REGISTERS_PER_ALU, STEPS
from tpugen.arch.widths import row_parts

_WORD_BYTES = 8  # of the RAMs that the table's figures are for
# A step reads five operands from both ALUs' registers. It is taken to write one ALU's five.
_REGISTER_BYTES = 4 * (2 * 5 + 5)


class Traffic(NamedTuple):
    part: str
    depth: int
    bytes: float


def ram_traffic(run: Activity) -> Iterator[Traffic]:
    """Queues and delay lines are left out: they are shallow."""
    chip, width = run.chip, run.chip.port_bytes
    yield Traffic("VMEM", chip.vmem // width, run.vmem_bytes)
    yield Traffic("MXUs", chip.bank_rows, 2 * 4 * run.sums)  # each sum is read, and written back
    registers = REGISTERS_PER_ALU * STEPS * row_parts(chip)
    yield Traffic("vector unit", registers, _REGISTER_BYTES * chip.lanes * run.pipe_steps)
    yield Traffic("control", chip.imem // width, width * run.count("instructions"))
    yield Traffic("SparseCores", chip.spmem // (4 * chip.sparse_lanes), 2 * run.sparse_hbm_bytes)


def ram_byte(table: Table, depth: int) -> float:
    """In picojoules. A wide RAM counts as several of the table's width, side by side.

    Between the table's sizes and above them, energy is a power of size. Below them it falls with
    the square root, as the length of a square array's wires does.
    """
    size = _WORD_BYTES * depth
    small, middle, large = (table.picojoules[f"byte.ram_{x}"] for x in ("8kib", "32kib", "1mib"))
    if size <= 8 << 10:
        return small * math.sqrt(size / (8 << 10))
    if size <= 32 << 10:
        return _along(small, middle, math.log(size / (8 << 10), 4))
    return _along(middle, large, math.log(size / (32 << 10), 32))


def _along(start: float, end: float, share: float) -> float:
    return start * (end / start) ** share if start else 0.0
