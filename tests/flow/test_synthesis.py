"""Synthesis: budgets, netlists that still work, and designs that do not fit."""

import json
from pathlib import Path

import pytest

from tpugen import InputError, load_chip
from tpugen.cli import main
from tpugen.flow.export import export
from tpugen.flow.synthesis.implement import implement
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import NETLIST, synthesise
from tpugen.testbench import run_bench

CHIPS = Path(__file__).parents[2] / "examples" / "chips"
slow = pytest.mark.regress

# Of ulx3s.yaml on xc7. LUTs have 3% to spare, as ABC's result moves that much with any change.
BUDGET = {"lut": 12_800, "dsp": 30, "bram": 63}


def test_a_small_chip_keeps_to_its_budget():
    found = implement(load_chip(CHIPS / "ulx3s.yaml"), "xc7").synthesis
    used = {resource: found.total(resource) for resource in BUDGET}
    assert all(
        0.9 * BUDGET[resource] < used[resource] <= BUDGET[resource] for resource in BUDGET
    ), used
    # Every large memory is in block RAM, and no LUTs stand in for one.
    for block, kib in {"vmem": 32, "imem": 16, "rmem": 16, "smem": 16, "mxu": 8}.items():
        assert found.blocks[block]["bram"] * 18 >= 8 * kib, block
    assert found.blocks["mxu"]["dsp"] == 16


@pytest.mark.parametrize(
    ("spec", "block", "simulator"),
    [
        (("v1", 4, {"macs_per_dsp": 2}), "mxu", "icarus"),
        pytest.param(("v1", 4), "mxu", "icarus", marks=slow),
        pytest.param((CHIPS / "zynq-7020.yaml",), "mxu", "verilator", marks=slow),
        pytest.param(("v5e", 4), "mxu", "verilator", marks=slow),
        pytest.param(("v1", 4), "top", "verilator", marks=slow),
    ],
)
def test_a_netlist_multiplies_negative_numbers(spec, block, simulator, seed, tmp_path):
    """These benches run matmuls of full-range operands, and of the worst, against the model."""
    chip = load_chip(*spec)
    folder = synthesise(export(chip, block), TARGETS["xc7"], keep_rams=True).folder
    assert "DSP48E1" in (folder / NETLIST).read_text()
    sources = sorted(folder.glob("*.v"))
    assert run_bench(block, chip, sources, simulator=simulator, seed=seed, folder=tmp_path).passed


LIBERTY = """library(tiny) {
  cell(BUF) { area: 2; pin(A) { direction: input; } pin(Y) { direction: output; function: "A"; } }
  cell(NOT) { area: 1; pin(A) { direction: input; } pin(Y) { direction: output; function: "A'"; } }
  cell(NAND) { area: 3; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "(A*B)'"; } }
  cell(NOR) { area: 3; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "(A+B)'"; } }
  cell(DFF) { area: 1000000; ff(IQ, IQN) { clocked_on: C; next_state: D; }
    pin(C) { direction: input; clock: true; } pin(D) { direction: input; }
    pin(OUT) { direction: output; function: "IQ"; } }
}"""


def synth(capsys, *arguments):
    assert main(["synth", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_generic_gates_leave_the_rams_apart(tmp_path, capsys):
    (library := tmp_path / "my cells.lib").write_text(LIBERTY)
    common = ("v1", "--size", 4, "--block", "smem", "--target", "generic")
    plain, mapped = synth(capsys, *common), synth(capsys, *common, "--liberty", library)
    assert plain["ram_bits"] == mapped["ram_bits"] == 8 * (16 << 10) + 8 * 129
    assert plain["blocks"]["ram"]["ram_bits"] == 8 * (16 << 10) and plain["gates"] > 500
    assert mapped["area"] // 1_000_000 == mapped["ff"] == plain["ff"]
    assert mapped["fmax_mhz"] is mapped["power_watts"] is None  # this library has no delays


@slow
def test_a_block_is_routed(tmp_path, capsys):
    report = synth(capsys, "v2", "--size", 4, "--block", "float_adder", "--route", "-o", tmp_path)
    times, names = zip(*report["critical_path"], strict=True)
    assert times[-1] == pytest.approx(1000 / report["fmax_mhz"], rel=0.05) and list(
        times
    ) == sorted(times)
    assert not any("LUT4" in name for name in names) and (tmp_path / "nextpnr.log").exists()


@slow
@pytest.mark.parametrize(
    ("name", "part", "macs", "budget"),
    [
        ("zynq-7020", "xc7z020", 256, {"lut": 28_000, "dsp": 160, "bram": 260}),
        ("artix-35t", "xc7a35t", 64, {"lut": 18_000, "dsp": 60, "bram": 90}),
        ("artix-200t", "xc7a200t", 1024, {"lut": 100_000}),
    ],
)
def test_the_examples_keep_to_their_budgets(name, part, macs, budget):
    found = implement(chip := load_chip(CHIPS / f"{name}.yaml"), None, part=part).synthesis
    assert chip.size * chip.columns == macs == 2 * found.blocks["mxu"]["dsp"]
    assert all(found.total(resource) <= most for resource, most in budget.items()), found.blocks


@pytest.mark.parametrize(
    ("chip", "options", "message"),
    [
        (
            ("v1", 256),
            {"routed": True},
            r"at least 65,792 DSPs of 156, and mxu takes 65,536 \(lower size",
        ),
        (("v5e", 16), {"part": "xc7z020"}, r"block RAMs of 280, and vmem takes 911 \(lower vmem"),
        (("v1", 4), {}, "give --target"),
        (("v1", 4), {"target": "xc7", "routed": True}, "only ecp5-85f can be routed"),
        (("v1", 4), {"target": "ecp5", "part": "xc7z020"}, "for the target xc7"),
        (("v1", 4), {"target": "ice40"}, "unknown target"),
        (("v1", 4), {"target": "xc7", "liberty": Path("x.lib")}, "goes with --target generic"),
        (("v1", 4), {"target": "generic", "liberty": Path("x.lib")}, "x.lib"),
        (("v1", 4), {"target": "xc7", "clock_gates": True}, "go with --target generic"),
        (("v1", 4), {"target": "generic", "area_only": True}, "goes with --liberty"),
    ],
)
def test_what_cannot_be_synthesised(chip, options, message):
    with pytest.raises(InputError, match=message):
        implement(load_chip(*chip), **{"target": None} | options)
