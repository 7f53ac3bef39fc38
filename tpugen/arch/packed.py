"""Weights of 8 or 4 bits with a scale for each group, which become bf16 on their way into an MXU.

A packed matrix is *lines* with a byte for each column. Each group of rows has the lines of its
header, and then those of its codes. Two rows of 4 bits share a line, the first in the low half.
"""

from dataclasses import dataclass

import numpy as np

from tpugen.arch.formats import BF16
from tpugen.arch.units import ceil_div


@dataclass(frozen=True)
class PackedType:
    """``code`` is its number in the instruction, never 0. A ``header`` takes so many lines."""

    name: str
    code: int
    bits: int
    header: int
    meaning: str
    format = BF16  # in which it is multiplied


_AFFINE = "`(code - zero) * scale`. The header is an fp32 scale, lowest byte first, and the zero."
PACKED_INT8 = PackedType("int8", 1, 8, 5, _AFFINE)
PACKED_INT4 = PackedType("int4", 2, 4, 5, _AFFINE)
MXFP4 = PackedType("mxfp4", 3, 4, 1, "An E2M1 code, times the E8M0 scale that is the header.")
PACKED_TYPES = {x.name: x for x in (PACKED_INT8, PACKED_INT4, MXFP4)}
PACKED_BY_CODE = {x.code: x for x in PACKED_TYPES.values()}
PACKED_BITS = 2


@dataclass(frozen=True)
class Packed:
    """How a matrix is packed. ``rows`` is even, and the last group may have fewer."""

    type: PackedType
    rows: int

    def __str__(self) -> str:
        return f"{self.type.name} in groups of {self.rows}"

    def lines(self, k: int) -> int:
        """Those of a matrix of ``k`` rows."""
        return ceil_div(k, self.rows) * self.type.header + ceil_div(k * self.type.bits, 8)

    def pack(self, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None) -> np.ndarray:
        """``codes`` is K by N, and the others have a row for each group.

        Codes and zeros count from 0 up. MXFP4 has no zeros, and its scales are their E8M0 bytes.
        """
        (k, n), count = codes.shape, len(scales)
        header = scales[:, None]
        if zeros is not None:
            planes = np.ascontiguousarray(scales, "<f4")[..., None].view(np.uint8)
            header = np.concatenate([planes.swapaxes(1, 2), zeros[:, None].astype(np.uint8)], 1)
        body = np.zeros((count * self.rows, n), np.uint8)
        body[:k] = codes
        body = body[::2] | body[1::2] << 4 if self.type.bits == 4 else body
        groups = np.concatenate([header, body.reshape(count, -1, n)], axis=1)
        return groups.reshape(-1, n)[: self.lines(k)]
