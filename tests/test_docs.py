"""The manual's Python examples run, and so does the digits example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("config", ["v5e-8"])
@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_in_the_manual(code, config, tmp_path):
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("config", ["v1-8", "v5e-8"])
def test_digits(config):
    command = [sys.executable, ROOT / "examples" / "digits.py", config.split("-")[0]]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"accuracy +([\d.]+)%", printed)[1]) > 94
    assert "bit-exact" in printed
