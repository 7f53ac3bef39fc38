"""Follows docs/formats.md in a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "formats.md").read_text()


def edit(copy):
    path = None
    for name, diff in re.findall(r"In `(\S+)`:|```diff\n(.*?)```", PAGE, re.DOTALL):
        if name:
            path = copy / name
            continue
        old, new = (
            "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != dropped)
            for dropped in "+-"
        )
        assert path.read_text().count(old) == 1, old
        path.write_text(path.read_text().replace(old, new))


def shell(copy, script):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["sh", "-ec", script], cwd=copy, env=env, capture_output=True, text=True)


@pytest.mark.regress
def test_the_tutorial(tmp_path):
    for name in ("tpugen", "rtl", "models", "testbench"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").touch()  # this Python is already the right one
    edit(tmp_path)
    benches, comparison = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    for script in (benches, comparison):
        result = shell(tmp_path, script)
        assert result.returncode == 0, result.stderr

    bf16, fp6 = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("bf16", "fp6"))
    assert fp6["check"] == "bit-exact" and 0.49 < fp6["cycles"] / bf16["cycles"] < 0.52

    multipliers = tmp_path / "rtl" / "mxu" / "multipliers.py"
    multipliers.write_text(multipliers.read_text().replace("BIAS + 6", "BIAS + 5"))
    broken = shell(tmp_path, benches)
    assert broken.returncode != 0 and "wrong sum" in broken.stderr
