"""Every fenced block of the manual runs, alone and as it is written.

A block's language picks its runner. exceptions.yaml lists those that are slow or run elsewhere.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import typer
import yaml
from markdown_it import MarkdownIt

import tpugen
from tpugen.analysis.energy import load_table
from tpugen.cli.app import app
from tpugen.flow.tools import child_environment, require
from tpugen.testbench import simulated_board

ROOT = Path(__file__).parents[2]
MAKEFILE = (ROOT / "Makefile").read_text()
EXCEPTIONS = yaml.safe_load(Path(__file__).with_name("exceptions.yaml").read_text())
PAGES = {
    path.name: MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# test_pages.py runs these, to check their timing diagrams.
DRAWN = [x.code for x in runpy.run_path(ROOT / "scripts" / "timing_diagrams.py")["diagrams"]()]
COMMAND = re.compile(r"(make|tpugen|python|pip) ")
SERIAL_PORT = "/dev/ttyUSB0"
SECONDS = 1500


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        """Of a shell block: each on one line, and without its comment."""
        lines = re.sub(r"\s*\\\n\s*", " ", self.text).splitlines()
        return [re.sub(r"\s+#.*", "", x) for x in lines if not x.endswith("# never run")]

    @property
    def own_commands(self):
        return [x for x in self.commands if x not in EXCEPTIONS["commands"]]

    @property
    def is_elsewhere(self):
        if self.page in EXCEPTIONS["tutorials"] and self.language in ("diff", "sh"):
            return True
        return self.text in DRAWN or (self.language == "sh" and not self.own_commands)


BLOCKS = [
    Block(page, token.map[0] + 1, token.info, token.content)
    for page, tokens in PAGES.items()
    for token in tokens
    if token.type in ("fence", "code_block")
]


def run(command, folder, env=None):
    assert subprocess.run(command, cwd=folder, env=env, timeout=SECONDS).returncode == 0


def run_python(block, folder):
    (folder / "example.py").write_text(block.text)
    run([sys.executable, "example.py"], folder)


def make_a_clone(folder):
    """What the manual's commands need of a clone. Its .venv passes on to this Python's, but it can
    install nothing, and cannot start the tests again. Gives the environment to run them in."""
    for name in ("examples", "scripts", "tests"):
        (folder / name).symlink_to(ROOT / name)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    real, own = Path(sys.executable).parent, folder / ".venv" / "bin"
    own.mkdir(parents=True)
    programs = {name: f'exec {shlex.quote(str(real / name))} "$@"' for name in ("python", "tpugen")}
    refusal = 'echo "$0 must not run here; see tests/manual/exceptions.yaml" >&2; exit 1'
    programs |= dict.fromkeys(("pip", "pytest", "apt", "apt-get", "sudo"), refusal)
    for name, script in programs.items():
        (own / name).write_text(f"#!/bin/sh\n{script}\n")
        (own / name).chmod(0o755)
    for stamp in ("bin/activate", "run", "dev"):
        (folder / ".venv" / stamp).touch()
    # The make that runs these tests must not pass its settings on.
    settings = {"MAKEFLAGS", *re.findall(r"\$\(([A-Z0-9]+)\)", MAKEFILE)}
    env = {name: value for name, value in os.environ.items() if name not in settings}
    return env | {"PATH": os.pathsep.join([str(own), str(real), os.environ["PATH"]])}


def vivado_stand_in(folder):
    """A shell function that takes `-mode batch -source SCRIPT -tclargs ...`, and runs it in Tcl."""
    recorder = runpy.run_path(ROOT / "tests" / "flow" / "test_vivado.py")["RECORDER"]
    (folder / "recorder.tcl").write_text(recorder)
    tclsh = shlex.quote(str(require("yosys").path.with_name("tclsh")))
    return f"""vivado() {{
        test "$1 $2 $3 $5" = "-mode batch -source -tclargs"
        script=$4; shift 5; {tclsh} recorder.tcl "$script" "$@"
    }}\n"""


def run_shell(block, folder):
    script, env = "\n".join(block.own_commands), make_a_clone(folder)
    if re.search(r"(?m)^vivado ", script):
        script = vivado_stand_in(folder) + script
    with ExitStack() as stack:
        if SERIAL_PORT in script:
            chip = tpugen.load_chip(ROOT / "examples" / "chips" / "ulx3s.yaml")
            script = script.replace(SERIAL_PORT, stack.enter_context(simulated_board(chip)))
        run(["sh", "-exc", script], folder, env)


def load_yaml(block, folder):
    (path := folder / "example.yaml").write_text(block.text)
    (load_table if block.page == "energy.md" else tpugen.load_chip)(path)


def assemble(block, folder):
    assert tpugen.assemble(block.text).text


def compile_c(block, folder):
    """For a host, against the driver's header and the two functions of Xilinx's."""
    (folder / "xilinx.h").write_text(
        "#include <stddef.h>\n#include <stdint.h>\ntypedef intptr_t INTPTR;\n"
        "void Xil_DCacheFlushRange(INTPTR, uint32_t), Xil_DCacheInvalidateRange(INTPTR, uint32_t);"
    )
    (folder / "host.c").write_text(block.text)
    flags = ["-std=c99", "-Werror", "-include", "xilinx.h", "-I", ROOT / "tpugen/runtime/host"]
    run(["cc", *flags, "-c", "host.c"], folder, child_environment(require("verilator")))


def link(block, folder):
    """The kernel has a constant, a variable and a buffer, and must find them all."""
    (folder / "link.ld").write_text(block.text)
    (folder / "kernel.c").write_text("""
        #include "tpu.h"
        const volatile int constant = 5;
        volatile int variable;
        __attribute__((section(".hbm"))) int out[1];
        void _start(void) {
          variable = constant + 2;
          TPU_SET(TPU_OPERAND_SRC, &variable);
          TPU_SET(TPU_OPERAND_DST, out);
          TPU_SET(TPU_OPERAND_LENGTH, 4);
          TPU_STORE();
          __asm__ volatile("ecall");
        }
    """)
    run([sys.executable, "-m", "tpugen", "generate", "v1", "--size", "4", "-o", "chip"], folder)
    flags = "--target=riscv32-unknown-elf -march=rv32im -mabi=ilp32 -O2 -nostdlib -fuse-ld=lld"
    clang, files = require("clang"), "-I chip -T link.ld kernel.c -o kernel.elf"
    run([clang.path, *flags.split(), *files.split()], folder, child_environment(clang))
    outputs = tpugen.Device("v1", 4, "model").execute(folder / "kernel.elf")
    assert np.frombuffer(outputs["out"], np.int32) == [7]


RUNNERS = {
    "python": run_python,
    "sh": run_shell,
    "yaml": load_yaml,
    "asm": assemble,
    "c": compile_c,
    "ld": link,
}


def case(block):
    """The quick ones go to the worker that builds the chip which most of them use."""
    is_slow = any(text in block.text for text in EXCEPTIONS["slow"])
    mark = pytest.mark.regress if is_slow else pytest.mark.xdist_group("v5e-8")
    return pytest.param(block, id=str(block), marks=mark)


@pytest.mark.parametrize(
    "block", [case(x) for x in BLOCKS if x.language in RUNNERS and not x.is_elsewhere]
)
def test_a_block_runs(block, request, tmp_path, monkeypatch):
    if not request.node.get_closest_marker("regress"):  # so that it can find no model
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    RUNNERS[block.language](block, tmp_path)


def test_no_block_is_left_out():
    for block in BLOCKS:
        if block.language == "text":
            code = re.search(rf"(?m)^\W*({COMMAND.pattern}|import )", block.text)
            assert not code, f"{block} is marked as text, but has code"
        else:
            is_tested = block.language in RUNNERS or block.is_elsewhere
            assert is_tested, f"{block} must be marked as text, or as one of {list(RUNNERS)}"


def test_each_exception_is_in_the_manual_and_names_a_test():
    commands = {x for block in BLOCKS if block.language == "sh" for x in block.commands}
    assert not EXCEPTIONS["commands"].keys() - commands
    assert not [x for x in EXCEPTIONS["slow"] if not any(x in block.text for block in BLOCKS)]
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    named = [*EXCEPTIONS["commands"].values(), *EXCEPTIONS["tutorials"].values()]
    assert not [name for name in named if f"def {name}(" not in tests]


@pytest.mark.parametrize("page", PAGES)
def test_commands_name_only_what_exists(page):
    """This also covers those that are not run here: in sentences, in tables and by other tests."""
    spans = [x for token in PAGES[page] for x in token.children or () if x.type == "code_inline"]
    lines = [x.content for x in spans]
    lines += [x for b in BLOCKS if (b.page, b.language) == (page, "sh") for x in b.commands]
    subcommands = typer.main.get_command(app).commands
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for line in filter(COMMAND.match, lines):
        program, first, *_ = line.split()
        flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", line))
        if program == "tpugen":
            assert flags <= {x for option in subcommands[first].params for x in option.opts}, line
        elif program == "make":
            assert re.search(rf"(?m)^{first}:", MAKEFILE), line
            assert all(f"$({x})" in MAKEFILE for x in re.findall(r" ([A-Z0-9]+)=", line)), line
        elif program == "pip":
            assert set(re.findall(r"\[(\w+)\]", line)) <= extras.keys(), line
        elif first != "-m":
            assert (ROOT / first).is_file(), line
