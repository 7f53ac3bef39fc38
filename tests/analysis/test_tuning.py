"""The tuner picks among a kernel's choices, in Pallas and in tpugen's own language."""

from functools import partial

import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu.matmul import matmul

import tpugen
from tpugen import Device, InputError
from tpugen import lang as tl


@pytest.mark.parametrize("config", ["v5e-4"])
def test_the_tuner_confirms_its_best_estimates_and_remembers(chip, tmp_path, monkeypatch):
    def make(side, depth):
        return partial(matmul, block_shape=(side, side), block_k=depth)

    device, a = Device(chip), np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    device.matmul(a, a)  # its simulator comes from the usual cache, and tunings go to an empty one
    monkeypatch.setenv("TPUGEN_CACHE", str(tmp_path))
    choices = {"side": [4, 16, 1024], "depth": [4, 32]}
    first, again = (tpugen.tune(make, choices, device, a, a, confirm=2) for _ in range(2))
    assert first.best["side"] == 16 and first.trials == again.trials
    assert [bool(x.cycles) for x in first.trials] == [True] * 2 + [False] * 4
    assert [bool(x.refusal) for x in first.trials] == [False] * 4 + [True] * 2
    assert (first.remembered, again.remembered) == (False, True)


@pytest.mark.parametrize("config", ["v5e-4"])
def test_the_tuner_takes_programs_and_runs_all_that_data_steers(chip):
    def make(rows):
        def body(count, x, out):
            out[...] = x[...] + count[0]

        p = tl.ProgramBuilder(chip)
        x, y = (
            tl.Block(f(n, "int32", (64, 4)), (rows, 4))
            for f, n in ((p.input, "x"), (p.output, "y"))
        )
        scalars = [p.input("count", "int32", [1])]
        x, y = (tl.Block(z.tensor, z.shape, lambda i, _: (i, 0)) for z in (x, y))
        p.call(body, grid=(64 // rows,), scalars=scalars, inputs=[x], outputs=[y])
        return p

    found = tpugen.tune(make, [{"rows": 1}, {"rows": 32}], Device(chip), {"count": [2]}, confirm=1)
    assert found.best == {"rows": 32} and all(x.cycles for x in found.trials)
    with pytest.raises(InputError, match="counts cycles"):
        tpugen.tune(make, [{"rows": 1}], Device(chip, backend="model"))
