"""Runs SymbiYosys."""

import os
import shlex
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from tpugen.arch.errors import MismatchError, ToolError
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require
from tpugen.flow.verilog import convert_component
from tpugen.testbench.formal import solver
from tpugen.testbench.formal.proofs import PROOFS

_SMT = "smtbmc --unroll bitwuzla"
# The package supplies only the front end. Its own Yosys has no ABC.
_HELPERS = {"yosys": "yosys", **{name: f"yosys-{name}" for name in ("abc", "smtbmc", "witness")}}


def prove(name: str, folder: Path, edit: Callable[[str], str] = str) -> int:
    """Proves the assertions for all time, and returns how many cover statements it reached.

    ``edit`` changes each file of the block's Verilog first, to show that the proof can fail.
    """
    proof, yosys, here = PROOFS[name], require("yosys"), resources.files(__package__ or "")
    modules = convert_component(proof.block(), name, "tpu")
    design = {f"{module}.v": edit(text) for module, text in modules.items()}
    files = design | {x.name: x.read_text() for x in here.iterdir() if x.name.endswith(".sv")}
    lines = [
        *("[tasks]", "prove", "cover"),
        *("[options]", "prove: mode prove", "prove: aigsmt bitwuzla"),
        *[f"prove: depth {proof.induction}"] * bool(proof.induction),
        *("cover: mode cover", f"cover: depth {proof.depth}"),
        *("[engines]", f"prove: {_SMT if proof.induction else 'abc pdr'}", f"cover: {_SMT}"),
        "[script]",
        f"read_verilog -nosynthesis {' '.join(design)}",  # with the RAM's undefined collisions
        f"read_verilog -formal -sv -defer common.sv {proof.file}",
        *(f"hierarchy -top {name}_proof", "proc -noopt", "flatten", "memory_collect", "memory_map"),
        *(f"connect -nounset -set {wire} {bits}" for wire, bits in proof.probes.items()),
        *("opt_expr -keepdc", "opt_clean", "setundef -anyseq", "opt -fast", "wreduce", "opt_clean"),
        *("[files]", *files),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in (files | {"proof.sby": "\n".join(lines)}).items():
        (folder / file).write_text(text)
    helpers = [f"--{flag}={yosys.path.with_name(tool)}" for flag, tool in _HELPERS.items()]
    env = child_environment(yosys)
    env["PATH"] = os.pathsep.join([str(_write_solver(folder).parent), env["PATH"]])
    for task in ("prove", "cover"):
        (log := folder / f"{task}.log").write_text("")
        try:
            command = ["yowasp-sby", "-f", *helpers, "proof.sby", task]
            run_process(command, log=log, env=env)
        except ToolError:
            if "DONE (ERROR" in log.read_text() or "DONE" not in log.read_text():
                raise
            raise MismatchError(f"the {name} proof fails to {task} (see {log})") from None
    return (folder / "cover.log").read_text().count("Reached cover statement")


def _write_solver(folder: Path) -> Path:
    program = folder.absolute() / "bitwuzla"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, solver.__file__])} "$@"\n')
    program.chmod(0o755)
    return program
