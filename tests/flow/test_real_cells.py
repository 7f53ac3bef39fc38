"""OpenSTA itself, and whole chips on a real library. `make cells` installs both."""

import importlib
import json
from pathlib import Path

import pytest

from tpugen import load_chip
from tpugen.cli import main
from tpugen.testbench.gate_level import default_liberty

pytestmark = pytest.mark.regress
TOY = Path(__file__).with_name("toy.lib")


def synth(capsys, block, liberty, *options, status=0):
    common = ["v1", "--size=4", f"--block={block}", "--target=generic", f"--liberty={liberty}"]
    assert main(["synth", *common, *options, "--json"]) == status
    return capsys.readouterr()


@pytest.mark.parametrize("block", ["mxu_cell", "mxu"])
def test_timing_and_power(block, capsys):
    plain, gated = (
        json.loads(synth(capsys, block, default_liberty(), *options).out)
        for options in ((), ("--clock-gates",))
    )
    for report in (plain, gated):
        period = 1000 / report["fmax_mhz"]
        assert 3 < period < 8  # some thirty gates at 180 nm
        assert report["critical_path"][-1][0] == pytest.approx(period, abs=0.4)  # less the setup
        assert 0.2e-12 < report["power_watts"] * period * 1e-9 / report["ff"] < 0.8e-12
    assert gated["area"] < plain["area"]


def test_a_library_in_other_units(capsys):
    """Its gates take some 20 ps each, and its flip-flops have 2 fF on their clocks, at 2 V."""
    report = json.loads(synth(capsys, "mxu_cell", TOY).out)
    assert 0.5 < 1000 / report["fmax_mhz"] < 2
    assert 1e-15 < report["power_watts"] / (1e6 * report["fmax_mhz"]) / report["ff"] < 1e-13


def test_a_library_that_only_opensta_refuses(capsys, tmp_path):
    broken = TOY.read_text().replace("nom_voltage", "include_file (absent.lib);\n  nom_voltage")
    (tmp_path / "cells.lib").write_text(broken)
    printed, complaint = synth(capsys, "mxu_cell", tmp_path / "cells.lib", status=3)
    assert "absent.lib" in complaint and "fmax_mhz" not in printed


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("bench_energy")


@pytest.mark.parametrize("name", ["v1", "v5e"])
def test_the_energy_table_fits_todays_netlist(name, bench):
    """Each kernel also runs on the gated netlist, and must give the model's bits.

    If a change to the RTL fails this, scripts/derive_energy.py writes the table again.
    """
    results = [x for x in bench.against_toggles(load_chip(name, 4)) if x.target]
    assert len(results) == 5 and all(x.met for x in results), results


@pytest.mark.parametrize("name", ["v1", "v5e"])
def test_idle_cells_and_lanes_take_little_power(name, bench):
    results = list(bench.idle_shares(load_chip(name, 4), clock_gates=True))
    assert len(results) == 2 and all(x.met for x in results), results
