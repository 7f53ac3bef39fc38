"""What packed weights stand for."""

import ml_dtypes
import numpy as np

from tpugen.arch.packed import MXFP4, Packed
from tpugen.models.numbers import multiply, to_bf16

_CODES = np.arange(256)
_E2M1 = _CODES[:16].astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float64)
_E8M0 = np.append(2.0 ** (_CODES[:255] - 127), np.nan)
_MX_WEIGHTS = to_bf16(_E8M0[:, None] * _E2M1)  # by the scale and the code


def unpack(lines: np.ndarray, packed: Packed, k: int) -> np.ndarray:
    """The bf16 matrix of ``k`` rows."""
    kind, n = packed.type, lines.shape[1]
    each = packed.lines(min(packed.rows, k + k % 2))
    groups = np.pad(lines, ((0, -len(lines) % each), (0, 0))).reshape(-1, each, n)
    header, codes = groups[:, : kind.header], groups[:, kind.header :]
    if kind.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(groups), -1, n)
    if kind is MXFP4:
        return _MX_WEIGHTS[header, codes].reshape(-1, n)[:k]
    scales = header[:, :4].swapaxes(1, 2).copy().view("<f4").swapaxes(1, 2)
    steps = codes.astype(np.float32) - header[:, 4:]
    return to_bf16(multiply(steps, scales)).reshape(-1, n)[:k]
