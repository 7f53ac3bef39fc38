"""Every generation, and random chips, on the RTL."""

import random as stdlib_random
from itertools import product

import pytest

from tpugen import Device, InputError, load_chip
from tpugen.arch.chip_file import PRESETS
from tpugen.runtime.compare import compare
from tpugen.testbench.random_program import random_program
from tpugen.testbench.stimulus import kinds, operands


def check(chip, hbm, random):
    model = Device(chip, backend="model")
    with Device(chip, backend="fast", hbm=hbm) as device:
        for a_type, w_type in product(chip.dtypes, repeat=2):
            for kind in kinds(a_type) if a_type.format is w_type.format else ():
                shape = (4 * chip.cores + 1, 4 * chip.size + 1, chip.cores * chip.columns + 1)
                a, b = operands(random, kind, shape, a_type, w_type)
                name = f"{kind} {a_type.name} by {w_type.name}"
                compare({name: device.matmul(a, b)}, {name: model.matmul(a, b)})
                counter = f"macs_{a_type.format.name}"
                assert all(core[counter] for core in device.stats.core_counters), name
        for seed in random.integers(1 << 30, size=6).tolist():
            case = random_program(chip, seed)
            got, want = (d.execute(case.program, case.inputs)["memory"] for d in (device, model))
            compare({f"seed {seed}": got}, {f"seed {seed}": want})


@pytest.mark.parametrize("config", [f"{name}-4" for name in PRESETS])
def test_every_preset(chip, rough_hbm, random):
    check(chip, rough_hbm, random)


@pytest.mark.parametrize("config", ["v7-4"])
def test_fp8_takes_half_the_cycles_of_bf16(chip, random):
    device, a, cycles = Device(chip), random.integers(-8, 8, (256, 256)), {}
    for dtype in ("bf16", "fp8_e4m3,fp8_e5m2"):
        assert (device.matmul(a[:128], a, dtype) == a[:128] @ a).all()
        cycles[dtype] = device.stats.cycles
    assert cycles["fp8_e4m3,fp8_e5m2"] < 0.52 * cycles["bf16"]


# For each key: values that are always legal, and one that is not, with the words of its rule.
CHOICES = {
    "cores": ([1, 2, 3], 9, "from 1 to 8"),
    "mxus": ([1, 2, 3, 5], 0, "from 1 to 8"),
    "formats.int8": ([0, 1, 2], 3, "from 0 to 2"),
    "formats.bf16": ([0, 1], 2, "0 or 1"),
    "formats.fp8": ([0, 1, 2], 4, "from 0 to 2"),
    "sparsecores": ([0, 1, 2, 8], 3, "0, 1, 2, 4 or 8"),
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


def random_settings(seed):
    r = stdlib_random.Random(seed)
    while True:
        settings = {key: r.choice(legal) for key, (legal, _, _) in CHOICES.items()}
        if any(rate for key, rate in settings.items() if key.startswith("formats")):
            return r.choice(PRESETS), r.choice([4, 4, 8]), settings | {"hbm": "1 GiB"}


@pytest.mark.regress
@pytest.mark.parametrize("number", range(8))
def test_a_random_legal_chip(number, seed, rough_hbm, random):
    check(load_chip(*random_settings(1000 * seed + number)), rough_hbm, random)


@pytest.mark.parametrize("key", CHOICES)
def test_a_random_illegal_chip_is_refused_with_its_rule(key, seed):
    name, size, settings = random_settings(f"{seed} {key}")
    _, illegal, rule = CHOICES[key]
    load_chip(name, size, settings)
    with pytest.raises(InputError, match=f"{key} must be .*{rule}"):
        load_chip(name, size, settings | {key: illegal})
