"""Runs the two layers of a network on the two cores of v4, with CMEM between them.

While core 1 takes one batch through the second layer, core 0 takes the next through the first.
The hidden activations never touch HBM.
"""

import sys
from typing import Any

import numpy as np
from common import run_checked, run_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

BATCHES, BATCH, WIDTH = 6, 32, 32


def pipeline(device: tpugen.Device) -> None:
    p = tl.ProgramBuilder(device.chip)
    x = p.input("x", "bf16", (BATCHES, BATCH, WIDTH))
    w1, w2 = (p.input(name, "bf16", (WIDTH, WIDTH)) for name in ("w1", "w2"))
    y = p.output("y", "float32", x.shape)
    hidden = p.temporary("bf16", x.shape)

    def produce(batch: Any) -> None:
        ops.matmul(p, x[batch], w1, hidden[batch], epilogue=tl.relu)

    def consume(batch: Any) -> None:
        ops.matmul(p, hidden[batch], w2, y[batch])

    p.side_by_side(lambda: produce(0))
    with p.loop(BATCHES - 1) as batch:
        p.side_by_side(lambda: produce(batch + 1), lambda: consume(batch))
    p.side_by_side(lambda: None, lambda: consume(BATCHES - 1))

    # Small integers, so that every sum is exact.
    random, shapes = np.random.default_rng(0), {"x": x.shape, "w1": w1.shape, "w2": w2.shape}
    inputs = {name: random.integers(-2, 3, shape) for name, shape in shapes.items()}
    result = run_checked(device, p.build(), inputs)["y"]
    if (result != np.maximum(inputs["x"] @ inputs["w1"], 0) @ inputs["w2"]).any():
        raise tpugen.MismatchError("the result differs from NumPy's")
    for core, counters in enumerate(device.stats.core_counters):
        print(
            f"core {core}       {counters['macs_bf16']:,} MACs; HBM bytes: "
            f"{counters['hbm_read_bytes']:,} read, {counters['hbm_write_bytes']:,} written"
        )


if __name__ == "__main__":
    sys.exit(run_example(pipeline, __doc__, "v4"))
