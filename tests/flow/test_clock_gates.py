"""The export with clock gates."""

import pytest

from tpugen import MismatchError, load_chip
from tpugen.cli import main
from tpugen.flow.export import export, export_to
from tpugen.flow.verilator import lint
from tpugen.testbench import run_bench
from tpugen.testbench.programs.chips import small_v4

CHIP = load_chip("v1", 4)
slow = pytest.mark.regress


def test_gates_come_only_when_they_are_asked_for(tmp_path):
    command = ["generate", "v1", "--size=4", "--block=mxu", "--name=npu", "-o", str(tmp_path)]
    assert main([*command, "--clock-gates"]) == 0
    assert "npu_clock_gate.v" in (tmp_path / "files.f").read_text()
    assert main(command) == 0
    assert not list(tmp_path.glob("*gate*"))


@pytest.mark.parametrize(("name", "block"), [("v1", "mxu"), pytest.param("v7", "top", marks=slow)])
def test_every_cell_of_every_grid_has_a_gate(name, block):
    design = export(load_chip(name, 4), block, clock_gates=True)
    cells = sum(design.copies[grid.cell] for grid in design.grids)
    assert design.copies["tpu_clock_gate"] == cells >= 20
    lint(design)


@pytest.mark.parametrize(
    ("chip", "block", "simulator"),
    [
        (CHIP, "mxu", "icarus"),
        pytest.param(load_chip("v1", 4, {"macs_per_dsp": 2}), "mxu", "icarus", marks=slow),
        pytest.param(load_chip("v7", 4), "mxu", "icarus", marks=slow),
        pytest.param(load_chip("v5e", 4), "unpacker", "icarus", marks=slow),
        pytest.param(load_chip("v5e", 4), "vpu", "icarus", marks=slow),
        pytest.param(small_v4({}), "sparsecore_tile", "icarus", marks=slow),
        pytest.param(CHIP, "top", "verilator", marks=slow),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_the_benches_pass_with_gates(chip, block, simulator, seed, tmp_path):
    sources = export(chip, block, clock_gates=True).sources
    assert run_bench(block, chip, sources, simulator=simulator, seed=seed, folder=tmp_path).passed


@slow
def test_the_bench_depends_on_the_gate(tmp_path):
    export_to(tmp_path, CHIP, "mxu_cell", clock_gates=True)
    assert run_bench("mxu_cell", CHIP, tmp_path, simulator="icarus", folder=tmp_path / "run").passed
    gate = tmp_path / "tpu_clock_gate.v"
    gate.write_text(gate.read_text().replace("clk & passes", "clk"))
    with pytest.raises(MismatchError):
        run_bench("mxu_cell", CHIP, tmp_path, simulator="icarus", folder=tmp_path / "run")
