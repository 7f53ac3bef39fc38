"""Reads an image between its pixels, at places that are constant or that the chip computes."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.structure import take
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.activations import clip
from tpugen.compiler.library.indexing import iota

CUBIC = -0.75  # the coefficient that PyTorch takes, and ONNX by default


def _near(d: Any, a: float) -> Any:
    """The cubic's weight at a distance of up to 1."""
    return (d * (a + 2) - a - 3) * d * d + 1


def _far(d: Any, a: float) -> Any:
    return ((d - 5) * d + 8) * d * a - 4 * a


def interpolated(
    x: Value,
    axis: int,
    places: np.ndarray,
    *,
    cubic: float | None = None,
    spread: float = 1,
    exclude_outside: bool = False,
) -> Value:
    """Linearly, or with that ``cubic`` coefficient. A ``spread`` widens the filter."""
    old, reach = x.shape[axis], int(np.ceil(spread * (1 if cubic is None else 2)))
    check_constant([2 * reach, places.size], "int64")
    taps = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
    d = np.abs(taps - places) / spread
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        weights = np.where(d <= 1, _near(d, cubic), _far(d, cubic) * (d < 2))
    weights = weights * ((taps >= 0) & (taps < old) if exclude_outside else 1)
    weights = (weights / weights.sum(0)).reshape(*taps.shape, *[1] * (x.rank - axis % x.rank - 1))
    terms = [
        take(x, tap.clip(0, old - 1), axis) * constant(weight, x.dtype)
        for tap, weight in zip(taps, weights, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _floor(x: Value) -> Value:
    return f.call(Function.FLOOR, x)


def _padded(place: Value, side: int, padding: str, *, align_corners: bool) -> Value:
    """Brings a place into the image, unless the padding is zeros."""
    if padding == "reflection" and (span := side - align_corners):
        low = 0 if align_corners else -0.5
        turned = abs(place - low)
        turned -= _floor(turned * (0.5 / span)) * (2 * span)
        place = span - abs(turned - span) + low
    return place if padding == "zeros" else clip(place, 0, side - 1)


def _taps(
    place: Value, side: int, mode: str, padding: str, *, align_corners: bool
) -> list[tuple[Value, Value]]:
    """Along one axis, the pixels that count, and their weights."""
    place = (place + 1) * ((side - align_corners) / 2) - (0 if align_corners else 0.5)
    if mode != "cubic":
        place = _padded(place, side, padding, align_corners=align_corners)
    if mode == "nearest":
        return [(f.call(Function.NEAREST, place), filled(1, "float32", ()))]
    part = place - (low := _floor(place))
    if mode == "linear":
        return [(low, 1 - part), (low + 1, part)]
    weights = (
        _far(part + 1, CUBIC),
        _near(part, CUBIC),
        _near(1 - part, CUBIC),
        _far(2 - part, CUBIC),
    )
    pixels = (_padded(low + n, side, padding, align_corners=align_corners) for n in range(-1, 3))
    return [
        (f.call(Function.NEAREST, x), weight) for x, weight in zip(pixels, weights, strict=True)
    ]


def grid_sample(x: Value, grid: Value, mode: str, padding: str, *, align_corners: bool) -> Value:
    """``mode`` is nearest, linear or cubic, and ``padding`` zeros, border or reflection.

    The last axis of ``grid`` has places from -1 to 1, for the image's last axis first.
    """
    (batch, channels, *sides), terms = x.shape, list[Value]()
    pixels = x.move(1, -1).reshape(batch * prod(sides), channels)
    each: Sequence[list[tuple[Value, Value]]] = [
        _taps(grid[..., -1 - axis], side, mode, padding, align_corners=align_corners)
        for axis, side in enumerate(sides)
    ]
    for taps in product(*each):
        index, weight, inside = iota(grid.shape[:-1], 0), filled(1, "float32", ()), constant(True)
        for (pixel, part), side in zip(taps, sides, strict=True):
            whole = pixel.astype("int32")
            index, weight = index * side + whole, part * weight
            inside &= (whole >= 0) & (whole < side)
        read = take(pixels, f.where(inside, index, 0), 0)
        terms.append(f.where(inside[..., None], read, 0) * weight[..., None])
    return sum(terms[1:], terms[0]).move(-1, 1)
