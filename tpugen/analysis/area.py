"""A quick figure for a chip's area: its arrays, lanes, crossbar and memories, without the rest."""

from dataclasses import replace
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.vector import ALUS, REGISTERS_PER_ALU, STEPS, TABLE_ENTRIES
from tpugen.arch.widths import vector_pipes, vmem_banks
from tpugen.flow.export import export
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import synthesise

GATES_PER_RAM_BIT = 0.25  # assumed: a six-transistor cell is far denser than standard cells
_GATES_PER_FLIP_FLOP = 4
# A copy of the registers for each of a bundle's five operands, and the cross-lane unit's table.
_ROWS_OF_A_PIPE = 5 * ALUS * REGISTERS_PER_ALU * STEPS + TABLE_ENTRIES
_UNMAPPED = replace(TARGETS["generic"], name="unmapped")  # ABC would take minutes over a lane


class Area(NamedTuple):
    gates: int
    ram_bits: int

    @property
    def total(self) -> int:
        return round(self.gates + GATES_PER_RAM_BIT * self.ram_bits)


def _gates(chip: Chip, block: str) -> float:
    """By Yosys. The block depends on few settings, so most chips find it in the cache."""
    keys = chip.model_dump(
        include={"formats", "adder_depth", "weight_rows", "random", "multiplier"}
    )
    alike = load_chip("v5e", 4, keys | {"mxus": 1})
    found = synthesise(export(alike, block), _UNMAPPED)
    return found.total("gates") + _GATES_PER_FLIP_FLOP * found.total("ff")


def _crossbar_gates(chip: Chip) -> int:
    """A multiplexer for each bit that a bank may give to a port, or take from one."""
    pipes, dma = vector_pipes(chip), chip.hbm_channels + bool(chip.links)
    readers = chip.mxu_ports * (1 + chip.weight_rows) + 2 * pipes + dma + 1
    writers, banks = chip.mxu_ports + pipes + dma, vmem_banks(chip)
    return 8 * chip.port_bytes * (readers * (banks - 1) + banks * (writers - 1))


def area_of(chip: Chip) -> Area:
    pipes = vector_pipes(chip)
    gates = chip.size * chip.columns * _gates(chip, "mxu_cell")
    gates += pipes * chip.lanes * _gates(chip, "vpu_lane")
    core = chip.vmem + chip.smem + chip.imem + chip.rmem + chip.mxus * chip.accumulators
    core += pipes * _ROWS_OF_A_PIPE * chip.row_bytes
    shared = chip.cmem + chip.sparsecores * chip.sparse_tiles * chip.spmem
    return Area(
        round(chip.cores * (gates + _crossbar_gates(chip))), 8 * (chip.cores * core + shared)
    )
