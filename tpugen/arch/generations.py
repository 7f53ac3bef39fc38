"""The presets beside the real chips."""

import re
from collections.abc import Sequence

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESET_FOLDER, load_chip
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.arch.units import format_bytes

# In Top/s: of int8 on v1, and of bf16 on the others.
_PUBLISHED_PEAKS = {
    "v1": 92,
    "v2": 46,
    "v3": 123,
    "v4": 275,
    "v5e": 197,
    "v5p": 459,
    "v6e": 918,
    "v7": 2307,
}

# Each way, on each link. Those of v4 and v7 are known only at second hand.
PUBLISHED_LINK_GBPS = {"v2": 62, "v3": 82, "v4": 50, "v5e": 50, "v5p": 100, "v6e": 100, "v7": 100}
# To the data-centre network, for each chip, as "How to Scale Your Model" gives them.
PUBLISHED_DCN_GBPS = {"v5e": 3.125, "v5p": 6.25, "v6e": 12.5}

LEGEND = (
    "Peaks are in Top/s: 2 x MACs per cycle x the clock. The published one is for bf16, or int8 on "
    "v1. ~ marks a figure that is derived or assumed, and * one that is known only at second hand."
)

DIFFERENCES = (
    "The published structure of v6e and v7 gives half their published peak, and Google has not "
    "said why. The presets build the structure.",
    "The vector unit has `size` lanes and at most 8 sublanes. With four ALUs, a sublane runs each "
    "bundle of two on a pair of rows, where the real one has longer bundles. It has four loads and "
    "two stores for the real one's three and one, within VMEM's 32 banks.",
    "The real v1 has a fixed activation pipeline, and takes its instructions from the host. Ours "
    "has the common scalar unit, and a vector unit with only integers.",
    "From v4 on, the real MXU adds groups of products before it rounds, so its last bits differ.",
    "Accounts differ on whether v7 has int8. The preset has it.",
    "AXI stands in for PCIe and the HBM controller. The cores' ports read far faster than v1's "
    "memory unless it is throttled, and slower than that of v4 to v7. With `hbm_channels: 2` "
    "they outrun them all, and a throttled HBM then gives the published rate.",
    "v2 and v3 had an early SparseCore* whose shape is unpublished. The presets leave it out.",
    "The real SparseCore's tiles are programmable. Ours run three fixed commands, which the "
    "TensorCores' scalar units issue.",
    "A link carries a power of two of bytes per cycle, so its GB/s only come near the published "
    "ones. Its protocol is tpugen's own.",
    "Real slices of v5e and v6e wrap round only on an axis of 16, and those of v4 and later only "
    "in whole cubes. Ours may be a mesh or a torus at any shape.",
    "Energy is that of our own RTL, and does not predict the real chips' watts.",
)


def peak_tops(chip: Chip) -> dict[str, float]:
    """What the RTL's structure gives, by format."""
    return {f.name: 2 * chip.peak_macs(f) * chip.clock_ghz / 1000 for f in chip.rates}


def describe_peaks(chip: Chip) -> str:
    return ", ".join(f"{name} {tops:.4g}" for name, tops in peak_tops(chip).items())


def published_peak(chip: Chip) -> int | None:
    """The real chip's peak, if ``chip`` is a preset at its true size with nothing changed."""
    known = chip.name in _PUBLISHED_PEAKS and chip == load_chip(chip.name)
    return _PUBLISHED_PEAKS[chip.name] if known else None


def comparison(chips: Sequence[Chip]) -> list[Sequence[object]]:
    """A table with a column for each chip."""
    columns = [_figures(chip) for chip in chips]
    return [(name, *(column[name] for column in columns)) for name in columns[0]]


def _figures(chip: Chip) -> dict[str, object]:
    published, peaks = published_peak(chip), peak_tops(chip)
    preset = (PRESET_FOLDER / f"{chip.name}.yaml").read_text() if published else ""
    marks = dict(re.findall(r"(\w+):.*# ([~*])", preset))

    def marked(key: str, value: float | None) -> str:
        text = "-" if not value else f"{value:.4g}"
        return {"~": f"~{text}", "*": f"{text}*"}.get(marks.get(key, ""), text)

    return {
        "chip": chip.name,
        "MXU side": chip.size,
        "cores": chip.cores,
        "MXUs per core": chip.mxus,
        "lanes x sublanes": f"{chip.size}x{marked('sublanes', chip.sublanes)}",
        "ALUs in each": marked("vector_alus", chip.vector_alus),
        "GHz": marked("clock_ghz", chip.clock_ghz),
        "VMEM per core": format_bytes(chip.vmem),
        "CMEM": format_bytes(chip.cmem) if chip.cmem else "-",
        "SparseCores": chip.sparsecores or "-",
        "tiles x lanes": f"{chip.sparse_tiles}x{chip.sparse_lanes}" if chip.sparsecores else "-",
        "HBM": format_bytes(chip.hbm),
        "HBM GB/s": marked("hbm_gbps", chip.hbm_gbps),
        "cores' GB/s": marked("", hbm_bytes_per_cycle(chip, throttle=False) * chip.clock_ghz),
        "ICI links": chip.links or "-",
        "GB/s per link": marked("link_width", chip.links and chip.link_width * chip.clock_ghz),
        "largest pod": f"{marks.get('max_pod', '')}{chip.max_pod}" if chip.links else "-",
        **{f"{name} peak": marked(name, peaks.get(name)) for name in chip.formats},
        "published peak": published or "-",
    }
