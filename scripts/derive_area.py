"""Writes the table behind a sweep's areas. It is fitted to small chips that Yosys takes whole."""

import re

import numpy as np
from scipy.optimize import nnls

import tpugen
from tpugen.analysis.area import REGIONS, TABLE, synthesised
from tpugen.arch.files import write_files

ONE_OF_EACH = {"cores": 1, "mxus": 1, "sparsecores": 1, "links": 0}
_WIDE = {"mxus": 4, "mxu_ports": 2, "sublanes": 2, "hbm_channels": 2}
# Between them, they vary all that a region grows with.
_FITTED = (
    ("v1", 4, {}),
    ("v5e", 4, {}),
    ("v1", 16, {}),
    ("v7", 4, ONE_OF_EACH),
    ("v1", 8, _WIDE | {"links": 4, "link_width": 16}),
    ("v2", 8, ONE_OF_EACH | {"sparse_tiles": 4, "sparse_lanes": 4, "links": 6}),
    ("v1", 32, {"mxus": 1, "links": 4, "link_width": 64, "weight_rows": 2}),
)
_HEAD = (
    "# Gates and bits of RAM for each thing that area.py counts. scripts/derive_area.py wrote it.\n"
)


def _by_region(chip: tpugen.Chip) -> dict[str, np.ndarray]:
    found = {name: np.zeros(2) for name in REGIONS}
    for block, area in synthesised(chip).items():
        found[next(name for name, x in REGIONS.items() if re.match(x.blocks, block))] += area
    return found


def main() -> None:
    """It is the relative errors that are least, so small chips count too."""
    chips, text = [tpugen.load_chip(*spec) for spec in _FITTED], _HEAD
    measured = list(map(_by_region, chips))
    for name, region in REGIONS.items():
        known, terms = zip(*map(region.counted, chips), strict=True)
        whole, counts = np.array([x[name] for x in measured]), [[*x.values()] for x in terms]
        sides = zip((whole - known).T, np.maximum(whole, 1).T, strict=True)
        fits = [nnls(np.array(counts) / size[:, None], rest / size)[0] for rest, size in sides]
        lines = zip(terms[0], *fits, strict=True)
        text += f"{name}:\n" + "".join(f"  {x}: [{a:.2f}, {b:.2f}]\n" for x, a, b in lines)
    write_files({TABLE: text.encode()})


if __name__ == "__main__":
    main()
