"""tpugen works outside the checkout, with only what it declares that it needs."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CHIP = ("v5e", "--size", "4")


def wheel(folder):
    """Built from a copy, so that the checkout gains no build output."""
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=left_out)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, folder / "source"], cwd=folder, check=True)
    shutil.rmtree(folder / "source")
    return next(folder.glob("tpugen-*.whl")).as_uri()


def git_url(folder):
    """After a name and its extras, older releases of pip take only a URL that has a host."""
    return f"git+{ROOT.as_uri().replace('//', '//localhost', 1)}"


@pytest.fixture
def run(tmp_path):
    """Runs a program of a new virtual environment, and gives what it printed."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *words):
        command = [tmp_path / "venv/bin" / program, *words]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    yield run
    shutil.rmtree(tmp_path / "venv")  # which can take gigabytes


def install_and_run_a_model(run, folder, requirement):
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", requirement], check=True)
    run("python", EXAMPLES / "small_model.py", ".")
    printed = run(
        "tpugen", "run", *CHIP, "model.onnx", "-i", "image=image.npy", "--check", "--json"
    )
    result = json.loads(printed)
    assert result["ok"] and result["cycles"] > 0
    assert result["tools"]["tpugen"] == PROJECT["version"]


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.regress)])
def test_an_installed_copy_exports_and_runs_a_model(source, config, run, tmp_path):
    install_and_run_a_model(run, tmp_path, f"tpugen @ {source(tmp_path)}")
    assert str(tmp_path) in run("python", "-c", "import tpugen.rtl; print(tpugen.rtl.__file__)")
    run("tpugen", "generate", *CHIP, "-o", "chip")
    assert "module tpu_top" in (tmp_path / "chip/tpu_top.v").read_text()


JAX = """
import numpy as np, tpugen
device = tpugen.Device("v5e", 4)
assert (tpugen.jax.jit(lambda x: x @ x, device)(np.ones((4, 4))) == 4).all()
print(device.stats.cycles, "cycles")
"""
LITEX = """
import tpugen.litex
from litex.soc.integration.builder import Builder
from litex_boards.targets.radiona_ulx3s import BaseSoC
soc = BaseSoC(integrated_rom_size=4096)
tpugen.litex.add_tpu(soc, tpugen.load_chip("v1", 4, {"axi.data_width": 32}))
Builder(soc, output_dir="soc")
soc.finalize()
print(*soc.constants)
"""
TINY_MODEL = """
import pathlib, runpy, sys
runpy.run_path(sys.argv[1])["write"](pathlib.Path("tiny"), "llama")
"""
POD = "import tpugen; print(tpugen.Pod('v5e', 2, 4).all_reduce([[1], [2]])[0], end='')"
# For each extra: commands that need it, and something that the last of them prints.
USES = {
    "examples": ([("python", EXAMPLES / "digits.py", *CHIP)], "bit-exact"),
    "models": ([("python", EXAMPLES / "similarity.py", "--backend", "model")], "The kitten"),
    "llm": (
        [
            ("python", "-c", TINY_MODEL, ROOT / "scripts/tiny_models.py"),
            ("tpugen", "llm", *CHIP, "tiny", "--chat", "--prompt", "w1", "--tokens", "2", "--json"),
        ],
        "decode_cycles",
    ),
    "fpga": (
        [
            ("python", "-c", "import serial"),
            ("tpugen", "synth", "v1", "--size", "4", "--block", "mxu_cell", "--route", "--json"),
        ],
        "critical_path",
    ),
    "litex": ([("python", "-c", LITEX)], "TPU_INTERRUPT"),
    "jax": ([("python", "-c", JAX)], "cycles"),
    "flax": ([("python", EXAMPLES / "train_gpt.py", "--backend", "model")], "loss"),
    "torch": ([("python", EXAMPLES / "train_torch.py", "cnn", "--backend", "model")], "loss"),
    "mpi": ([("mpiexec", "-n", "2", "venv/bin/python", "-c", POD)], "[3][3]"),
    "dev": ([("ruff", "--version"), ("pytest", "--version")], "pytest"),
}


def test_every_extra_has_a_use():
    assert USES.keys() == PROJECT["optional-dependencies"].keys()


@pytest.mark.regress
@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.parametrize("extra", USES)
def test_an_extra_brings_all_that_it_needs(extra, source, run, tmp_path):
    install_and_run_a_model(run, tmp_path, f"tpugen[{extra}] @ {source(tmp_path)}")
    commands, expected = USES[extra]
    assert expected in [run(*command) for command in commands][-1]
