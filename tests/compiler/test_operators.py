"""ONNX's own node tests, and the arithmetic that they sample too thinly."""

import numpy as np
import pytest
from onnx import helper

from tpugen import onnx_backend
from tpugen.testbench.onnx_nodes import elements, node_tests, refusal


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize(
    ("most", "step"), [(500, 5), pytest.param(np.inf, 1, marks=pytest.mark.regress)]
)
def test_each_node_test_passes_or_is_refused_by_name(config, most, step):
    cases = [case for case in node_tests() if elements(case) <= most][::step]
    passed = [case for case in cases if not refusal(case)]
    assert len(passed) >= 1800 // step
    for case in passed[::25]:
        assert not refusal(case, backend="fast", size=4)


def run(op, *inputs, **attributes):
    node = helper.make_node(op, [f"x{n}" for n in range(len(inputs))], ["y"], **attributes)
    return onnx_backend.run_node(node, inputs)["y"]


def wide(random, low, high):
    return (random.choice([-1, 1], 2000) * 10 ** random.uniform(low, high, 2000)).astype(np.float32)


def test_quotients_and_roots_are_numpy_s(random):
    a, b = wide(random, -9, 9), wide(random, -9, 9)
    a[:6], b[:6] = [0, 1, np.inf, 0, 49, np.nan], [0, 0, 2, np.inf, 49, 1]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run("Div", a, b), a / b)
        np.testing.assert_array_equal(run("Sqrt", a), np.sqrt(a))


def test_integers_divide_exactly(random):
    a, b = (random.integers(-(2**31), 2**31, 4000) >> random.integers(0, 31, 4000) for _ in "ab")
    a[:3], b[:3], b[b == 0] = [-(2**31), 2**31 - 1, 2**31 - 1], [3, 1, -(2**31)], 7
    assert (run("Div", a, b) == (a - np.fmod(a, b)) // b).all()
    assert (run("Mod", a, b) == a % b).all()


@pytest.mark.parametrize(("op", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_a_function_keeps_its_bits_near_zero(op, function, random):
    x = wide(random, -30, 1.5)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(op, x), function(x.astype(float)), rtol=2e-5)


def test_default_and_old_settings_are_not_refused():
    x = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    assert (run("QuantizeLinear", x, np.float32(0.5), precision=0) == 2 * x).all()
    node, centred = (
        helper.make_node("MeanVarianceNormalization", "x", "y"),
        x - x.mean((0, 2, 3), keepdims=True),
    )
    np.testing.assert_allclose(
        onnx_backend.run_node(node, [x], opset_version=12)["y"], centred / centred.std(), rtol=1e-5
    )
