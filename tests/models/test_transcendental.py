"""The functions' accuracy. tests/rtl shows that the RTL gives the same bits."""

import numpy as np
import pytest

from tpugen import Device, ops
from tpugen import lang as tl
from tpugen.models.numbers import flush
from tpugen.testbench.stimulus import float_pairs

EXACT = {
    tl.exp2: np.exp2,
    tl.log2: np.log2,
    tl.reciprocal: lambda x: 1 / x,
    tl.rsqrt: lambda x: 1 / np.sqrt(x),
    tl.tanh: np.tanh,
}


def evaluate(function, x):
    device = Device("v2", 256, "model", {"cores": 1})
    p = tl.ProgramBuilder(device.chip)
    ops.elementwise(
        p, function, p.input("x", "float32", x.shape), out=p.output("y", "float32", x.shape)
    )
    with np.errstate(all="ignore"):
        return device.execute(p.build(), {"x": x})["y"], EXACT[function](
            flush(x).astype(np.float64)
        )


@pytest.mark.parametrize("function", EXACT)
def test_within_a_millionth_of_float64(function, random):
    dense = np.linspace(-4, 4, 1 << 19, dtype=np.float32)
    got, want = evaluate(
        function, np.concatenate([dense, float_pairs(random, 256_000)[0].view(np.float32)])
    )
    normal = (np.abs(want) < 3.4e38) & ((np.abs(want) > 1.18e-38) | (want == 0))
    # Relative, but absolute where log2 and tanh are below a half, round their zeros.
    near_zero = (np.abs(want) < 0.5) & (function in (tl.log2, tl.tanh))
    assert (
        np.abs(got[normal] - want[normal]) <= 1e-6 * np.where(near_zero, 1, np.abs(want))[normal]
    ).all()
    assert (np.isnan(got) == np.isnan(want)).all()


@pytest.mark.parametrize("function", EXACT)
def test_special_values_follow_ieee(function):
    specials = [0.0, -0.0, 1e-40, -1e-40, np.inf, -np.inf, np.nan, -np.nan]
    exact = {tl.exp2: [1, -3, 127, 128, -126, -127], tl.rsqrt: [1, 4, -1], tl.tanh: [50]}
    got, want = evaluate(
        function, np.float32(specials + exact.get(function, [1, 0.25, -2, 2.0**127]))
    )
    with np.errstate(over="ignore"):
        assert got.tobytes() == flush(want.astype(np.float32)).tobytes()
