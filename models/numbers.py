"""fp32 arithmetic as the chip defines it, and each format's products."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.formats import BF16, FP8, INT8, Format

_NAN = np.uint32(0x7FC0_0000).view(np.float32)
_TINY = np.finfo(np.float32).tiny


def flush(x: np.ndarray) -> np.ndarray:
    """fp32 with subnormals as a zero of the same sign, and one pattern for every NaN."""
    with np.errstate(invalid="ignore"):
        if (magnitudes := np.abs(x)).min(initial=1) >= _TINY:  # as most arrays are
            return x
        x = np.where(magnitudes < _TINY, np.copysign(np.float32(0), x), x)
        return np.where(np.isnan(x), _NAN, x)


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum of two fp32 arrays, or of two int32 arrays, which wraps."""
    with np.errstate(all="ignore"):
        return flush(flush(a) + flush(b)) if a.dtype == np.float32 else a + b


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return flush(flush(a) * flush(b))


def to_bf16(x: np.ndarray) -> np.ndarray:
    """Rounds to fp32, flushes subnormals, then rounds to nearest even."""
    with np.errstate(all="ignore"):
        return flush(x.astype(np.float32)).astype(ml_dtypes.bfloat16)


def to_fp8(x: np.ndarray, dtype: Any, *, saturate: bool = False) -> np.ndarray:
    """Rounds through fp32 as ``ml_dtypes`` does, but every NaN is positive.

    With ``saturate``, overflow and infinity become the largest finite value.
    """
    with np.errstate(all="ignore"):
        x, largest = x.astype(np.float32), np.float32(ml_dtypes.finfo(dtype).max)
        narrow = (x.clip(-largest, largest) if saturate else x).astype(dtype)
        return np.where(np.isnan(narrow), _NAN.astype(dtype), narrow)


def _int8_product(a: np.ndarray, w: np.ndarray) -> np.ndarray:
    return a.astype(np.int32) * w.astype(np.int32)


def _float_product(a: np.ndarray, w: np.ndarray) -> np.ndarray:
    return multiply(a.astype(np.float32), w.astype(np.float32))


# Element by element, with broadcasting, in the type of the format's sums.
PRODUCTS: dict[Format, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    INT8: _int8_product,
    BF16: _float_product,
    FP8: _float_product,
}
