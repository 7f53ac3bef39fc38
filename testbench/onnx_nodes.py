"""Runs ONNX's own node tests through ``tpugen.onnx_backend``, at their own tolerances."""

import warnings
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from tpugen import onnx_backend
from tpugen.compiler.ir.types import Unsupported

_BF16_RTOL = 2**-6  # as ONNX's own runner allows


@cache
def node_tests() -> list[Any]:
    with warnings.catch_warnings(action="ignore"):  # of the overflows that they make on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _arrays(values: list[Any]) -> list[Any]:
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]


def elements(case: Any) -> int:
    """In its largest input."""
    return max((getattr(x, "size", 1) for x in _arrays(case.data_sets[0][0])), default=0)


def refusal(case: Any, **options: Any) -> str | None:
    """Why it is refused, or None if it passes. A wrong answer is an ``AssertionError``."""
    for inputs, expected in case.data_sets:
        try:
            outputs = onnx_backend.run_model(case.model, _arrays(inputs), **options)
        except Unsupported as error:
            return str(error)
        for got, want in zip(outputs, map(np.asarray, _arrays(expected)), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), case.name
            rtol = max(case.rtol, _BF16_RTOL * (want.dtype == ml_dtypes.bfloat16))
            if type(want.dtype).__module__ != "numpy.dtypes":
                got, want = got.astype(float), want.astype(float)
            np.testing.assert_allclose(got, want, rtol, case.atol, err_msg=case.name)
    return None
