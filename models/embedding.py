"""The arithmetic of embedding lookups and updates, in the order in which the chip does it."""

import numpy as np

from tpugen.models.numbers import add, multiply
from tpugen.models.transcendental import reciprocal, rsqrt


def mean_scales(sizes: np.ndarray) -> np.ndarray:
    """For each id, the reciprocal of its bag's size."""
    return np.repeat(reciprocal(np.maximum(sizes, 1).astype(np.float32)), sizes)


def sum_in_order(rows: np.ndarray, scales: np.ndarray, slots: np.ndarray, count: int) -> np.ndarray:
    """``count`` sums. Each starts at +0, and adds the scaled ``rows`` of its slot as they come."""
    terms, sums = multiply(rows, scales[:, None]), np.zeros((count, rows.shape[1]), np.float32)
    order = np.argsort(slots, kind="stable")
    sizes = np.bincount(slots, minlength=count)
    starts, open_slots = np.cumsum(sizes) - sizes, np.arange(count)
    for rank in range(sizes.max(initial=0)):
        open_slots = open_slots[sizes[open_slots] > rank]
        sums[open_slots] = add(sums[open_slots], terms[order[starts[open_slots] + rank]])
    return sums


def combine(
    rows: np.ndarray,
    scales: np.ndarray,
    bags: np.ndarray,
    bag_count: int,
    tiles: np.ndarray,
    tile_count: int,
) -> np.ndarray:
    """Each tile sums its rows of a bag, and those parts are added in the tiles' order."""
    total = np.full((bag_count, rows.shape[1]), -0.0, np.float32)
    for mine in (tiles == tile for tile in range(tile_count)):
        total = add(total, sum_in_order(rows[mine], scales[mine], bags[mine], bag_count))
    return total


def adagrad(squares: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The new sums of squares, and the gradient over their roots."""
    squares = add(squares, multiply(gradient, gradient))
    with np.errstate(all="ignore"):
        roots = np.where(squares == 0, np.float32(0), rsqrt(squares))
    return squares, add(np.zeros_like(gradient), multiply(roots, gradient))


def apply(row: np.ndarray, step: np.ndarray, rate: np.ndarray | np.float32) -> np.ndarray:
    return add(row, multiply(step, np.asarray(rate)))
