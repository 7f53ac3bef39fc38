"""Seeds, shards, and simulators that several tests share."""

import gc
import logging
import os
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import settings

import tpugen
from tpugen.arch.chip_file import PRESETS
from tpugen.testbench.programs.chips import LEAN, WIDE

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")
logging.getLogger("tpugen").setLevel(logging.ERROR)

SHARDS = yaml.safe_load(Path(__file__).with_name("shards.yaml").read_text())


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="seeds the benches and random programs")
    parser.addoption("--simulator", default="verilator", help="runs `make regress`'s benches")
    parser.addoption("--shard", choices=SHARDS, help="runs one shard of `make regress`")


def pytest_configure():
    # Workers inherit this. They fill the cores already, and idle threads of BLAS spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(50_000, 20, 20)  # Amaranth and the compiler make millions of lasting objects


def pytest_report_header(config):
    return f"seed: {config.getoption('--seed')}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # Tests of one chip go to one worker, so that neither waits for the other's build.
    for item in items:
        parameters = getattr(item, "callspec", None) and item.callspec.params
        if parameters and "config" in parameters:
            item.add_marker(pytest.mark.xdist_group(parameters["config"]))
            if parameters["config"] not in SHARED and not item.get_closest_marker("worth_a_build"):
                item.add_marker(pytest.mark.regress)
    if shard := config.getoption("--shard"):
        config.hook.pytest_deselected(items=[x for x in items if shard_of(x) != shard])
        items[:] = [x for x in items if shard_of(x) == shard]


def pytest_collection_finish():
    gc.freeze()  # or else a fifth of a long test goes into searching pytest's own objects


def pytest_unconfigure():
    gc.unfreeze()  # or else pyslang reports all that it holds as leaked


def shard_of(item):
    quick, *others = SHARDS
    if not item.get_closest_marker("regress"):
        return quick
    return next(name for name in others if re.search(SHARDS[name], item.nodeid))


@pytest.fixture
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture
def random(seed):
    return np.random.default_rng(seed)


# Each one is a Verilator build, so the odd settings are packed into few chips.
CONFIGS = {
    **{f"{name}-4": (name, 4, {}) for name in PRESETS},
    # Their interconnect is that of v5e or v4, and it adds half to a build.
    **{f"{name}-4": (name, 4, {"links": 0}) for name in ("v2", "v3", "v5p", "v6e")},
    **{f"{name}-{size}": (name, size, {}) for name in ("v1", "v5e") for size in (8, 16)},
    "wide": ("v5e", 4, WIDE),
    "lean": ("v1", 8, LEAN),
    "narrow": (
        "v5e",
        4,
        {"axi": {"data_width": 32, "addr_width": 32, "max_burst": 2}, "hbm": "1 MiB"}
        | {"mxus": 3, "adder_depth": 1, "vmem": "4 KiB", "vmem_banks": 1, "accumulators": 256}
        | {"links": 0},
    ),
    "two-ports": (
        "v4",
        4,
        {"axi": {"data_width": 64, "ports": 2}, "mxus": 1, "adder_depth": 5, "vmem": "6 KiB"}
        | {"sparsecores": 2, "sparse_tiles": 2, "spmem": "16 KiB"},
    ),
}
# The builds that the tests of `make test` share. A test of any other is left to `make regress`.
SHARED = ("v1-4", "v1-8", "v5e-4", "v5e-8", "two-ports", "wide", "lean")


@pytest.fixture
def chip(config):
    return tpugen.load_chip(*CONFIGS[config])


@pytest.fixture
def rough_hbm(seed):
    """Stalls on every channel, answers out of order across ports, and a base that is not zero."""
    return tpugen.SimulatedHbm(latency=5, jitter=60, stall=0.3, seed=seed, base=0x7654_3000)
