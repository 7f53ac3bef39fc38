"""How programs spread over the cores, on the model."""

import numpy as np
import pytest

from tpugen import Device, ops
from tpugen import lang as tl

KERNELS = {
    "matmul": lambda p, x, y: ops.matmul(p, x, x, y),
    "gelu": ops.gelu,
    "softmax": ops.softmax,
    "transpose": ops.transpose,
    "dropout": lambda p, x, y: ops.dropout(p, x, 0.5, 1, y),
    "reduce": lambda p, x, y: ops.reduce(p, "sum", x, out=y[0]),
    "attention": lambda p, x, y: ops.attention(p, x, x, x, y),
    "conv2d": lambda p, x, y: ops.conv2d(
        p, x.reshape(1, 4, 8, 32), x.reshape(1, 1, 32, 32), y.reshape(1, 4, 8, 32)
    ),
    "pool2d": lambda p, x, y: ops.pool2d(
        p, "max", x.reshape(1, 8, 8, 16), 2, y[:8].reshape(1, 4, 4, 16)
    ),
}
X = np.random.default_rng(0).normal(size=(32, 32))


def run(build, cores, cmem="64 KiB"):
    device = Device("v4", 4, "model", {"cores": cores, "cmem": cmem})
    p = tl.ProgramBuilder(device.chip)
    build(p, p.input("x", "bf16", X.shape), p.state("y", "float32", X.shape))
    return device.execute(p.build(), {"x": X, "y": X})["y"], device.stats


@pytest.mark.parametrize("name", KERNELS)
def test_every_core_takes_a_share(name):
    (alone, _), (shared, stats) = (run(KERNELS[name], cores) for cores in (1, 2))
    np.testing.assert_allclose(shared, alone, rtol=5e-3 * (name == "attention"), atol=1e-6)
    first, second = (core["hbm_write_bytes"] for core in stats.core_counters)
    assert first == second > 0


def test_temporaries_stay_in_cmem_while_it_has_room():
    def chain(p, x, y):
        ops.softmax(p, ops.transpose(p, ops.matmul(p, x, x)), y)

    results, stats = zip(*(run(chain, 2, cmem) for cmem in ("8 KiB", "4 KiB", 0)), strict=True)
    assert len({y.tobytes() for y in results}) == 1
    assert [s.counters["hbm_write_bytes"] for s in stats] == [4096, 2 * 4096, 3 * 4096]


def test_stages_need_a_core_each():
    with pytest.raises(tl.KernelError, match="3 stages need as many cores"):
        run(lambda p, x, y: p.side_by_side(*[lambda: None] * 3), 2)
