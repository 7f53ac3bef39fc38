"""Rounds a matrix of weights to a packed type. It needs no data, and takes the nearest code."""

import ml_dtypes
import numpy as np

from tpugen.arch.packed import MXFP4, PACKED_INT4, PACKED_INT8, Packed

FORMATS = {
    "bf16": None,
    "int8": Packed(PACKED_INT8, 128),
    "int4": Packed(PACKED_INT4, 128),
    "mxfp4": Packed(MXFP4, 32),
}
_E2M1 = ml_dtypes.finfo(ml_dtypes.float4_e2m1fn)


def is_in_range(weights: np.ndarray) -> bool:
    """Whether all are numbers, and so small that the range of a group is finite in fp32."""
    with np.errstate(over="ignore"):
        wide = weights.astype(np.float32, copy=False)
    return bool(wide.min() > -(2.0**126) and wide.max() < 2.0**126)


def quantised(weights: np.ndarray, packed: Packed) -> np.ndarray:
    """The lines of a matrix of K by N, whose weights are in range."""
    k, n = weights.shape
    groups = np.zeros((k + -k % packed.rows, n), np.float32)
    groups[:k] = weights
    groups = groups.reshape(-1, packed.rows, n)
    low, high = groups.min(1, initial=0), groups.max(1, initial=0)
    if packed.type is MXFP4:  # as OCP's specification does: the largest has the highest exponent
        exponents = np.maximum(np.frexp(np.maximum(-low, high))[1] - _E2M1.maxexp, -127)
        steps = np.ldexp(groups, -exponents[:, None]).clip(float(_E2M1.min), float(_E2M1.max))
        codes = steps.astype(_E2M1.dtype).view(np.uint8)
        return packed.pack(codes.reshape(-1, n)[:k], (exponents + 127).astype(np.uint8), None)
    most = (1 << packed.type.bits) - 1
    scales = np.maximum((high - low) / np.float32(most), np.finfo(np.float32).tiny)
    zeros = np.rint(-low / scales)
    codes = (np.rint(groups / scales[:, None]) + zeros[:, None]).clip(0, most)
    return packed.pack(codes.reshape(-1, n)[:k], scales, zeros)
