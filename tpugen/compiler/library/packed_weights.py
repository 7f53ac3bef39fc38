"""Keeps a model's quantised weights as small as they are, for MXUs that can unpack them."""

from math import gcd

import ml_dtypes
import numpy as np

from tpugen.arch.packed import MXFP4, PACKED_INT4, PACKED_INT8, Packed
from tpugen.compiler.ir.operations import Unpack
from tpugen.compiler.ir.types import as_held
from tpugen.compiler.ir.value import Value, constant, make

# Shorter groups would be mostly header. A block must have whole groups, so longer ones are cut.
_SHORTEST, _LONGEST = 8, 256


def _group_rows(*parameters: np.ndarray) -> int:
    changes = sum((x[1:] != x[:-1]).any(axis=1) for x in parameters)
    rows = gcd(*(np.flatnonzero(changes) + 1).tolist())
    return rows if 0 < rows <= _LONGEST else gcd(rows, _LONGEST)


def _integers(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, rows: int) -> Value | None:
    least = min(int(codes.min()), int(zeros.min()))
    span = max(int(codes.max()), int(zeros.max())) - least
    if span > 255 or (zeros % 1).any():
        return None
    packed = Packed(PACKED_INT4 if span < 16 else PACKED_INT8, rows)
    codes, zeros = (x.astype(np.int32) - least for x in (codes, zeros))
    return make(Unpack(packed, len(codes)), [constant(packed.pack(codes, scales, zeros))])


def _floats(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, rows: int) -> Value | None:
    powers, packed = scales.astype(ml_dtypes.float8_e8m0fnu), Packed(MXFP4, rows)
    if zeros.any() or (powers.astype(np.float32) != scales).any():
        return None
    lines = packed.pack(codes.view(np.uint8), powers.view(np.uint8), None)
    return make(Unpack(packed, len(codes)), [constant(lines)])


def as_packed(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> Value | None:
    """``(codes - zeros) * scales``, as a product's weights, if a packed type can hold it.

    All three are K by N. The groups are found from where the scales and the zeros change.
    """
    if not codes.size or (rows := _group_rows(scales, zeros)) % 2 or rows < _SHORTEST:
        return None
    scales, zeros = scales[::rows], zeros[::rows].astype(np.float32)
    if codes.dtype == ml_dtypes.float4_e2m1fn:
        return _floats(codes, scales, zeros, rows)
    return _integers(as_held(codes), scales, zeros, rows) if "int" in codes.dtype.name else None
