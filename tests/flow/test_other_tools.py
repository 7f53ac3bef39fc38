"""Exports, as the tools of their users see them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pyslang import DiagnosticEngine
from pyslang.ast import Compilation
from pyslang.syntax import SyntaxTree

from tpugen import load_chip
from tpugen.arch.chip_file import PRESETS
from tpugen.flow.export import export, export_to
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require
from tpugen.flow.verilator import lint

# The first is small, and has every kind of block.
LINTED = [
    pytest.param("v4", 4, {"mxus": 1, "sparsecores": 2, "sparse_tiles": 2}, id="small"),
    *(pytest.param(name, 8, {}, id=name, marks=pytest.mark.regress) for name in PRESETS),
]


def run(tool, *arguments, folder):
    found = require(tool)
    run_process([found.path, *arguments], log=folder / "tool.log", env=child_environment(found))


@pytest.mark.parametrize(("name", "size", "overrides"), LINTED)
def test_four_tools_accept_it(name, size, overrides, tmp_path):
    design = export_to(tmp_path, load_chip(name, size, overrides))
    lint(design)
    run("iverilog", "-g2005", "-s", design.top, "-f", "files.f", folder=tmp_path)
    sources = " ".join(path.name for path in design.sources)
    script = f"read_verilog {sources}; hierarchy -check -top {design.top}; proc; check -assert"
    run("yosys", "-q", "-p", script, folder=tmp_path)

    compilation = Compilation()
    for path in design.sources:
        compilation.addSyntaxTree(SyntaxTree.fromFile(str(path)))
    errors = [found for found in compilation.getAllDiagnostics() if found.isError()]
    assert not errors, DiagnosticEngine.reportAll(compilation.sourceManager, errors)
    assert [top.name for top in compilation.getRoot().topInstances] == [design.top]


@pytest.mark.regress
@pytest.mark.parametrize("name", PRESETS)
def test_true_size_is_small_and_passes_lint(name):
    design = export(load_chip(name))
    assert sum(path.stat().st_size for path in design.sources) < 20e6
    lint(design)


def test_two_chips_live_in_one_design(tmp_path):
    designs = [export(load_chip("v1", 4), prefix="small"), export(load_chip("v2", 4), prefix="big")]
    (tmp_path / "both.v").write_text("module both; small_top a(); big_top b(); endmodule\n")
    sources = [path for design in designs for path in design.sources]
    run("iverilog", "-g2005", "-s", "both", "both.v", *sources, folder=tmp_path)


def test_fusesoc_lints_from_the_core_file(tmp_path):
    export_to(tmp_path / "rtl", load_chip("v1", 4, {"name": "a: 'b' #c"}), "dma", "npu")
    command = [Path(sys.executable).with_name("fusesoc"), "--cores-root", "rtl", "run"]
    command += ["--target", "lint", "tpugen:npu:dma"]
    env = child_environment(require("verilator")) | {"XDG_CACHE_HOME": str(tmp_path)}
    run_process(command, log=tmp_path / "fusesoc.log", env=env)
    assert "npu_dma.v" in next(tmp_path.glob("build/**/*.vc")).read_text()


def test_a_core_that_depends_on_an_export_gets_the_waivers(tmp_path):
    export_to(tmp_path / "rtl", load_chip("v1", 4))
    (tmp_path / "soc.core").write_text(
        'CAPI=2:\nname: me:me:soc:0\nfilesets: {rtl: {depend: ["tpugen:tpu:top"]}}\ntargets:\n'
        "  lint: {filesets: [rtl], toplevel: tpu_top, flow: lint, flow_options: {tool: verilator}}"
    )
    command = [Path(sys.executable).with_name("fusesoc"), "--cores-root", ".", "run"]
    env = child_environment(require("verilator")) | {"XDG_CACHE_HOME": str(tmp_path)}
    run_process([*command, "--target", "lint", "me:me:soc"], log=tmp_path / "fusesoc.log", env=env)
    assert "tpu.vlt" in next(tmp_path.glob("build/**/*.vc")).read_text()


def test_another_process_writes_the_same_bytes(tmp_path):
    env = os.environ | {"TPUGEN_CACHE": str(tmp_path / "cache"), "PYTHONHASHSEED": "7"}
    command = [sys.executable, "-m", "tpugen", "generate", "v4", "--size", "8", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    for path in export(load_chip("v4", 8)).files:
        text = (tmp_path / "out" / path.name).read_text()
        assert text == path.read_text()
        assert str(Path(__file__).parents[2]) not in text and str(tmp_path) not in text
