"""What an MXU computes."""

import numpy as np

from tpugen.arch.errors import HazardError
from tpugen.arch.formats import Format
from tpugen.models.numbers import PRODUCTS, add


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

    depth, total = size * rate, initial
    padding = -a.shape[1] % depth
    a = np.pad(a.astype(np.float32), ((0, 0), (0, padding)))[:, None, :]
    w = np.pad(w.astype(np.float32).T, ((0, 0), (0, padding)))[None, :, :]
    zeros = np.zeros((a.shape[0], w.shape[1]), np.float32)
    for tile in range(0, a.shape[2], depth):
        partial = zeros
        for k in range(tile, tile + depth, rate):
            partial = cell(partial, a[..., k : k + rate], w[..., k : k + rate], format)
        total = partial if total is None else add(total, partial)
    return zeros if total is None else total


class Accumulators:
    """The accumulators of a core's MXUs, side by side, as raw 32-bit words."""

    def __init__(self, *, rows: int, columns: int, size: int) -> None:
        self._size = size
        self._words = np.zeros((rows, columns), np.uint32)
        self._written = np.zeros((rows, columns), bool)

    def read(self, first: int, rows: int, columns: int) -> np.ndarray:
        block = np.s_[first : first + rows, :columns]
        if not self._written[block].all():
            row, column = np.argwhere(~self._written[block])[0]
            raise HazardError(
                f"reads accumulator row {first + row}, column {column}, which no matmul has written"
            )
        return self._words[block].copy()

    def write(self, first: int, sums: np.ndarray) -> None:
        """The last MXU in use also overwrites its columns past ``sums``, with nothing of use."""
        rows, columns = slice(first, first + len(sums)), sums.shape[1]
        self._words[rows, :columns] = sums.view(np.uint32)
        self._written[rows, :columns] = True
        self._written[rows, columns : columns + -columns % self._size] = False
