"""The kernel on the model, which refuses any race. tests/rtl runs it on the RTL."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugen import Device, InputError, load_chip
from tpugen.arch.chip_file import PRESETS
from tpugen.arch.cost import Tiling
from tpugen.arch.formats import INT8
from tpugen.kernels.ops import products


def check(device, m, k, n, dtype=None):
    random = np.random.default_rng(m + k + n)
    a, b = random.integers(-128, 128, (m, k)), random.integers(-128, 128, (k, n))
    assert (device.matmul(a, b, dtype) == a @ b).all()  # such sums are exact in fp32 too
    assert device.stats.macs == m * k * n


@given(
    st.sampled_from(PRESETS),
    st.tuples(*[st.integers(0, 70)] * 3),
    st.sampled_from([{}, {"vmem": "4 KiB", "accumulators": 256}, {"cores": 3, "mxus": 3}]),
)
def test_any_shape_on_any_preset(name, shape, overrides):
    device = Device(name, 4, "model", overrides)
    check(device, *shape, "bf16" if name != "v1" else None)


@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize("rows_outer", [False, True])
@pytest.mark.parametrize("block_k", [8, 28])
def test_every_way_of_buffering_is_free_of_races(block_k, rows_outer, slots):
    device = Device("v1", 4, "model")
    tiling = Tiling(device.chip, INT8, 37, 27, 14, 8, block_k, 4, rows_outer, slots)
    with patch.object(products, "tilings", return_value=[tiling]):
        check(device, 37, 27, 14)


def test_true_size():
    check(Device("v5e", backend="model"), 130, 300, 520)


def test_floats_do_not_depend_on_cores_mxus_or_memories(random):
    a, b = random.normal(size=(33, 70)), random.normal(size=(70, 21))
    small = {"cores": 1, "mxus": 1, "vmem": "4 KiB", "accumulators": 256}
    results = [Device("v4", 4, "model", overrides).matmul(a, b) for overrides in ({}, small)]
    assert results[0].tobytes() == results[1].tobytes()
    assert np.abs(results[0] - a @ b).max() < 0.15


def test_a_matmul_past_the_limit_is_refused():
    with pytest.raises(InputError, match="too large"):
        products.check_matmul_size(load_chip("v1"), 30_000, 8, 30_000, element_bytes=1)
