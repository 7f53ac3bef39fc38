"""Rearrangements, running totals and normalisations along axes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import COMBINING, Combine
from tpugen.compiler.ir.structure import identity_of, idle_for, pad, reduce
from tpugen.compiler.ir.value import Value, apply, filled


def without(x: Value, axes: Sequence[int]) -> Value:
    """Drops axes of extent 1."""
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in axes))


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    """One extent may be -1."""
    known = prod(n for n in shape if n != -1)
    return x.reshape(*(x.size // max(known, 1) if n == -1 else n for n in shape))


def tiled(x: Value, times: Sequence[int]) -> Value:
    """Each axis, repeated as a whole so many ``times``."""
    pairs = list(zip(times, x.axes, strict=True))
    copies = x.with_axes([each for count, axis in pairs for each in ((count, 0), axis)])
    return copies.reshape(*(count * extent for count, (extent, _) in pairs))


def split_along(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    edges = pairwise(accumulate(sizes, initial=0))
    return [x.along(axis, slice(start, stop)) for start, stop in edges]


def by_channel(x: Value, like: Value) -> Value:
    """A vector, shaped for the second axis of ``like``."""
    return x.reshape(x.size, *[1] * (like.rank - 2))


def cumulative(how: Combine, x: Value, axis: int, *, exclusive: bool = False) -> Value:
    """In as many steps as the axis's length has bits."""

    def shifted(y: Value, by: int, fill: Value) -> Value:
        return pad(y, [(by, -by) if other == axis else (0, 0) for other in range(y.rank)], fill)

    x = shifted(x, exclusive, filled(identity_of(how, x.dtype), x.dtype, ())) if x.size else x
    for bit in range(max(x.shape[axis] - 1, 0).bit_length()):
        x = apply(COMBINING[how], x, shifted(x, 1 << bit, idle_for(how, x)))
    return x


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = reduce(Combine.MAX, x, axes)
    peak = f.where(abs(peak) < np.inf, peak, 0)
    return f.log(reduce(Combine.SUM, f.quick_exp(x - peak), axes)) + peak


def log_softmax(x: Value, axis: int) -> Value:
    x -= reduce(Combine.MAX, x, [axis])
    return x - f.log(reduce(Combine.SUM, f.quick_exp(x), [axis]))


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """``x`` less its mean, that mean, and the variance."""
    centred = x - (mean := f.mean(x, axes))
    return centred, mean, f.mean(centred * centred, axes)


def standardised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean, and one over the deviation."""
    centred, mean, variance = moments(x, axes)
    return centred * (inverse := f.rsqrt(variance + epsilon)), mean, inverse


def rms_normalised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """With one over the root of the mean square."""
    inverse = f.rsqrt(f.mean(x * x, axes) + epsilon)
    return x * inverse, inverse
