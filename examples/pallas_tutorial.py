"""Takes one Pallas kernel from slow to fast, and writes a report of each version to a folder.

It needs `pip install -e '.[jax]'`. docs/pallas.md says what to see in the reports.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import tpugen

SIDE, DEPTH = 96, 1024


def layer(rows: int, columns: int, depth: int) -> Callable[..., Any]:
    """gelu(x @ w), in blocks."""

    def kernel(x_ref: Any, w_ref: Any, y_ref: Any, sums: Any) -> None:
        @pl.when(pl.program_id(2) == 0)
        def _() -> None:
            sums[...] = jnp.zeros_like(sums)

        with jax.named_scope("product"):
            sums[...] += jnp.dot(x_ref[...], w_ref[...], preferred_element_type=jnp.float32)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _() -> None:
            with jax.named_scope("gelu"):
                y_ref[...] = jax.nn.gelu(sums[...])

    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((SIDE, SIDE), jnp.float32),
        grid=(SIDE // rows, SIDE // columns, DEPTH // depth),
        in_specs=[
            pl.BlockSpec((rows, depth), lambda i, j, k: (i, k)),
            pl.BlockSpec((depth, columns), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((rows, columns), jnp.float32)],
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    x, w = np.random.default_rng(0).normal(0, 0.2, (2, SIDE, DEPTH)).astype(jnp.bfloat16)
    w = w.T
    want = jax.nn.gelu(x.astype(np.float32) @ w.astype(np.float32))
    with tpugen.Device("v5e", size=8, trace=True) as device:

        def run(name: str, function: Callable[..., Any]) -> None:
            assert np.allclose(tpugen.jax.jit(function, device)(x, w), want, atol=1e-4)
            tpugen.save_report(device, folder / f"{name}.html")
            stats = device.stats
            print(f"{name}: {stats.cycles:,} cycles, {stats.mxu_utilization:.0%} of peak")

        run("1-first", layer(8, 8, 128))
        run("2-wider", layer(8, 32, 128))
        run("3-taller", layer(96, 32, 128))
        choices = {"rows": [16, 32, 48, 96], "columns": [32, 96], "depth": [64, 256, 1024]}
        print(best := tpugen.tune(layer, choices, device, x, w).best)
        run("4-tuned", layer(**best))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/pallas"))
