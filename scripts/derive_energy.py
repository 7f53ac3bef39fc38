"""Writes an energy table, whose figures for logic are fitted to toggles on a Liberty library.

Each of a few small chips is synthesised with clock gates, and runs a few programs gate by gate.
Then each region's energy is fitted to the counts of its events, by non-negative least squares.
"""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from derive_area import ONE_OF_EACH
from energy_footing import scale_to_7nm
from energy_kernels import for_fitting
from scipy.optimize import nnls

import tpugen
from tpugen.analysis.energy.activity import Activity
from tpugen.analysis.energy.logic import REGIONS, logic_events
from tpugen.analysis.energy.table import DEFAULT_TABLE, TABLE_FORMAT_VERSION
from tpugen.arch.files import write_files
from tpugen.testbench.exits import exit_on_error
from tpugen.testbench.gate_level import GateLevelChip, Measurement, default_liberty

# Between them, they vary each key that the count of some event depends on.
CHIPS = (
    ("v1", 4, {}),
    ("v5e", 4, {}),
    ("v1", 8, {}),
    ("v7", 4, ONE_OF_EACH),
    ("v1", 4, {"mxus": 2, "mxu_ports": 2, "sublanes": 2, "links": 4, "link_width": 16}),
    ("v2", 4, ONE_OF_EACH | {"adder_depth": 2, "sparse_tiles": 2}),
)

_HEAD = """\
# Picojoules for each event, at about 7 nm. docs/energy.md has their meanings and sources.
# scripts/derive_energy.py wrote this from {library}, whose energies it multiplied by {scale:.3g}.
version: {version}
logic_scale: 1
byte:
  ram_8kib: 0.9375  # 7.5 for 64 bits
  ram_32kib: 1.0625  # 8.5
  ram_1mib: 1.75  # 14
  hbm: 43.75  # the middle of 250 to 450
  link: 23.3  # 1.5 to send a bit, and 1.41 to receive it
"""

Sample = tuple[Activity, Mapping[str, float]]


def sample_of(chip: tpugen.Chip, found: Measurement) -> Sample:
    """What the counters said, and the joules of each region."""
    joules = dict.fromkeys(REGIONS, 0.0)
    for path, energy in found.joules.items():
        joules[next(name for name, x in REGIONS.items() if re.search(x.blocks, path))] += energy
    return Activity(chip, found.stats.counters, found.stats.cycles or 0), joules


def _samples(liberty: Path) -> Iterator[Sample]:
    for spec in CHIPS:
        netlist = GateLevelChip(chip := tpugen.load_chip(*spec), liberty)
        for name, kernel in for_fitting(chip).items():
            print(f"{chip.name} at size {chip.size}: {name}", file=sys.stderr)
            yield sample_of(chip, netlist.measure(*kernel))


def fit(region: str, samples: Sequence[Sample]) -> dict[str, float]:
    """Joules for each event. It is the relative errors that are least, so small runs count too."""
    runs = [(logic_events(region, run), found[region]) for run, found in samples if found[region]]
    events = list({event: None for counts, _ in runs for event in counts})
    shares = np.array([[counts.get(x, 0) / joules for x in events] for counts, joules in runs])
    norms = np.linalg.norm(shares, axis=0)
    return dict(zip(events, nnls(shares / norms, np.ones(len(runs)))[0] / norms, strict=True))


def table_text(samples: Sequence[Sample], liberty: Path) -> str:
    scale = scale_to_7nm(liberty)
    text = _HEAD.format(library=liberty.name, scale=scale, version=TABLE_FORMAT_VERSION)
    for region in REGIONS:
        text += f"{region}:\n"
        for event, joules in fit(region, samples).items():
            text += f"  {event.partition('.')[2]}: {1e12 * scale * joules:.3g}\n"
    return text


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--liberty", type=Path, help="by default, the OSU 180 nm library")
    parser.add_argument("--output", "-o", type=Path, default=DEFAULT_TABLE, help="by default, ours")
    arguments = parser.parse_args()
    liberty = arguments.liberty or default_liberty()
    write_files({arguments.output: table_text(list(_samples(liberty)), liberty).encode()})


if __name__ == "__main__":
    main()
