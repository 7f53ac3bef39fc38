"""Every generation, and random chips, on the RTL."""

from itertools import product

import pytest

from tpugen import Device, InputError, load_chip
from tpugen.arch.chip_file import PRESETS
from tpugen.runtime.backends.verilator import Simulator
from tpugen.runtime.compare import compare
from tpugen.testbench.programs.chips import CHOICES, random_settings
from tpugen.testbench.programs.trials import run_trial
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
                if chip.counters:
                    counter = f"macs_{a_type.format.name}"
                    assert all(core[counter] for core in device.stats.core_counters), name
    simulator = Simulator(chip, fast=True)
    for seed in random.integers(1 << 30, size=4).tolist():
        run_trial(chip, seed, simulator)


@pytest.mark.worth_a_build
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
