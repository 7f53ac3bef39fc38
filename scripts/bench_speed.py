"""How much sooner the `fast` back end runs a whole chip than Verilator alone does."""

import os
from collections.abc import Iterator
from unittest import mock

import numpy as np
from bench_result import Result

import tpugen
from tpugen.runtime.compare import compare
from tpugen.runtime.operands import random_operands

_RUNS = 3
# The preset, its size, a matmul that keeps its arrays busy, and the least ratio.
_CASES = [
    ("v1", None, (2048, 1024, 1024), 10),
    ("v2", None, (1024, 512, 512), 10),
    ("v5e", 16, (256, 512, 512), 3),
]


def _best_of_each(
    chip: tpugen.Chip, shape: tuple[int, int, int], backends: list[str]
) -> list[tpugen.Stats]:
    """They take turns, so that a busy machine slows all alike. Bits and cycles must agree."""
    a, b = random_operands(chip, *shape, None)
    devices = [tpugen.Device(chip, backend=name) for name in backends]
    expected = {"c": tpugen.Device(chip, backend="model").matmul(a, b)}
    runs: list[list[tpugen.Stats]] = [[] for _ in devices]
    for _ in range(_RUNS):
        for device, seen in zip(devices, runs, strict=True):
            compare({"c": device.matmul(a, b)}, expected)
            seen.append(device.stats)
    for device, seen in zip(devices, runs, strict=True):
        device.close()
        compare(*({"cycles": np.array(x[0].cycles)} for x in (seen, runs[0])))
    return [min(seen, key=lambda stats: stats.sim_seconds) for seen in runs]


def speed() -> Iterator[Result]:
    for name, size, shape, least in _CASES:
        chip = tpugen.load_chip(name, size)
        with mock.patch.dict(os.environ, TPUGEN_THREADS="1"):  # as many as Verilator has
            fast, slow = _best_of_each(chip, shape, ["fast", "verilator"])
        label, cycles = f"{name}, size {chip.size}", fast.cycles or 1
        work = f"{'x'.join(map(str, shape))}, {fast.mxu_utilization:.0%} busy"
        each = [f"{1e6 * x.sim_seconds / cycles:,.0f}" for x in (fast, slow)]
        yield Result(label, work, cycles, f"{each[0]} and {each[1]} us a cycle")
        ratio = slow.sim_seconds / fast.sim_seconds
        figure = f"{ratio:.1f}x"
        yield Result(label, "fast against verilator", None, figure, f"{least}x", ratio >= least)

    (run,) = _best_of_each(tpugen.load_chip("v1"), (1024, 1024, 1024), ["fast"])
    work, figure = "1024x1024x1024, all threads", f"{run.sim_seconds:.2f} s"
    yield Result("v1, size 256", work, run.cycles, figure, "4 s", run.sim_seconds <= 4)
