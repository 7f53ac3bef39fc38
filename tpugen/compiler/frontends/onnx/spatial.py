"""Convolution and pooling."""

from functools import partial
from math import prod
from typing import Any

from tpugen.arch.functions import Function
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.onnx.products import multiply
from tpugen.compiler.frontends.onnx.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce, replaced, take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, filled, positions
from tpugen.compiler.library import windows
from tpugen.compiler.library.axes import by_channel
from tpugen.compiler.library.products import Arrangement
from tpugen.compiler.library.windows import Ints, Window, pooled


def _or_defaults(rank: int, strides: Ints, dilations: Ints, pads: Ints) -> tuple[Ints, ...]:
    return strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank


def _window(
    sides: Ints,
    kernel_shape: Ints,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    **others: Any,
) -> Window:
    if others:
        raise Unsupported(f"the attribute {min(others)}")
    rank, widths = len(sides), []
    strides, dilations, pads = _or_defaults(rank, strides, dilations, pads)
    require(len(kernel_shape) == rank, f"a window of {list(kernel_shape)} has not {rank} axes")
    for axis, (side, step) in enumerate(zip(sides, strides, strict=True)):
        span = (kernel_shape[axis] - 1) * dilations[axis] + 1
        before, after = (pads[axis], pads[axis + rank]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((ceil_div(side, step) - 1) * step + span - side, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        widths.append((before, after))
    return Window.over(sides, kernel_shape, strides, dilations, widths, ceil=bool(ceil_mode))


def conv_arrangement(
    x: Value, w: Value, group: int = 1, kernel_shape: Ints = (), **settings: Any
) -> Arrangement:
    return windows.conv_arrangement(x, w, _window(x.shape[2:], w.shape[2:], **settings), group)


@operator("Conv")
def conv(
    c: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **settings: Any,
) -> Value:
    window = _window(x.shape[2:], w.shape[2:], **settings)
    y = windows.conv(x, w, window, group, partial(multiply, c))
    return y + by_channel(bias, y) if bias else y


@operator("ConvTranspose")
def conv_transpose(
    c: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    rank, crops = x.rank - 2, []
    strides, dilations, pads = _or_defaults(rank, strides, dilations, pads)
    for axis, (side, step) in enumerate(zip(x.shape[2:], strides, strict=True)):
        span = (w.shape[axis + 2] - 1) * dilations[axis]
        extra = output_padding[axis] if output_padding else 0
        before, after = (pads[axis], pads[axis + rank]) if auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else side * step
            total = step * (side - 1) + extra + span + 1 - wanted
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extra))
    y = windows.conv_transpose(x, w, strides, dilations, crops, group)
    return y + by_channel(bias, y) if bias else y


@operator("Col2Im")
def columns_to_image(c: Context, x: Value, image: Value, block: Value, **settings: Any) -> Value:
    window = _window(c.integers(image), taps := c.integers(block), **settings)
    x = x.reshape(x.shape[0], x.shape[1] // prod(taps), *taps, *window.counts)
    patches = x.move(1, -1).move_axes(range(1, window.rank + 1), window.rank + 1)
    return window.overlap_add(patches).move(-1, 1)


@operator("MaxPool")
def max_pool(c: Context, x: Value, storage_order: int = 0, **settings: Any) -> list[Value]:
    """Its indices count through the whole tensor."""
    window, pixels = _window(x.shape[2:], **settings), prod(x.shape[2:])
    y = pooled(Combine.MAX, x, window)
    if c.outputs == 1:
        return [y]
    places = windows.places_of_maxima(x, window)
    if storage_order:
        places = take(constant(positions(pixels).reshape(x.shape[:1:-1]).T.ravel()), places, 0)
    firsts = positions(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * window.rank) * pixels
    return [y, (places + constant(firsts)).astype("int64")]


@operator("MaxUnpool")
def max_unpool(
    c: Context,
    x: Value,
    ids: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    strides, _, pads = _or_defaults(rank := x.rank - 2, strides, (), pads)
    each = zip(x.shape[2:], strides, kernel_shape, pads, pads[rank:], strict=False)
    shape = [*x.shape[:2], *((n - 1) * step + k - a - b for n, step, k, a, b in each)]
    if output_shape and c.integers(output_shape) != shape:
        # ONNX's tests count the indices in the shape above, and ONNX Runtime in the one given.
        raise Unsupported("with an output_shape of its own")
    return replaced(filled(0, x.dtype, [prod(shape)]), ids, x, 0).reshape(*shape)


@operator("AveragePool")
def average_pool(c: Context, x: Value, count_include_pad: int = 0, **settings: Any) -> Value:
    window = _window(x.shape[2:], **settings)
    for axis, (_, after) in enumerate(window.pads):
        beyond = window.places(axis).max() >= window.sides[axis] + after
        if count_include_pad and window.dilations[axis] > 1 and beyond:
            # ONNX's tests count the taps that ceil_mode adds, and ONNX Runtime does not.
            raise Unsupported("with ceil_mode, count_include_pad and dilations together")
    counts = windows.tap_counts(window, with_padding=bool(count_include_pad))
    return f.divide(pooled(Combine.SUM, x, window), counts.astype(x.dtype))


@operator("LpPool")
def lp_pool(c: Context, x: Value, p: int = 2, **settings: Any) -> Value:
    total = pooled(Combine.SUM, f.whole_power(abs(x), p), _window(x.shape[2:], **settings))
    return f.call(Function.POWER, total, 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(c: Context, x: Value) -> Value:
    return f.mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(c: Context, x: Value) -> Value:
    return reduce(Combine.MAX, x, range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(c: Context, x: Value, p: int = 2) -> Value:
    return lp_pool(c, x, p, kernel_shape=x.shape[2:])


@operator("LRN")
def lrn(
    c: Context, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    squares = (x * x).reshape(x.shape[0], 1, x.shape[1], x.size // x.shape[0] // x.shape[1])
    window = _window(squares.shape[2:], [size, 1], pads=[(size - 1) // 2, 0, size // 2, 0])
    total = pooled(Combine.SUM, squares, window).reshape(*x.shape)
    return x * f.call(Function.POWER, total * (alpha / size) + bias, -beta)
