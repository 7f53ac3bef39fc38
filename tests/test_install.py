"""tpugen works outside the checkout, with only what it declares that it needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def wheel(folder):
    """Built from a copy, so that the checkout gains no build output."""
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=left_out)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, folder / "source"], cwd=folder, check=True)
    shutil.rmtree(folder / "source")
    return next(folder.glob("tpugen-*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.regress)])
def test_an_installed_copy_exports_and_multiplies(source, config, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *words):
        command = [tmp_path / "venv/bin" / program, *words]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    run("pip", "install", "--quiet", "--no-compile", source(tmp_path))
    assert str(tmp_path) in run("python", "-c", "import tpugen.rtl; print(tpugen.rtl.__file__)")
    run("tpugen", "generate", "v1", "--size", "4", "-o", "chip")
    assert "module tpu_top" in (tmp_path / "chip/tpu_top.v").read_text()
    printed = run("tpugen", "matmul", "v1", "--size", "4", "--random", "9x9x9", "--check", "--json")
    assert json.loads(printed)["ok"] and json.loads(printed)["cycles"] > 0
