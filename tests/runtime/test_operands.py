import ml_dtypes
import numpy as np
import pytest

from tpugen import load_chip
from tpugen.runtime.operands import named_types


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        (np.int8, "int8"),
        (np.dtype("uint8"), "uint8"),
        (ml_dtypes.bfloat16, "bf16"),
        ((np.uint8, "int8"), "uint8,int8"),
    ],
)
def test_numpys_types_mean_the_same_as_their_names(spec, names):
    chip = load_chip("v5e", 4)
    assert named_types(chip, spec) == named_types(chip, names)
