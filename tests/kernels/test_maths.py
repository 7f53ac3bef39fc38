"""The maths library from the kernel language. compiler/test_arithmetic.py has all its functions."""

from functools import reduce

import numpy as np
import pytest

from tpugen import Device, load_chip, ops
from tpugen import lang as tl

CHIP = load_chip("v5e", 16)


def compute(formula, *arrays, dtype="float32", chip=CHIP):
    p, inputs = tl.ProgramBuilder(chip), {f"x{n}": np.float32(x) for n, x in enumerate(arrays)}
    tensors = [p.input(name, "float32", x.shape) for name, x in inputs.items()]
    ops.elementwise(p, formula, *tensors, out=p.output("y", dtype, tensors[0].shape))
    return Device(chip, backend="model").execute(p.build(), inputs)["y"]


@pytest.mark.parametrize(
    ("ours", "numpys", "x"),
    [
        (tl.tanh, np.tanh, [1e-8, -1e-30, 0.1, -0.3, 50, -np.inf]),
        (tl.log, np.log, [1 + 2**-20, 1 - 2**-20, 1e-37, 3e38]),
        (lambda x: x / 1e38, lambda x: x / 1e38, [1e38, -3e38, 1e10]),
        (lambda x: 3e38 / x, lambda x: 3e38 / x, [1e38, -3e38, 2, np.inf]),
        (lambda x: x / (x + x), lambda x: x * 0 + 0.5, [1e38, 1e-37]),
    ],
)
def test_extreme_arguments(ours, numpys, x):
    np.testing.assert_allclose(compute(ours, x), numpys(np.float64(np.float32(x))), 2e-6)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x * 7 / 7 + 1).astype("int32") - 1,
        lambda x: tl.sqrt(x * x).astype("int32"),
        lambda x: tl.where(x * 49 / (x * 0 + 49) == x, tl.rint(x), 0),
    ],
)
def test_a_whole_result_does_not_fall_short(formula):
    assert (compute(formula, x := np.arange(1, 300), dtype="int32") == x).all()


def test_a_formula_may_be_deep_and_is_refused_if_it_is_too_long():
    def horner(steps):
        return lambda x: reduce(lambda y, _: y * x + 1, range(steps), x)

    assert compute(horner(250), [0.5]) == 2
    with pytest.raises(tl.KernelError, match="too long for 16 KiB of RMEM"):
        compute(horner(20_000), [0.5])


def test_a_formula_with_more_values_than_registers_is_split():
    def there_and_back(x):
        terms = [x + n for n in range(40)]
        return sum(terms) * sum(reversed(terms))

    assert compute(there_and_back, [1.0]) == 820**2
