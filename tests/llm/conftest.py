"""Tiny language models."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def tiny():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts/tiny_models.py"))
