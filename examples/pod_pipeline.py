"""Runs the two layers of a network on two chips, with a link between them.

While chip 1 takes one batch through the second layer, chip 0 takes the next through the first.
"""

import sys

import numpy as np
from common import run_checked_on_pod, run_pod_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

BATCHES, BATCH, WIDTH = 6, 32, 128


def pipeline(pod: tpugen.Pod) -> None:
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    x, w = p.input("x", "bf16", (BATCHES, BATCH, WIDTH)), p.input("w", "bf16", (WIDTH, WIDTH))
    y = p.state("y", "float32", x.shape)  # only one chip writes it
    made = p.temporary("bf16", (BATCH, WIDTH))
    with p.loop(BATCHES) as batch:
        with p.on_chip(0):
            ops.matmul(p, x[batch], w, made, epilogue=tl.relu)
        hidden = ops.permute(p, made, [(0, 1)])
        with p.on_chip(1):
            ops.matmul(p, hidden, w, y[batch])

    # Small integers, so that every sum is exact.
    random = np.random.default_rng(0)
    x, w = random.integers(-1, 2, x.shape), random.integers(-1, 2, (len(pod), WIDTH, WIDTH))
    outputs = run_checked_on_pod(pod, p.build(), [{"x": x, "w": own, "y": 0 * x} for own in w])
    if (outputs[1]["y"] != np.maximum(x @ w[0], 0) @ w[1]).any():
        raise tpugen.MismatchError("the result differs from NumPy's")
    for chip, stats in enumerate(pod.stats.chips[:2]):
        print(f"chip {chip}       {stats.macs:,} MACs in {stats.counters['matmul_busy']:,} cycles")


if __name__ == "__main__":
    sys.exit(run_pod_example(pipeline, __doc__, "2x1"))
