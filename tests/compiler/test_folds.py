"""Long reductions over axes that are not the last."""

import numpy as np
import pytest

from tpugen import Device

KINDS = {"ReduceSum": np.sum, "ReduceMax": np.max, "ReduceMin": np.min, "ReduceProd": np.prod}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((131, 3), [0]), ((2, 144, 9), [1]), ((3, 2, 150, 5), [0, 2]), ((13, 11, 8), [0, 1])],
)
@pytest.mark.parametrize(("name", "dtype"), [("v5e", np.float32), ("v1", np.int32)])
def test_stages_take_each_element_once(net, random, name, dtype, shape, axes):
    """Every result is a whole number that float32 holds, so no order changes it."""
    arrays = {kind: random.integers(-9999, 9999, shape) for kind in KINDS}
    arrays["ReduceProd"] = random.choice([-1, 1, 2], shape, p=[0.49, 0.49, 0.02])
    outputs = [
        getattr(net, kind)(net.input(x.astype(dtype)), axes, keepdims=0)
        for kind, x in arrays.items()
    ]
    results = Device(name, 4, "model").run(net.model(*outputs), net.inputs)
    for output, (kind, x) in zip(outputs, arrays.items(), strict=True):
        assert np.array_equal(results[output], KINDS[kind](x, tuple(axes))), kind


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_global_pool_takes_a_few_cycles_for_each_pixel(net, chip):
    x = net.normal(1, 61, 67, 8)
    y, device = net.ReduceMean(net.input(x), [1, 2], keepdims=0), Device(chip)
    got = device.run(net.model(y), net.inputs)[y]
    assert np.allclose(got, x.mean(axis=(1, 2)), atol=1e-6)
    assert device.stats.cycles < 6 * 61 * 67
