"""A quick figure for a whole chip's area, at any size.

Cells and lanes are synthesised, and the main memories counted. All else grows with the chip's keys,
by a table that scripts/derive_area.py fits to small chips that are synthesised whole.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.timing import BUFFERED_TILES
from tpugen.arch.vector import ALUS, REGISTERS_PER_ALU, STEPS, TABLE_ENTRIES
from tpugen.arch.widths import unpacks, vector_pipes, vmem_banks
from tpugen.flow.synthesis.targets import TARGETS

TABLE = Path(__file__).with_name("area.yaml")
GATES_PER_RAM_BIT = 0.25  # assumed: a six-transistor cell is far denser than standard cells
_GATES_PER_FLIP_FLOP = 4
# A copy of the registers for each of a bundle's five operands, and the cross-lane unit's table.
_ROWS_OF_A_PIPE = 5 * ALUS * REGISTERS_PER_ALU * STEPS + TABLE_ENTRIES
_UNMAPPED = replace(TARGETS["generic"], name="unmapped")  # ABC would take minutes over a lane
_Terms = Mapping[str, float]


class Area(NamedTuple):
    gates: int
    ram_bits: int

    @property
    def total(self) -> int:
        return round(self.gates + GATES_PER_RAM_BIT * self.ram_bits)


def synthesised(chip: Chip, block: str = "top") -> dict[str, Area]:
    """Each of its parts, by Yosys."""
    # Imported here, so that commands other than `sweep` start without Amaranth.
    from tpugen.flow.export import export
    from tpugen.flow.synthesis.yosys import synthesise

    parts = synthesise(export(chip, block), _UNMAPPED, keep_rams=True).blocks
    return {
        name: Area(
            round(x.get("gates", 0) + _GATES_PER_FLIP_FLOP * x.get("ff", 0)),
            round(x.get("ram_bits", 0)),
        )
        for name, x in parts.items()
    }


def _gates(chip: Chip, block: str) -> int:
    """The block depends on few settings, so most chips find it in the cache."""
    keys = chip.model_dump(
        include={"formats", "adder_depth", "weight_rows", "random", "multiplier"}
    )
    return sum(
        x.gates for x in synthesised(load_chip("v5e", 4, keys | {"mxus": 1}), block).values()
    )


def _arrays(chip: Chip) -> tuple[Area, _Terms]:
    cells, columns = chip.size * chip.columns, chip.columns
    tiles = BUFFERED_TILES * cells * max(rate * x.element_bytes for x, rate in chip.rates.items())
    known = Area(cells * _gates(chip, "mxu_cell"), 8 * (chip.mxus * chip.accumulators + tiles))
    terms = {"column": columns, "float_column": columns * chip.has_floats, "cell": cells}
    return known, terms


def _feeders(chip: Chip) -> tuple[Area, _Terms]:
    ports, unpacking = chip.mxu_ports, chip.columns * unpacks(chip)
    return Area(0, 0), {"port": ports, "byte": ports * chip.port_bytes, "unpacker": unpacking}


def _vector_unit(chip: Chip) -> tuple[Area, _Terms]:
    pipes, lanes = vector_pipes(chip), vector_pipes(chip) * chip.lanes
    known = Area(lanes * _gates(chip, "vpu_lane"), 8 * pipes * _ROWS_OF_A_PIPE * chip.row_bytes)
    return known, {"unit": 1, "lane": lanes, "crossing": lanes * (chip.size.bit_length() - 1)}


def _vmem(chip: Chip) -> tuple[Area, _Terms]:
    """Its crossbar has a multiplexer for each bit that a bank may give to a port, or take."""
    pipes, dma = vector_pipes(chip), chip.hbm_channels + bool(chip.links)
    readers = chip.mxu_ports * (1 + chip.weight_rows) + 2 * pipes + dma + 1
    writers, banks = chip.mxu_ports + pipes + dma, vmem_banks(chip)
    crossings = readers * (banks - 1) + banks * (writers - 1)
    terms = {"crossing_bit": 8 * chip.port_bytes * crossings, "crossing": crossings}
    return Area(0, 8 * chip.vmem), {**terms, "port_byte": (readers + writers) * chip.port_bytes}


def _dma(chip: Chip) -> tuple[Area, _Terms]:
    engines = chip.hbm_channels
    return Area(0, 0), {"engine": engines, "byte": engines * chip.port_bytes}


def _control(chip: Chip) -> tuple[Area, _Terms]:
    terms = {"unit": 1, "queue": len(chip.queues), "byte": chip.port_bytes}
    return Area(0, 8 * (chip.smem + chip.imem + chip.rmem)), terms


def _adapters(chip: Chip) -> tuple[Area, _Terms]:
    count = len(chip.axi_masters) // chip.axi.ports
    return Area(0, 8 * chip.cmem), {"adapter": count, "byte": count * chip.port_bytes}


def _links(chip: Chip) -> tuple[Area, _Terms]:
    ends, links = chip.cores * bool(chip.links), chip.links
    terms = {"end": ends, "end_byte": ends * chip.row_bytes}
    return Area(0, 0), {**terms, "link": links, "link_byte": links * chip.link_width}


def _sparsecores(chip: Chip) -> tuple[Area, _Terms]:
    tiles = chip.sparsecores * chip.sparse_tiles
    terms = {"core": chip.sparsecores, "lane": tiles * chip.sparse_lanes}
    return Area(0, 8 * tiles * chip.spmem), terms


class Region(NamedTuple):
    """``blocks`` is a pattern of Yosys's parts. The first region that fits a part has it."""

    blocks: str
    of_one: Callable[[Chip], tuple[Area, _Terms]]
    in_each_core: bool = True

    def counted(self, chip: Chip) -> tuple[Area, _Terms]:
        """What is known of its area, and how much it has of each thing that the rest grows with."""
        (known, terms), count = self.of_one(chip), chip.cores if self.in_each_core else 1
        return Area(*(count * x for x in known)), {name: count * x for name, x in terms.items()}


REGIONS = {
    "arrays": Region("mxu", _arrays),
    "feeders": Region("matrix_unit", _feeders),
    "vector unit": Region("vpu", _vector_unit),
    "VMEM": Region("vmem", _vmem),
    "DMA": Region("load|store", _dma),
    "adapters and CMEM": Region("axi|cmem", _adapters, in_each_core=False),
    "links": Region("ici|sender|receiver", _links, in_each_core=False),
    "SparseCores": Region("sparse", _sparsecores, in_each_core=False),
    "control": Region("", _control),
}


@cache
def _table() -> Mapping[str, Mapping[str, list[float]]]:
    return yaml.safe_load(TABLE.read_text())


def area_of(chip: Chip) -> Area:
    parts = list[list[float]]()
    for name, region in REGIONS.items():
        known, terms = region.counted(chip)
        parts += [[*known], *([count * x for x in _table()[name][y]] for y, count in terms.items())]
    return Area(*(round(sum(column)) for column in zip(*parts, strict=True)))
