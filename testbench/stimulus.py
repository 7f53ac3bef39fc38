"""Operands that make arithmetic mistakes show.

Random bit patterns alone would not: nearly every float sum of them is infinite or NaN.
"""

import ml_dtypes
import numpy as np

from tpugen.arch.formats import Dtype

FLOAT_KINDS = ("finite", "cancelling", "near_subnormal", "special")

# Zeros, infinities, NaNs, the ends of the subnormal and normal ranges, and one.
_SPECIAL = np.array(
    [0, 0x7F80_0000, 0x7FC0_0000, 0x7F81_0000, 0x0001_0000, 0x007F_FFFF, 0x0080_0000, 0x7F7F_FFFF],
    np.uint32,
)


def kinds(dtype: Dtype) -> tuple[str, ...]:
    return FLOAT_KINDS if dtype.format.is_float else ("full_range",)


def float_bits(
    random: np.random.Generator, shape: tuple[int, ...], low: int, high: int
) -> np.ndarray:
    """fp32 patterns that are random but for their exponent fields, from ``low`` to ``high``."""
    bits = random.integers(0, 1 << 32, shape, np.uint32) & np.uint32(0x807F_FFFF)
    return bits | random.integers(low, high + 1, shape, np.uint32) << np.uint32(23)


def with_specials(random: np.random.Generator, bits: np.ndarray, share: float) -> np.ndarray:
    specials = random.choice(_SPECIAL, bits.shape) | bits & np.uint32(0x8000_0000)
    return np.where(random.random(bits.shape) < share, specials, bits)


def float_pairs(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About ``count`` pairs of fp32 patterns that are hard to add, multiply or convert."""

    def bits(low: int, high: int) -> np.ndarray:
        return float_bits(random, (count // 11,), low, high)

    def sparse(low: int, high: int) -> np.ndarray:
        """Long runs of zeros or ones in the fraction, which make ties and carries."""
        x = bits(low, high)
        run = ((1 << random.integers(0, 24, len(x))) - 1).astype(np.uint32)
        return np.where(random.random(len(x)) < 0.5, x & ~run, x | run)

    close = bits(0, 254)
    nudge = bits(0, 0) % (1 << random.integers(0, 24, len(close)))
    pairs = [
        (bits(0, 255), bits(0, 255)),
        (bits(110, 140), bits(110, 140)),
        (sparse(105, 145), sparse(110, 140)),
        (sparse(120, 160), sparse(120, 134)),
        (close, close ^ np.uint32(1 << 31) ^ nudge),
        (bits(1, 254) | np.uint32(0x7F_FFFF), bits(120, 134) & np.uint32(0xFF80_0000)),
        (sparse(0, 3), sparse(0, 3)),
        (sparse(0, 3), sparse(124, 127)),
        (sparse(253, 254), sparse(228, 254)),
        (sparse(252, 254), sparse(126, 129)),
        (with_specials(random, bits(0, 254), 0.7), with_specials(random, bits(0, 254), 0.7)),
    ]
    a, b = (np.concatenate(side).astype(np.uint32) for side in zip(*pairs, strict=True))
    return a, b


def operands(
    random: np.random.Generator, kind: str, shape: tuple[int, int, int], a: Dtype, b: Dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The two operands of an M by K by N matmul."""
    m, k, n = shape
    if not a.format.is_float:
        edges = np.array([0x00, 0x7F, 0x80, 0xFF], np.uint8)
        left, right = (
            np.where(random.random(s) < 0.2, random.choice(edges, s), random.integers(0, 256, s))
            for s in ((m, k), (k, n))
        )
        return left.astype(np.uint8).view(a.numpy), right.astype(np.uint8).view(b.numpy)

    if a.format.element_bytes == 1:
        left = _narrow_floats(random, kind, (m, k), a)
        right = _narrow_floats(random, kind, (n, k), b)
        if kind == "cancelling":
            left[:, 1::2] = -left[:, : k - 1 : 2]
            right[:, 1::2] = right[:, : k - 1 : 2]
            right[:, 1::2].view(np.uint8)[...] ^= random.integers(0, 2, (n, k // 2), np.uint8)
        return left, right.T.copy()

    # Near the subnormals, exponent fields that add up to about 128 put products at the boundary.
    spread = {"near_subnormal": (62, 67), "cancelling": (126, 128)}.get(kind, (118, 136))
    left, right = (float_bits(random, s, *spread) for s in ((m, k), (k, n)))
    if kind == "cancelling":  # every second product all but undoes the one before
        left[:, 1::2] = left[:, : k - 1 : 2] ^ np.uint32(0x8000_0000)
        right[1::2] = right[: k - 1 : 2] ^ random.integers(0, 2, (k // 2, n), np.uint32) << 16
    elif kind == "near_subnormal":
        left[random.random((m, k)) < 0.1] &= np.uint32(0x807F_FFFF)
    elif kind == "special":  # about one in each sum, so that many sums stay finite
        left, right = (with_specials(random, x, min(0.5, 1 / k)) for x in (left, right))
    left, right = ((x >> 16).astype(np.uint16) for x in (left, right))
    return left.view(a.numpy), right.view(b.numpy)


def _narrow_floats(
    random: np.random.Generator, kind: str, shape: tuple[int, int], dtype: Dtype
) -> np.ndarray:
    """Rows of K elements, drawn from all the codes of a float of at most eight bits."""
    info = ml_dtypes.finfo(dtype.numpy)
    codes = np.arange(1 << info.bits, dtype=np.uint8).view(dtype.numpy)
    sizes = np.abs(codes.astype(np.float32))
    bound = 4 * float(info.smallest_normal) if kind == "near_subnormal" else float(info.max)
    drawn = random.choice(codes[sizes <= bound], shape)
    special = codes[~(sizes < float(info.max)) | (sizes == 0)]
    share = min(0.5, 1 / shape[1]) if kind == "special" else 0
    return np.where(random.random(shape) < share, random.choice(special, shape), drawn)
