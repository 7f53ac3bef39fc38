"""The number formats that an MXU can multiply, and the operand types of each."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    """A family of operand types that share a multiplier. Any two of its types may be mixed."""

    name: str
    element_bytes: int
    is_float: bool

    @property
    def result(self) -> np.dtype:
        """The type of its sums."""
        return np.dtype(np.float32 if self.is_float else np.int32)


@dataclass(frozen=True)
class Dtype:
    """The type of one matmul operand. ``code`` is its number in the instruction."""

    name: str
    code: int
    format: Format
    numpy: np.dtype


INT8 = Format("int8", element_bytes=1, is_float=False)
BF16 = Format("bf16", element_bytes=2, is_float=True)
FP8 = Format("fp8", element_bytes=1, is_float=True)

# The order fixes the addresses of the MAC counters, so new formats go last.
FORMATS = {f.name: f for f in (INT8, BF16, FP8)}

DTYPES = {
    t.name: t
    for t in (
        Dtype("int8", 0, INT8, np.dtype(np.int8)),
        Dtype("uint8", 1, INT8, np.dtype(np.uint8)),
        Dtype("bf16", 2, BF16, np.dtype(ml_dtypes.bfloat16)),
        Dtype("fp8_e4m3", 3, FP8, np.dtype(ml_dtypes.float8_e4m3fn)),
        Dtype("fp8_e5m2", 4, FP8, np.dtype(ml_dtypes.float8_e5m2)),
    )
}
DTYPE_BY_CODE = {t.code: t for t in DTYPES.values()}
DTYPE_BITS = 3
