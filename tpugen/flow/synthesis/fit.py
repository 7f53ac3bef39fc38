"""Tells that a design is too large for a part, as early as that is known, and what to shrink."""

from collections.abc import Mapping

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.units import ceil_div
from tpugen.flow.synthesis.targets import BRAM_BITS, RESOURCES, Part

# Well under what they take on any target, so that nothing that would fit is refused.
_FLOAT_CELL_LUTS, _FLOAT_LANE_LUTS, _LANE_LUTS = 350, 2500, 300

# The settings that make each block smaller.
_KEYS = {
    "mxu": "size, mxus or accumulators",
    "vpu": "vector_lanes",
    "vmem": "vmem, vmem_banks or port_width",
    "cmem": "cmem",
    "imem": "imem",
    "rmem": "rmem",
    "smem": "smem",
    "sparse_unit": "sparsecores, sparse_tiles or spmem",
    "axi_adapter": "axi.ports or sparsecores",
    "ici": "links, to 0",
    "hbm": "hbm",
}

Blocks = Mapping[str, Mapping[str, float]]


def least_area(chip: Chip, *, hbm: bool = False) -> Blocks:
    """Lower bounds for a whole chip, from its settings alone. A board holds its ``hbm`` too."""
    cells, lanes = chip.cores * chip.mxus * chip.size**2, chip.cores * chip.lanes
    memories = {name: chip.cores * getattr(chip, name) for name in ("vmem", "imem", "rmem", "smem")}
    memories |= {"cmem": chip.cmem, "hbm": chip.hbm * hbm}
    memories |= {"sparse_unit": chip.sparsecores * chip.sparse_tiles * chip.spmem}
    memories |= {"mxu": chip.cores * chip.mxus * chip.accumulators}
    # A memory of a few rows may go into LUTs instead.
    blocks = {
        name: {"bram": ceil_div(8 * size, BRAM_BITS) * (size > 256 * chip.row_bytes)}
        for name, size in memories.items()
    }
    multipliers = max(rate * (format.name != "fp8") for format, rate in chip.rates.items())
    blocks["mxu"] |= {
        "dsp": cells * multipliers // chip.macs_per_dsp,
        "lut": cells * _FLOAT_CELL_LUTS * chip.has_floats,
    }
    blocks["vpu"] = {
        "dsp": lanes * chip.multiplier,
        "lut": lanes * (_FLOAT_LANE_LUTS if chip.has_floats else _LANE_LUTS),
    }
    return blocks


def check_fit(blocks: Blocks, part: Part, *, exact: bool) -> None:
    complaints = []
    for resource, capacity in part.capacity.items():
        uses = {name: round(block.get(resource, 0)) for name, block in blocks.items()}
        if (total := sum(uses.values())) > capacity:
            largest = sorted((name for name in uses if name in _KEYS), key=lambda n: -uses[n])[:2]
            advice = [
                f"{name} takes {uses[name]:,} (lower {_KEYS[name]})"
                for name in largest
                if uses[name]
            ]
            amount = f"{'' if exact else 'at least '}{total:,} {RESOURCES[resource]}"
            complaints.append(", and ".join([f"it needs {amount} of {capacity:,}", *advice]))
    if complaints:
        raise InputError(f"the design is too large for {part.name}: {'; '.join(complaints)}")
