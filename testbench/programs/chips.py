"""The chips that verification runs on, some of them random."""

import random
from contextlib import suppress
from itertools import count, islice
from math import ceil

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, load_chip
from tpugen.arch.errors import InputError
from tpugen.arch.widths import vector_pipes

# For each key: values that are always legal, and one that is not, with the words of its rule.
CHOICES: dict[str, tuple[list[object], object, str]] = {
    "cores": ([1, 2, 3], 9, "from 1 to 8"),
    "mxus": ([1, 2, 3, 4, 5, 6], 0, "from 1 to 8"),
    "formats.int8": ([0, 1, 2], 3, "from 0 to 2"),
    "formats.bf16": ([0, 1], 2, "0 or 1"),
    "formats.fp8": ([0, 1, 2], 4, "from 0 to 2"),
    "packed_weights": ([True, True, False], 2, "a valid boolean"),
    "sparsecores": ([0, 1, 2, 8], 3, "0, 1, 2, 4 or 8"),
    "sparse_partitions": ([0, 1, 3, 64], 5000, "from 0 to 4096"),
    "sparse_tiles": ([1, 2], 3, "a power of two"),
    "spmem": (["32 KiB", "50 KiB"], 20_000, "whole KiB"),
    "links": ([0, 4, 6], 2, "0, 4 or 6"),
    "link_width": ([8, 16], 12, "a power of two"),
    "adder_depth": ([1, 2, 3, 4, 5], 6, "from 1 to 5"),
    "vmem": (["8 KiB", "24 KiB", "1 MiB"], 8200, "a row per bank"),
    "vmem_banks": ([1, 2, 8, 16], 3, "a power of two"),
    "cmem": ([0, "1536 B", "64 KiB"], 100, "a multiple of"),
    "accumulators": ([512, "2 KiB", "64 KiB"], "3 KiB", "a power of two"),
    "axi.data_width": ([32, 64, 128], 512, "one VMEM row"),
    "axi.addr_width": ([32, 40, 64], 65, "from 24 to 64"),
    "axi.max_burst": ([1, 4, 256], 512, "from 1 to 256"),
    "axi.ports": ([1, 2, 4], 3, "a power of two"),
}
# Widths, which must also go with each other and with those.
WIDTHS = {
    "mxu_ports": [1, 2, 4, 8],
    "weight_rows": [1, 2],
    "sublanes": [1, 1, 2, 4, 8],
    "vector_alus": [2, 4],
    "vmem_subbanks": [1, 2, 8],
    "hbm_channels": [1, 1, 2],
}
WIDE = {"mxu_ports": 4, "weight_rows": 2, "sublanes": 2, "vector_alus": 4, "vmem_subbanks": 2}
WIDE |= {"hbm_channels": 2}
# The narrow side. Most of it goes only with the least of those.
NARROW: dict[str, list[object]] = {
    "port_width": [32, 64, 128],
    "vector_lanes": [0, 1, 2],
    "narrow_control": [True, True, False],
    "macs_per_dsp": [2, 1],
    **{key: [True, False] for key in ("counters", "random", "multiplier")},
}
LEAN = {"port_width": 64, "vector_lanes": 2, "macs_per_dsp": 2, "narrow_control": True}
LEAN |= {"random": False, "axi.data_width": 32, "vmem": "64 KiB", "hbm": "256 MiB"}


def random_settings(seed: int | str) -> tuple[str, int, dict[str, object]]:
    """A preset, a size and overrides that make a legal chip."""
    r = random.Random(seed)
    while True:
        settings = {key: r.choice(legal) for key, (legal, _, _) in CHOICES.items()}
        if any(rate for key, rate in settings.items() if key.startswith("formats")):
            break
    preset, size, settings["hbm"] = r.choice(PRESETS), r.choice([4, 4, 8]), "1 GiB"
    if narrow := r.random() < 0.3:
        settings |= {"links": 0, "sparsecores": 0, "axi.data_width": 32}
    for key, widths in (NARROW if narrow else WIDTHS).items():
        for width in r.sample(widths, len(widths)):
            with suppress(InputError):
                load_chip(preset, size, settings | {key: width})
                settings[key] = width
                break
    return preset, size, settings


def small_v4(overrides: dict[str, object]) -> Chip:
    """It has every kind of block, and more than one of what takes turns."""
    settings = {"formats.fp8": 2, "mxus": 2, "links": 4, "max_pod": "4x4", "cube": 0}
    settings |= {"packed_weights": True}
    settings |= {"sparsecores": 2, "sparse_tiles": 2, "spmem": "16 KiB"}
    settings |= {"mxu_ports": 2, "weight_rows": 2, "sublanes": 2, "hbm_channels": 2}
    settings |= {"axi.data_width": 64, "axi.ports": 2, "axi.max_burst": 4}
    return load_chip("v4", 4, settings | overrides)


def _work(chip: Chip) -> float:
    """Roughly how long a cycle takes to simulate. v1 at size 4 has 3, and v4 has 22."""
    cores = chip.cores * (1 + vector_pipes(chip) + chip.mxus) * chip.size / 4
    return cores + chip.sparsecores * chip.sparse_tiles + chip.links


def campaign(seed: int, programs: int) -> dict[str, tuple[Chip, int]]:
    """Every preset at size 4, wide and lean chips, and a dozen random ones that are no larger.

    Each has some of ``programs``, and at least a hundredth.
    The rest go mostly to the chips that simulate soonest.
    """
    chips = {name: load_chip(name, 4) for name in PRESETS}
    largest = max(map(_work, chips.values()))
    chips["wide0"] = load_chip("v5e", 4, WIDE)
    chips["wide1"] = load_chip(
        "v1", 16, {"mxus": 6, "mxu_ports": 2, "sublanes": 8, "vector_alus": 4}
    )
    chips["wide2"] = load_chip("v1", 4, WIDE | {"mxus": 8, "mxu_ports": 8, "vmem_subbanks": 8})
    chips["lean0"] = load_chip("v1", 8, LEAN)
    chips["lean1"] = load_chip("v1", 16, LEAN | {"port_width": 128, "vector_lanes": 4, "mxus": 2})
    floats = {"macs_per_dsp": 1, "vector_lanes": 1, "links": 0, "mxus": 3, "multiplier": False}
    chips["lean2"] = load_chip("v5e", 4, LEAN | floats)
    drawn = (load_chip(*random_settings(f"{seed} {number}")) for number in count())
    fitting = islice((chip for chip in drawn if _work(chip) <= largest), 12)
    chips |= {f"random{number}": chip for number, chip in enumerate(fitting)}
    least = programs // 100
    share = (programs - least * len(chips)) / sum(_work(chip) ** -2 for chip in chips.values())
    return {name: (chip, least + ceil(share / _work(chip) ** 2)) for name, chip in chips.items()}
