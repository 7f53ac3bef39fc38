"""The keys that make a chip wider or narrower: their rules, and how presets scale them."""

import re

import pytest

from tpugen import InputError, load_chip
from tpugen.arch.chip_file import PRESETS
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.testbench.programs.chips import LEAN, WIDE

LEAST = dict.fromkeys(WIDE, 1) | {"vector_alus": 2}


def widths(chip):
    return chip.model_dump(include=set(WIDE))


def macs_for_each_alu(chip):
    return chip.mxus * chip.size / chip.sublanes / chip.vector_alus


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_keeps_its_balance_down_to_size_8(name):
    true = load_chip(name)
    assert macs_for_each_alu(load_chip(name, 64)) == macs_for_each_alu(true)
    assert macs_for_each_alu(load_chip(name, 16)) <= macs_for_each_alu(true)
    assert widths(load_chip(name, 8)) == widths(load_chip(name, 4)) == LEAST


@pytest.mark.parametrize("name", PRESETS)
def test_two_channels_reach_the_published_bandwidth(name):
    chip = load_chip(name, overrides={"hbm_channels": 2})
    assert hbm_bytes_per_cycle(chip, throttle=False) * chip.clock_ghz >= chip.hbm_gbps
    assert set(chip.axi_masters) > set(load_chip(name).axi_masters)


def test_widths_change_no_hash():
    plain, wide = load_chip("v5e", 4), load_chip("v5e", 4, WIDE)
    assert (wide.config_hash, wide.kernel_target) == (plain.config_hash, plain.kernel_target)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"mxus": 1}, {"mxu_ports": 1, "weight_rows": 2}),
        ({"mxus": 3}, {"mxu_ports": 1, "weight_rows": 1}),
        ({"mxus": 6}, {"mxu_ports": 2, "weight_rows": 1}),
        ({"mxu_ports": 2}, {"weight_rows": 1}),
        ({"vmem_banks": 16}, {"vmem_subbanks": 2}),
        ({"vmem": "34 KiB"}, {"vmem_subbanks": 1}),
    ],
)
def test_inherited_widths_give_way(change, expected):
    for source in ("v5e", load_chip("v5e")):
        assert expected.items() <= widths(load_chip(source, overrides=change)).items()


@pytest.mark.parametrize(
    ("settings", "rule", "key"),
    [
        ({"mxus": 6, "mxu_ports": 4}, r"must divide the 6 MXUs.*; (\d) would", "mxu_ports"),
        ({"weight_rows": 2}, r"a port for each.* or mxu_ports to (\d)", "mxu_ports"),
        ({"mxus": 3, "weight_rows": 2}, r"set weight_rows to (\d)$", "weight_rows"),
        ({"sublanes": 4, "vector_alus": 4}, r"sublanes must be at most (\d)", "sublanes"),
        ({"vmem_banks": 8, "vmem_subbanks": 8}, r"must be at most (\d)", "vmem_subbanks"),
        ({"vmem": 1040 * 4, "vmem_subbanks": 2}, r"must be at most (\d)", "vmem_subbanks"),
        ({"vector_alus": 3}, r"a power of two from (\d)", "vector_alus"),
    ],
)
def test_an_impossible_mix_is_refused_with_a_value_that_works(settings, rule, key):
    with pytest.raises(InputError, match=rule) as refusal:
        load_chip("v5e", 4, settings)
    assert load_chip("v5e", 4, settings | {key: re.search(rule, str(refusal.value))[1]})


def test_a_narrow_chip_takes_no_width_from_its_preset():
    chip = load_chip("v1", 64, {"port_width": 512, "axi.data_width": 128})
    assert (widths(chip) | {"vmem_subbanks": 1}, chip.lanes) == (LEAST, 16)
    assert load_chip("v1", overrides={"vector_lanes": 64}).sublanes == 1


@pytest.mark.parametrize(
    ("settings", "rule", "key"),
    [
        ({"port_width": 32}, r"port_width must be a power of two from (\d+)", "port_width"),
        ({"port_width": 96}, r"port_width must be .* to (\d+), not 96", "port_width"),
        ({"port_width": 7}, r"port_width must be .* to (\d+), not 7", "port_width"),
        ({"axi.data_width": 128}, r"at most the port_width, (\d+)", "axi.data_width"),
        ({"vector_lanes": 4}, r"vector_lanes must be .* to (\d+)", "vector_lanes"),
        ({"vector_lanes": 3}, r"vector_lanes must be a power of two from (\d+)", "vector_lanes"),
        ({"links": 4}, r"port_width of 64 does not go with links of 4; set links to (\d)", "links"),
        ({"port_width": 0, "sublanes": 2}, r"vector_lanes of 2 .* sublanes to (\d)", "sublanes"),
        ({"formats.bf16": 1, "port_width": 128}, r"one int8 MAC.*set it to (\d)", "macs_per_dsp"),
    ],
)
def test_an_impossible_narrow_chip_is_refused_likewise(settings, rule, key):
    with pytest.raises(InputError, match=rule) as refusal:
        load_chip("v1", 8, LEAN | settings)
    assert load_chip("v1", 8, LEAN | settings | {key: re.search(rule, str(refusal.value))[1]})
