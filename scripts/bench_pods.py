"""The benchmarks of pods. Run alone, as mpiexec does, it prints what one all-reduce took."""

import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from bench_result import Result

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.runtime.compare import compare

SIZE, ELEMENTS = 16, 1 << 16
WIDTH, BATCH, LEARNING_RATE = 256, 1024, 0.01
PIECES = 4
_LEAST_SHARES = {"all_reduce": 0.85, "all_to_all": 0.75}


def collective(name: str, backend: str = "fast") -> tuple[str, tpugen.PodStats]:
    """A hash of the results, and the figures. The larger end has 256 KiB of fp32 on each chip."""
    with tpugen.Pod("v5e", (4, 4), SIZE, backend) as pod:
        length = ELEMENTS // len(pod) if name == "all_gather" else ELEMENTS
        arrays = np.random.default_rng(0).standard_normal((len(pod), length), np.float32)
        return hashlib.sha256(np.stack(getattr(pod, name)(arrays)).data).hexdigest(), pod.stats


def training_step(p: tl.ProgramBuilder) -> None:
    """SGD on the squared error. Samples are columns, so no activation is transposed.

    Each gradient is reduced under the next product, and the last in pieces, under its own.
    """
    x, target = (p.input(name, "bf16", (WIDTH, BATCH)) for name in ("x", "target"))
    weights = p.state("weights", "float32", (2, WIDTH, WIDTH))
    w = ops.elementwise(p, lambda w: w, weights, dtype="bf16")
    hidden = ops.matmul(p, w[0], x, epilogue=tl.relu, dtype="bf16")
    error2 = ops.matmul(p, w[1], hidden, epilogue=lambda y, t: y - t, extras=[target], dtype="bf16")
    gradients = p.temporary("float32", weights.shape)
    ops.matmul(p, error2, hidden, gradients[1], transpose_b=True)
    turned = ops.transpose(p, w[1])
    ops.all_reduce(p, gradients[1], gradients[1])
    error1 = ops.matmul(
        p,
        turned,
        error2,
        epilogue=lambda error, hidden: tl.where(hidden > 0, error, 0),
        extras=[hidden],
        dtype="bf16",
    )
    for rows in (
        slice(start, start + WIDTH // PIECES) for start in range(0, WIDTH, WIDTH // PIECES)
    ):
        part = ops.matmul(p, error1[rows], x, gradients[0, rows], transpose_b=True)
        ops.all_reduce(p, part, part)
    rate = LEARNING_RATE / (BATCH * p.topology.chips)
    for n in (1, 0):
        ops.elementwise(p, lambda w, g: w - g * rate, weights[n], gradients[n], out=weights[n])


def train(shape: tuple[int, int]) -> tpugen.PodStats:
    pod, model = (tpugen.Pod("v5e", shape, SIZE, backend) for backend in ("fast", "model"))
    training_step(p := tl.ProgramBuilder(pod.chip, pod.topology))
    random = np.random.default_rng(0)
    weights = {"weights": random.normal(0, WIDTH**-0.5, (2, WIDTH, WIDTH))}
    inputs = [
        weights | {name: random.normal(size=(WIDTH, BATCH)) for name in ("x", "target")}
        for _ in range(len(pod))
    ]
    with pod, model:
        results = (each.execute(p.build(), inputs) for each in (pod, model))
        for actual, expected in zip(*results, strict=True):
            compare(actual, expected)
    return pod.stats


def over_ranks(count: int) -> dict[str, Any]:
    mpiexec = Path(sys.executable).with_name("mpiexec")
    done = subprocess.run(
        [mpiexec, "-n", str(count), sys.executable, __file__], capture_output=True, text=True
    )
    if done.returncode:
        raise tpugen.ToolError(f"mpiexec failed: {done.stderr[-500:]}")
    return json.JSONDecoder().raw_decode(done.stdout)[0]


def pods() -> Iterator[Result]:
    label, alone = "4x4 of v5e", {}
    for name in ("all_reduce", "reduce_scatter", "all_gather", "all_to_all"):
        bits, stats = alone[name] = collective(name)
        if bits != collective(name, "model")[0]:
            raise tpugen.MismatchError(f"{name} differs from the model")
        share, target = stats.link_utilization or 0.0, _LEAST_SHARES.get(name, 0)
        figure, goal = f"{share:.1%} of the links", f"{target:.0%}" * bool(target)
        yield Result(label, f"{name} of 256 KiB", stats.cycles or 0, figure, goal, share >= target)

    for kind in ("torus", "twisted"):
        with tpugen.Pod("v5e", (4, 8), SIZE, topology=kind) as pod:
            pod.all_reduce([np.ones(ELEMENTS, np.float32)] * len(pod))
        figure = f"{pod.stats.link_utilization:.1%} of the links"
        yield Result(f"4x8 {kind}", "all_reduce of 256 KiB", pod.stats.cycles, figure)

    (bits, stats), spread = alone["all_reduce"], over_ranks(2)
    same = (spread["bits"], spread["cycles"]) == (bits, stats.cycles)
    figure = f"{spread['seconds']:.1f} s, {stats.sim_seconds / spread['seconds']:.2f}x as fast"
    yield Result(label, "all_reduce on 2 MPI ranks", spread["cycles"], figure, "same bits", same)

    one, four = train((1, 1)), train((2, 2))
    yield Result("v5e", "training step", one.cycles or 0, f"{one.mxu_utilization:.1%} utilisation")
    share = (one.cycles or 0) / (four.cycles or 1)
    figure = f"{share:.1%} efficiency"
    yield Result("2x2 of v5e", "the same on each", four.cycles or 0, figure, "98%", share >= 0.98)


def planner() -> Iterator[Result]:
    for name in ("v4", "v5p", "v7"):
        began, shape = time.monotonic(), tpugen.load_chip(name).max_pod
        tpugen.plan_slice(name, shape)
        seconds = time.monotonic() - began
        yield Result(
            name, f"plan and check {shape}", None, f"{seconds:.1f} s", "10 s", seconds < 10
        )


if __name__ == "__main__":
    bits, stats = collective("all_reduce")
    sys.stdout.write(
        json.dumps({"bits": bits, "cycles": stats.cycles, "seconds": stats.sim_seconds})
    )
