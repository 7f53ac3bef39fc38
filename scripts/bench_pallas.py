"""JAX's own Pallas kernels on the RTL of v5e as it ships, and the tuner."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from bench_jax import check, normal
from bench_result import Result
from jax.experimental.pallas.ops.tpu.flash_attention import BlockSizes, flash_attention
from jax.experimental.pallas.ops.tpu.matmul import matmul

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.arch.formats import BF16

SIDE, HEADS, TOKENS, DEPTH = 2048, 4, 2048, 128


def _matmul(rows: int, columns: int, depth: int) -> Callable[..., Any]:
    return partial(matmul, block_shape=(rows, columns), block_k=depth)


def kernels() -> Iterator[Result]:
    with tpugen.Device("v5e") as device:
        a, b = normal(2, SIDE, SIDE).astype(jnp.bfloat16)
        check(tpugen.jax.jit(_matmul(1024, 1024, 256), device)(a, b), a.astype("f") @ b.astype("f"))
        share = SIDE**3 / (cycles := device.stats.cycles or 1) / device.chip.peak_macs(BF16)
        yield Result("v5e", "Pallas's matmul", cycles, f"{share:.1%} of peak", "85%", share >= 0.85)

        inputs = normal(3, 1, HEADS, TOKENS, DEPTH).astype(jnp.bfloat16)
        for causal in (False, True):
            turned = (x.swapaxes(1, 2).astype("f") for x in inputs)
            want = jax.nn.dot_product_attention(*turned, is_causal=causal).swapaxes(1, 2)
            p = tl.ProgramBuilder(device.chip)
            q, k, v, out = (p.state(name, "bf16", want.shape) for name in "qkvo")
            ops.attention(p, q, k, v, out, causal=causal)
            given = dict(zip("qkvo", [*inputs, np.zeros(want.shape)], strict=True))
            check(device.execute(p.build(), given)["o"], want)
            ours, name = device.stats.cycles or 1, "causal " * causal + "attention"
            yield Result("v5e", f"{name} of the library", ours)
            blocks = BlockSizes(TOKENS, TOKENS, TOKENS, 1)
            flash = partial(
                flash_attention, causal=causal, sm_scale=DEPTH**-0.5, block_sizes=blocks
            )
            check(tpugen.jax.jit(flash, device)(*inputs), want)
            ratio = (cycles := device.stats.cycles or 1) / ours
            yield Result("v5e", f"Pallas's {name}", cycles, f"{ratio:.2f}x", "1.3x", ratio <= 1.3)


def _gate(chip: tpugen.Chip, rows: int, columns: int, buffers: int) -> tl.ProgramBuilder:
    def swiglu(x: tl.Ref, gate: tl.Ref, up: tl.Ref, out: tl.Ref) -> None:
        out[...] = tl.silu(tl.dot(x[...], gate[...])) * tl.dot(x[...], up[...])

    p = tl.ProgramBuilder(chip)
    x = tl.Block(p.input("x", "bf16", (256, 128)), (rows, 128), lambda i, j: (i, 0))
    weights = [p.input(name, "bf16", (128, 256)) for name in ("gate", "up")]
    blocks = [tl.Block(w, (128, columns), lambda i, j: (0, j)) for w in weights]
    out = tl.Block(p.output("y", "float32", (256, 256)), (rows, columns))
    grid = 256 // rows, 256 // columns
    p.call(swiglu, grid=grid, inputs=[x, *blocks], outputs=[out], buffers=buffers)
    return p


def tuner() -> Iterator[Result]:
    """At size 16. Each choice then runs on the RTL too, to see what the tuner has missed."""
    with tpugen.Device("v5e", 16) as device:
        sides = {"rows": [32, 64, 128], "columns": [64, 128, 256], "depth": [32, 128, 256]}
        gates = {"rows": [16, 32, 64, 128], "columns": [64, 128, 256], "buffers": [1, 2]}
        for name, make, choices, arguments in (
            ("Pallas's matmul, 256^3", _matmul, sides, normal(2, 256, 256).astype(jnp.bfloat16)),
            ("a SwiGLU gate in lang", partial(_gate, device.chip), gates, ()),
        ):
            picked, every = (
                tpugen.tune(make, choices, device, *arguments, confirm=n).trials for n in (3, 99)
            )
            cycles, count = picked[0].cycles or 1, sum(bool(x.cycles) for x in every)
            more = cycles / (every[0].cycles or 1) - 1
            figure = f"{more:+.1%} on the best of {count}"
            yield Result("v5e", f"tuned: {name}", cycles, figure, "5%", more <= 0.05)
