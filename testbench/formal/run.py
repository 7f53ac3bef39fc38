"""Runs SymbiYosys."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path

from tpugen.arch.errors import MismatchError, ToolError
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require
from tpugen.flow.verilog import convert_component
from tpugen.testbench.formal import solver
from tpugen.testbench.formal.proofs import PROOFS

# The package supplies only the front end. Its own Yosys has no ABC.
_HELPERS = {"yosys": "yosys", **{name: f"yosys-{name}" for name in ("abc", "smtbmc", "witness")}}


def prove(name: str, folder: Path) -> int:
    """Proves the assertions for all time, and returns how many cover statements it reached."""
    for task in ("prove", "cover"):
        if (status := _run(name, task, folder)) != "PASS":
            raise MismatchError(f"the {name} proof ends in {status} (see {folder / task}.log)")
    return (folder / "cover.log").read_text().count("Reached cover statement")


def refute(name: str, folder: Path, edit: Callable[[str], str]) -> bool:
    """Whether a run from reset breaks an assertion, not a lemma, once ``edit`` has the Verilog."""
    return _run(name, "bmc", folder, edit) == "FAIL"


def _run(name: str, task: str, folder: Path, edit: Callable[[str], str] = str) -> str:
    yosys, here = require("yosys"), resources.files(__package__ or "")
    modules = convert_component(PROOFS[name].block(), name, "tpu")
    design = {f"{module}.v": edit(text) for module, text in modules.items()}
    files = design | {x.name: x.read_text() for x in here.iterdir() if x.name.endswith(".sv")}
    files[f"{task}.sby"] = "\n".join([*_job(name, task, design), "[files]", *files])
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)
    helpers = [f"--{flag}={yosys.path.with_name(tool)}" for flag, tool in _HELPERS.items()]
    env = child_environment(yosys)
    env["PATH"] = os.pathsep.join([str(_write_solver(folder).parent), env["PATH"]])
    (log := folder / f"{task}.log").write_text("")
    try:
        run_process(["yowasp-sby", "-f", *helpers, f"{task}.sby"], log=log, env=env)
    except ToolError:
        if not (ending := re.search(r"DONE \((FAIL|UNKNOWN)", log.read_text())):
            raise
        return ending[1]
    return "PASS"


def _job(name: str, task: str, design: Iterable[str]) -> list[str]:
    proof, proving = PROOFS[name], task == "prove"
    by_pdr, lemmas = proving and not proof.induction, proving and proof.induction
    probes = proof.probes if lemmas or not proof.induction else {}
    return [
        *("[options]", f"mode {task}"),
        "aigsmt bitwuzla" if by_pdr else f"depth {lemmas or proof.depth}",
        *("[engines]", "abc pdr" if by_pdr else "smtbmc --unroll bitwuzla"),
        "[script]",
        f"read_verilog -nosynthesis {' '.join(design)}",  # with the RAM's undefined collisions
        f"read_verilog -formal -sv -defer {'-DLEMMAS' * bool(lemmas)} common.sv {proof.file}",
        *(f"hierarchy -top {name}_proof", "proc -noopt", "flatten", "memory_collect", "memory_map"),
        *(f"connect -nounset -set {wire} {bits}" for wire, bits in probes.items()),
        *("opt_expr -keepdc", "opt_clean", "setundef -anyseq", "opt -fast", "wreduce", "opt_clean"),
    ]


def _write_solver(folder: Path) -> Path:
    program = folder.absolute() / "bitwuzla"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, solver.__file__])} "$@"\n')
    program.chmod(0o755)
    return program
