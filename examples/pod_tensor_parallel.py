"""Runs an MLP whose hidden layer is split over a pod.

Each chip has some columns of the first weights and the same rows of the second. So the hidden
activations never leave their chip, and one all-reduce adds up the parts of the result.
"""

import sys

import numpy as np
from common import run_checked_on_pod, run_pod_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

BATCH, WIDTH, HIDDEN_PER_CHIP = 32, 32, 32


def tensor_parallel(pod: tpugen.Pod) -> None:
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    x = p.input("x", "bf16", (BATCH, WIDTH))
    w1 = p.input("w1", "bf16", (WIDTH, HIDDEN_PER_CHIP))
    w2 = p.input("w2", "bf16", (HIDDEN_PER_CHIP, WIDTH))
    hidden = ops.matmul(p, x, w1, epilogue=tl.relu, dtype="bf16")
    ops.all_reduce(p, ops.matmul(p, hidden, w2), p.output("y", "float32", x.shape))

    # Small integers, so that every sum is exact.
    random, width = np.random.default_rng(0), HIDDEN_PER_CHIP * len(pod)
    x, w1, w2 = (random.integers(-2, 3, s) for s in (x.shape, (WIDTH, width), (width, WIDTH)))
    parts = zip(np.hsplit(w1, len(pod)), np.vsplit(w2, len(pod)), strict=True)
    outputs = run_checked_on_pod(pod, p.build(), [{"x": x, "w1": a, "w2": b} for a, b in parts])
    if any((own["y"] != np.maximum(x @ w1, 0) @ w2).any() for own in outputs):
        raise tpugen.MismatchError("the result differs from NumPy's")
    print(f"result       as NumPy's, on all {len(pod)} chips, with a hidden layer of {width}")


if __name__ == "__main__":
    sys.exit(run_pod_example(tensor_parallel, __doc__, "2x2"))
