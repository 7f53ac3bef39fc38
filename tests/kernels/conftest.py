"""Runs a program of library kernels on the model, and on the RTL beside it."""

import numpy as np
import pytest

from tpugen import Device, lang
from tpugen.kernels.program import BUFFER_DTYPES
from tpugen.runtime.compare import compare

_NAMES = {dtype: name for name, dtype in BUFFER_DTYPES.items()} | {np.dtype(np.float64): "float32"}


@pytest.fixture
def run(chip, rough_hbm):
    """``run(build, *arrays, out=(dtype, shape))`` calls ``build(p, *inputs, output)``."""
    model = Device(chip, backend="model")
    with Device(chip, backend="fast", hbm=rough_hbm) as rtl:

        def run(build, *arrays, out):
            p = lang.ProgramBuilder(chip)
            inputs = {f"x{n}": x for n, x in enumerate(arrays)}
            tensors = [p.input(name, _NAMES[x.dtype], x.shape) for name, x in inputs.items()]
            build(p, *tensors, p.output("y", *out))
            expected = model.execute(program := p.build(), inputs)
            compare(rtl.execute(program, inputs), expected)
            return expected["y"]

        yield run
