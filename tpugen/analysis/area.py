"""A quick figure for a chip's area: its arrays, its lanes and its memories, without the rest."""

from dataclasses import replace
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.flow.export import export
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import synthesise

GATES_PER_RAM_BIT = 0.25  # assumed: a six-transistor cell is far denser than standard cells
_GATES_PER_FLIP_FLOP = 4
_UNMAPPED = replace(TARGETS["generic"], name="unmapped")  # ABC would take minutes over a lane


class Area(NamedTuple):
    gates: int
    ram_bits: int

    @property
    def total(self) -> int:
        return round(self.gates + GATES_PER_RAM_BIT * self.ram_bits)


def _gates(chip: Chip, block: str) -> float:
    """By Yosys. The block depends on few settings, so most chips find it in the cache."""
    alike = load_chip("v5e", 4, {"formats": chip.formats, "adder_depth": chip.adder_depth})
    found = synthesise(export(alike, block), _UNMAPPED)
    return found.total("gates") + _GATES_PER_FLIP_FLOP * found.total("ff")


def area_of(chip: Chip) -> Area:
    lanes = chip.cores * chip.size
    gates = lanes * (chip.columns * _gates(chip, "mxu_cell") + _gates(chip, "vpu_lane"))
    core = chip.vmem + chip.smem + chip.imem + chip.rmem + chip.mxus * chip.accumulators
    shared = chip.cmem + chip.sparsecores * chip.sparse_tiles * chip.spmem
    return Area(round(gates), 8 * (chip.cores * core + shared))
