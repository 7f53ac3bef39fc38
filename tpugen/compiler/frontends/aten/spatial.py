"""Convolution and pooling, with their gradients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tpugen.compiler.frontends.aten.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Value, constant
from tpugen.compiler.library import windows
from tpugen.compiler.library.axes import by_channel
from tpugen.compiler.library.sampling import grid_sample
from tpugen.compiler.library.windows import Ints, Window


def _each(given: Ints | int, rank: int) -> list[int]:
    """One number may stand for all axes."""
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * (rank // len(numbers))


def _window(
    sides: Ints, taps: Any, strides: Any = (), pads: Any = 0, dilations: Any = 1, ceil: bool = False
) -> Window:
    taps, strides, pads, dilations = (
        _each(x, len(sides)) for x in (taps, strides or taps, pads, dilations)
    )
    return Window.over(sides, taps, strides, dilations, [(n, n) for n in pads], ceil=ceil)


def _backwards(x: Value, w: Value, window: Window, groups: int) -> Value:
    """From a convolution's result to the shape of its input."""
    return windows.conv_transpose(
        x, w, window.strides, window.dilations, window.widths[1:-1], groups
    )


@operator("convolution")
def convolution(c: Context, x: Value, w: Value, bias: Value | None, *settings: Any) -> Value:
    strides, pads, dilations, transposed, extras, groups = settings
    if transposed:
        strides, pads, dilations, extras = (
            _each(y, x.rank - 2) for y in (strides, pads, dilations, extras)
        )
        crops = [(n, n - extra) for n, extra in zip(pads, extras, strict=True)]
        y = windows.conv_transpose(x, w, strides, dilations, crops, groups)
    else:
        y = windows.conv(x, w, _window(x.shape[2:], w.shape[2:], strides, pads, dilations), groups)
    return y + by_channel(bias, y) if bias else y


@operator("convolution_backward")
def convolution_backward(c: Context, gradient: Value, x: Value, w: Value, *settings: Any) -> Any:
    _, strides, pads, dilations, transposed, _, groups, wanted = settings
    large, small = (gradient, x) if transposed else (x, gradient)
    window = _window(large.shape[2:], w.shape[2:], strides, pads, dilations)
    window = replace(window, counts=small.shape[2:])
    results = (
        (windows.conv if transposed else _backwards)(gradient, w, window, groups),
        windows.weight_gradient(large, small, window, groups),
        reduce(Combine.SUM, gradient, [0, *range(2, x.rank)]).reshape(gradient.shape[1]),
    )
    return [y if needed else None for y, needed in zip(results, wanted, strict=True)]


def _batched(c: Context, x: Value) -> Value:
    """A pool's input may lack the batch."""
    return x if x.rank == 2 + int(c.op.partition("pool")[2][0]) else x[None]


def _like(y: Value, x: Value) -> Value:
    return y if y.rank == x.rank else y[0]


@operator("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(c: Context, x: Value, *settings: Any) -> list[Value]:
    window = _window((whole := _batched(c, x)).shape[2:], *settings)
    results = windows.pooled(Combine.MAX, whole, window), windows.places_of_maxima(whole, window)
    return [_like(y, x) for y in results]


@operator("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(c: Context, gradient: Value, x: Value, *settings: Any) -> Value:
    window, places = _window(_batched(c, x).shape[2:], *settings[:-1]), _batched(c, settings[-1])
    return _like(windows.unpooled(_batched(c, gradient), window, places), x)


def _averaging(
    sides: Ints,
    taps: Any,
    strides: Any = (),
    pads: Any = 0,
    ceil: bool = False,
    with_padding: bool = True,
    divisor: int | None = None,
) -> tuple[Window, Value | int]:
    window = _window(sides, taps, strides, pads, 1, ceil)
    return window, divisor or windows.tap_counts(window, with_padding=with_padding)


@operator("avg_pool2d avg_pool3d")
def average_pool(c: Context, x: Value, *settings: Any) -> Value:
    window, counts = _averaging((whole := _batched(c, x)).shape[2:], *settings)
    return _like(f.divide(windows.pooled(Combine.SUM, whole, window), counts), x)


@operator("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(c: Context, gradient: Value, x: Value, *settings: Any) -> Value:
    window, counts = _averaging(_batched(c, x).shape[2:], *settings)
    return _like(windows.unpooled(f.divide(_batched(c, gradient), counts), window), x)


def _shares(old: int, new: int) -> np.ndarray:
    """What each old pixel counts for in each new one."""
    edges, pixels = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    inside = (pixels >= np.floor(edges[:-1])) & (pixels < np.ceil(edges[1:]))
    return inside / inside.sum(1, keepdims=True)


def _mixed(x: Value, shares: Sequence[np.ndarray]) -> Value:
    """Each of the last axes by its matrix, on the vector unit, which keeps all of float32."""
    for axis, matrix in enumerate(shares, -len(shares)):
        terms = x.move(axis, -1)[..., None, :] * constant(matrix, "float32")
        x = reduce(Combine.SUM, terms, [-1])[..., 0].move(-1, axis)
    return x


@operator("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(c: Context, x: Value, sizes: Ints) -> Value:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if any(old % new for old, new in pairs):
        return _mixed(x, [_shares(*pair) for pair in pairs])
    return average_pool(c, x, [old // new for old, new in pairs])


@operator("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_pool_backward(c: Context, gradient: Value, x: Value) -> Value:
    pairs = zip(*(_batched(c, y).shape[2:] for y in (x, gradient)), strict=True)
    return _mixed(gradient, [_shares(*pair).T for pair in pairs])


@operator("grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    c: Context, x: Value, grid: Value, mode: int, padding: int, corners: bool
) -> Value:
    kinds = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return grid_sample(x, grid, *kinds, align_corners=corners)
