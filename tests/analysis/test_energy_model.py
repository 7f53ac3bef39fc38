"""Energy from counters, and the tables that price it. tests/flow checks it against netlists."""

import subprocess
import sys

import pytest

from tpugen import InputError, load_chip
from tpugen.analysis.energy import Table, check_counters, joules, load_table
from tpugen.analysis.energy.memories import ram_byte
from tpugen.analysis.energy.table import DEFAULT_TABLE
from tpugen.arch.chip_file import PRESETS
from tpugen.arch.formats import BF16

TABLE = load_table(None)
V5E = load_chip("v5e")


def at_peak(chip, format, cycles=1000):
    counters = {f"macs_{format.name}": chip.peak_macs(format) * cycles}
    return joules(chip, counters | {"matmul_busy": chip.cores * cycles}, cycles, TABLE)


def test_a_run_by_hand():
    prices = {"byte.hbm": 40, "byte.link": 20, "cells.mac_bf16": 0.5, "lanes.step": 2}
    table = Table(dict.fromkeys(TABLE.picojoules, 0) | prices, logic_scale=3)
    counters = {"hbm_read_bytes": 100, "hbm_write_bytes": 20, "sparse_read_bytes": 5}
    counters |= {"sent_bytes": 7, "macs_bf16": 1000, "vector_busy": 50, "vector_stalled": 10}
    found = joules(load_chip("v4", 4), counters, 100, table)
    expected = {"HBM": 125 * 40, "links": 7 * 20, "MXUs": 3 * 500, "vector unit": 3 * 2 * 4 * 40}
    assert {part: 1e12 * x for part, x in found.items() if x} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counter", "parts"),
    [
        ("macs_int8", {"MXUs", "VMEM"}),
        ("matmul_busy", {"MXUs"}),
        ("weights_busy", {"MXUs", "VMEM"}),
        ("drain_busy", {"MXUs", "VMEM"}),
        ("vector_busy", {"vector unit", "VMEM"}),
        ("instructions", {"control"}),
        ("hbm_write_bytes", {"HBM", "DMA", "VMEM"}),
        ("sent_bytes", {"links", "VMEM"}),
        ("sparse_read_bytes", {"HBM", "DMA", "SparseCores"}),
    ],
)
def test_where_a_counters_energy_goes(counter, parts):
    found = joules(load_chip("v4"), {counter: 1000}, 0, TABLE)
    assert {part for part, energy in found.items() if energy} == parts


def test_only_the_parts_that_a_chip_has_are_named():
    common = {"MXUs", "vector unit", "VMEM", "DMA", "control", "HBM"}
    assert set(joules(load_chip("v1"), {}, 1, TABLE)) == common
    assert set(joules(load_chip("v4"), {}, 1, TABLE)) == {*common, "links", "SparseCores"}


@pytest.mark.parametrize("name", PRESETS)
def test_a_mac_at_true_size_costs_about_what_is_published(name):
    """At 7 nm a bare multiplier and adder take 0.10 pJ in int8, and 0.59 pJ in bf16.

    A cell has registers too, and every format's multiplier.
    """
    format, *_ = sorted((chip := load_chip(name)).rates, key=lambda x: x is not BF16)
    each = 1e12 * at_peak(chip, format)["MXUs"] / (1000 * chip.peak_macs(format))
    assert 0.5 < each / (0.59 if format is BF16 else 0.10) < 3


@pytest.mark.parametrize(
    ("key", "values", "part"),
    [
        ("mxus", (4, 8), "MXUs"),
        ("cores", (1, 2), "control"),
        ("sublanes", (4, 8), "vector unit"),
        ("vmem", ("16 MiB", "128 MiB"), "VMEM"),
        ("accumulators", ("256 KiB", "1 MiB"), "MXUs"),
        ("links", (4, 6), "links"),
        ("sparsecores", (1, 2), "SparseCores"),
    ],
)
def test_the_same_work_costs_more_on_more_hardware(key, values, part):
    work = {"macs_bf16": 10**6, "hbm_read_bytes": 10**4}
    less, more = (joules(load_chip("v5e", None, {key: x}), work, 100, TABLE) for x in values)
    assert more[part] > less[part]


def test_a_rams_energy_passes_through_the_cited_points():
    words = [256, 1 << 10, 2 << 10, 4 << 10, 128 << 10, 4 << 20]
    expected = [7.5 / 2, 7.5, (7.5 * 8.5) ** 0.5, 8.5, 14, 14 * 14 / 8.5]
    assert [8 * ram_byte(TABLE, depth) for depth in words] == pytest.approx(expected)


def test_what_cannot_be_priced():
    with pytest.raises(InputError, match="set counters to true"):
        check_counters(load_chip("v1", 4, {"counters": False}))
    lacking = Table({k: x for k, x in TABLE.picojoules.items() if k != "cells.mac_bf16"})
    assert joules(V5E, {"macs_int8": 1}, 1, lacking)
    with pytest.raises(InputError, match=r"no cells\.mac_bf16"):
        joules(V5E, {"macs_bf16": 1}, 1, lacking)


@pytest.mark.parametrize(
    "raw",
    [
        b"version: 1\nlogic_scale: 2\nbyte:\n  hbm: 30\n",
        b"byte.hbm: 3e1\nlogic_scale: 2.0\ncells:\n",
        b"\xef\xbb\xbf---\r\nByte:\r\n\tHBM: '30 pJ'  # ours\r\nlogic-scale: 2\r\n",
        "  logic_scale: 2\n  byte: {hbm:\u00a0030}".encode("utf-16"),
    ],
)
def test_a_users_table_changes_only_what_it_gives(raw, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(raw)
    assert load_table(tmp_path / "mine.yaml") == Table({**TABLE.picojoules, "byte.hbm": 30}, 2)


def test_the_default_is_a_table_that_users_can_copy():
    assert load_table(DEFAULT_TABLE) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one set of 'key: value' lines"),
        ("- 1", "one set of 'key: value' lines"),
        ("byte: {hbm: 1", "line 1: not valid YAML"),
        ("byte: {hmb: 1}", "did you mean 'byte.hbm'"),
        ("byte: {hbm: [1, 2]}", "byte.hbm takes a single value"),
        ("version: 2\nleakage: 1", "version must be 1"),
        ("byte.hbm: 1\nbyte: {hbm: 2}", "given twice"),
        ("logic_scale: 2 pJ", "logic_scale must be a number"),
        *((f"byte.hbm: {x}", "picojoules from 0") for x in ("-1", "nan", "inf", "1,5", "3 nJ", "")),
    ],
)
def test_a_bad_table(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        load_table(tmp_path / "mine.yaml")


def test_importing_it_needs_no_amaranth():
    code = "import sys, tpugen.analysis.energy; sys.exit('amaranth' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
