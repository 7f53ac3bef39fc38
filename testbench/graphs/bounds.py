"""Interval arithmetic in float64, which gives each element of a result its own tolerance.

An interval has every value that a right fp32 program may give, in any order of summing. Where
nothing can have been rounded it is a single number, and so results must be equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

STEP = 2.0**-23  # between neighbours in fp32, relative: twice what a rounding loses
FUNCTION = 1e-5  # what the manual promises of a function, relative
BF16 = 2.0**-8  # what a rounding to bf16 loses
_FLUSHED = 2.0**-126
# Products of sixteenths have 8 bits below the point, so fp32 holds any sum of them below 2**16.
_GRID, _EXACT_BELOW = 16, 2.0**15

Function = Callable[..., Any]


@dataclass(frozen=True)
class Bounds:
    low: np.ndarray
    high: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(abs(self.low), abs(self.high))

    @property
    def is_exact(self) -> bool:
        return bool((self.low == self.high).all())

    def widened(self, relative: Any = 0, absolute: Any = _FLUSHED) -> "Bounds":
        slack = relative * self.magnitude + absolute
        return Bounds(self.low - slack, self.high + slack)

    def rounded(self, dtype: Any = np.float32, relative: float = STEP) -> "Bounds":
        """With room for one rounding to ``dtype``, which a program may also leave out."""
        changes = (self.low != self.high) | (self.low.astype(dtype) != self.low)
        return self.widened(relative * changes, _FLUSHED * changes)

    def excludes(self, values: np.ndarray) -> np.ndarray:
        return ~((self.low <= values) & (values <= self.high))


def exactly(values: Any) -> Bounds:
    return Bounds(*[np.asarray(values, np.float64)] * 2)


def spanning(*values: Any) -> Bounds:
    stacked = np.stack(np.broadcast_arrays(*values)).astype(np.float64)
    return Bounds(np.asarray(stacked.min(0)), np.asarray(stacked.max(0)))


def monotone(function: Function, *operands: Bounds) -> Bounds:
    """For a function that rises with all its operands, or falls with all. Moving data is one."""
    return spanning(function(*(x.low for x in operands)), function(*(x.high for x in operands)))


def corners(function: Function, a: Bounds, b: Bounds) -> Bounds:
    """For an element-wise function that is monotone in each operand while the other is held."""
    return spanning(*(function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)))


def absolute(x: Bounds) -> Bounds:
    return spanning(np.maximum(np.maximum(x.low, -x.high), 0), x.magnitude)


def _on_the_grid(*operands: Bounds) -> bool:
    return all(x.is_exact and (x.low * _GRID % 1 == 0).all() for x in operands)


def summed(add_up: Function, x: Bounds, terms: int) -> Bounds:
    """Each addition loses at most a step of the sum of the magnitudes."""
    total = add_up(x.magnitude)
    rounds = (total >= _EXACT_BELOW) | (not _on_the_grid(x))
    return monotone(add_up, x).widened(absolute=rounds * terms * (STEP * total + _FLUSHED))


def multiplied(product: Function, a: Bounds, b: Bounds, terms: int, *, highest: bool) -> Bounds:
    """For a matmul or a convolution, whose operands become bf16 unless the precision is highest.

    Then there are six terms for each, and the three that are dropped come to under two steps.
    """
    if highest:
        terms = 6 * terms + 2
    else:
        a, b = (x.rounded(ml_dtypes.bfloat16, BF16) for x in (a, b))
    spread = product(abs(a.middle), b.radius) + product(a.radius, b.magnitude)
    total = product(a.magnitude, b.magnitude)
    rounds = (total >= _EXACT_BELOW) | (not _on_the_grid(a, b))
    slack = spread + rounds * terms * (STEP * total + _FLUSHED)
    return exactly(product(a.middle, b.middle)).widened(absolute=slack)
