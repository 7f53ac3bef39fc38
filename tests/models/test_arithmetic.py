"""The model against values worked out from the rules."""

import numpy as np
import pytest

from tpugen.arch.formats import BF16, INT8
from tpugen.models import mxu
from tpugen.models.numbers import add, multiply, to_bf16


def f32(*bits):
    return np.array(bits, np.uint32).view(np.float32)


@pytest.mark.parametrize(
    ("operation", "a", "b", "result"),
    [
        (multiply, 0x3F7FFFFF, 0x00800000, 0x00800000),  # rounds up to the smallest normal
        (multiply, 0xBF000000, 0x00800000, 0x80000000),  # a subnormal result keeps its sign
        (multiply, 0x007FFFFF, 0x7F000000, 0x00000000),  # a subnormal input is zero
        (multiply, 0x00000001, 0xFF800000, 0x7FC00000),
        (add, 0xFFC12345, 0x3F800000, 0x7FC00000),
        (add, 0x3F800000, 0xBF800000, 0x00000000),
        (add, 0x80000001, 0x80000000, 0x80000000),
        (add, 0x80800001, 0x00800000, 0x80000000),
        (add, 0x3F800001, 0x33800000, 0x3F800002),  # a tie goes to even
    ],
)
def test_fp32(operation, a, b, result):
    assert operation(f32(a), f32(b)).view(np.uint32)[0] == result


def test_bf16_flushes_then_rounds_to_even():
    values = f32(0x807FFFFF, 0x3F808000, 0x3F818000, 0x7F7FFFFF, 0xFF800001)
    assert to_bf16(values).view(np.uint16).tolist() == [0x8000, 0x3F80, 0x3F82, 0x7F80, 0x7FC0]
    # Straight from float64 this would round up; through fp32 it is a tie.
    assert to_bf16(np.array([1 + 2**-8 + 2**-40])).view(np.uint16)[0] == 0x3F80


def test_float_sums_run_within_tiles_then_across_them():
    a, ones = to_bf16(np.array([[2.0**24, 0, 0, 0, 1, 1, 0, 0]])), to_bf16(np.ones((8, 1)))
    assert mxu.matmul(a, ones, BF16, size=4, rate=1)[0, 0] == 2**24 + 2
    assert mxu.matmul(a, ones, BF16, size=8, rate=1)[0, 0] == 2**24


def test_integer_sums_wrap():
    a = np.full((1, 40_000), 255, np.uint8)
    assert mxu.matmul(a, a.T, INT8, size=4, rate=1)[0, 0] == 255 * 255 * 40_000 - 2**32
