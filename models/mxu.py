"""What an MXU computes."""

import numpy as np

from tpugen.arch.formats import BF16, Format
from tpugen.models.numbers import PRODUCTS, add, flush

_ONE = 0x3F80_0000
_ELEMENTS_AT_ONCE = 1 << 15  # of several tiles' sums, which then stay in the cache


def cell(north: np.ndarray, a: np.ndarray, w: np.ndarray, format: Format) -> np.ndarray:
    """One cell's sum. The last axis of ``a`` and ``w`` has the one or two K that it holds."""
    products = PRODUCTS[format](a, w)
    term = add(products[..., 0], products[..., 1]) if products.shape[-1] == 2 else products[..., 0]
    return add(north, term)


def matmul(
    a: np.ndarray,
    w: np.ndarray,
    format: Format,
    *,
    size: int,
    rate: int,
    initial: np.ndarray | None = None,
) -> np.ndarray:
    """``a @ w`` in the order of an array of ``size`` cells a side, added to ``initial`` if given.

    K is padded with +0 to whole tiles. A tile's sum starts at +0 and takes K in ascending order.
    The first tile's sum is stored, and the others are added to it in ascending order.
    """
    if not format.is_float:
        # Wrapping sums have no order, and float64 holds these exactly up to a K of 2**37.
        exact = (a.astype(np.float64) @ w.astype(np.float64)).astype(np.int64).astype(np.int32)
        return exact if initial is None else add(initial, exact)

    if initial is None and len(a) > 1:  # rows that are alike, as padding's are, are computed once
        firsts: dict[bytes, int] = {}
        alike = [firsts.setdefault(row.tobytes(), number) for number, row in enumerate(a)]
        if len(rows := [*firsts.values()]) < len(a):
            return matmul(a[rows], w, format, size=size, rate=rate)[np.searchsorted(rows, alike)]

    depth, (m, n) = size * rate, (len(a), w.shape[1])
    a, w = _in_tiles(a.T, depth), _in_tiles(w, depth)
    total, at_once = initial, max(_ELEMENTS_AT_ONCE // (m * n), 1)
    # If every term is a multiple of 2^-126, nothing needs flushing, and NumPy's own arithmetic is
    # the chip's. A product of bf16 has 16 significant bits. Other rows of a tile go cell by cell.
    plain = (_least(a, axis=0) * _least(w) >= 2**-110) & (format is BF16)
    all_plain = plain.all() and (initial is None or _least(initial) >= 2**-102)
    for tiles in (slice(first, first + at_once) for first in range(0, a.shape[1], at_once)):
        x, y = a[:, tiles, :, None], w[:, tiles, None, :]
        sums, hard = np.zeros((x.shape[1], m, n), np.float32), ~plain[tiles].all(axis=0)
        with np.errstate(all="ignore"):
            for k in range(0 if hard.all() else depth):
                sums += x[k] * y[k]
            if hard.any():
                sums[:, hard] = _by_cells(x[:, :, hard], y, format, rate)
            for tile in sums:
                total = tile if total is None else total + tile if all_plain else add(total, tile)
    return np.zeros((m, n), np.float32) if total is None else flush(total)


def _in_tiles(x: np.ndarray, depth: int) -> np.ndarray:
    """By K within its tile, then by tile, then by row or by column."""
    padded = np.zeros((len(x) + -len(x) % depth, x.shape[1]), np.float32)
    padded[: len(x)] = x
    return padded.reshape(-1, depth, x.shape[1]).swapaxes(0, 1)


def _by_cells(x: np.ndarray, y: np.ndarray, format: Format, rate: int) -> np.ndarray:
    sums = np.zeros(np.broadcast_shapes(x.shape[1:], y.shape[1:]), np.float32)
    for k in range(0, len(x), rate):
        held = (np.moveaxis(z[k : k + rate], 0, -1) for z in (x, y))
        sums = cell(sums, next(held), next(held), format)
    return sums


def _least(x: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The smallest magnitude that is not zero, or else 1."""
    below = x.view(np.uint32) << 1  # which drops the sign, and makes a zero wrap to the top
    below -= 1
    least = below.min(axis, initial=(_ONE << 1) - 1) + np.uint32(1) >> 1
    return least.view(np.float32).astype(np.float64)
