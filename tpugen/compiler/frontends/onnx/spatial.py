"""Convolution and pooling. Patches are views, with channels last if that gives longer runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.arch.functions import Function
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.onnx.products import Arrangement, multiply
from tpugen.compiler.frontends.onnx.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import identity_of, pad, reduce
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, filled

_Ints = Sequence[int]


@dataclass(frozen=True)
class _Window:
    """Each has an item for each spatial axis. ``counts`` is the result's extents."""

    taps: _Ints
    strides: _Ints
    dilations: _Ints
    pads: Sequence[tuple[int, int]]
    counts: _Ints

    def patches(self, x: Value, fill: Value) -> Value:
        """(N, spatial, C) becomes (N, spatial, taps, C). It pads just as far as windows reach."""
        widths = []
        for axis, (before, _) in enumerate(self.pads):
            reach = (self.counts[axis] - 1) * self.strides[axis]
            reach += (self.taps[axis] - 1) * self.dilations[axis] + 1
            widths.append((before, reach - before - x.shape[axis + 1]))
        first, *sides, last = (x := pad(x, [(0, 0), *widths, (0, 0)], fill)).axes
        moves = zip(
            [*self.counts, *self.taps], [*self.strides, *self.dilations], sides * 2, strict=True
        )
        return x.with_axes([first, *((n, step * stride) for n, step, (_, stride) in moves), last])


def _or_defaults(rank: int, strides: _Ints, dilations: _Ints, pads: _Ints) -> tuple[_Ints, ...]:
    return strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank


def _window(
    sides: _Ints,
    kernel_shape: _Ints,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
    **others: Any,
) -> _Window:
    if others:
        raise Unsupported(f"the attribute {min(others)}")
    rank = len(sides)
    strides, dilations, pads = _or_defaults(rank, strides, dilations, pads)
    require(len(kernel_shape) == rank, f"a window of {list(kernel_shape)} has not {rank} axes")
    widths, counts = [], []
    for axis, (side, step) in enumerate(zip(sides, strides, strict=True)):
        span = (kernel_shape[axis] - 1) * dilations[axis] + 1
        before, after = (pads[axis], pads[axis + rank]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((ceil_div(side, step) - 1) * step + span - side, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        room = side + before + after - span
        count = (ceil_div(room, step) if ceil_mode else room // step) + 1
        count -= bool(ceil_mode) and (count - 1) * step >= side + before  # it would start outside
        require(count > 0, f"a window of {list(kernel_shape)} does not fit {list(sides)}")
        widths.append((before, after))
        counts.append(count)
    return _Window(kernel_shape, strides, dilations, widths, counts)


def conv_arrangement(
    x: Value, w: Value, group: int = 1, kernel_shape: _Ints = (), **settings: Any
) -> Arrangement:
    (features, channels, *taps), rank = w.shape, x.rank - 2
    suits = w.rank == x.rank and channels * group == x.shape[1] and features % group == 0
    require(suits, f"weights of {list(w.shape)} in {group} groups do not suit {list(x.shape)}")
    window = _window(x.shape[2:], taps, **settings)
    # An image of a few planes is best read as it lies, a row of taps at a time.
    planar = x.strides[-1] == 1 and channels < taps[-1]

    def left(x: Value, fill: Value) -> Value:
        x = x.move(1, -1)
        x = x if planar or x.strides[-1] in (0, 1) else x.dense()
        patches = window.patches(x, fill)
        patches = patches.reshape(*patches.shape[:-1], group, channels).move(-2, 0)
        return patches.move(-1, rank + 2) if planar else patches

    def right(w: Value) -> Value:
        w = w.reshape(group, features // group, channels, *taps)
        return w if planar else w.move(2, -1)

    def finish(sums: Value) -> Value:
        return sums.move(0, -2).reshape(x.shape[0], *window.counts, features).move(-1, 1)

    return Arrangement(left, right, finish, 1, rank + 1)


@operator("Conv")
def conv(c: Context, x: Value, w: Value, bias: Value | None = None, **settings: Any) -> Value:
    plan, rank = conv_arrangement(x, w, **settings), x.rank - 2
    if 1 < settings.pop("group", 1) == w.shape[0] == x.shape[1]:
        # Depthwise: a column at a time would leave the MXUs idle, so the vector unit does it.
        settings["kernel_shape"] = w.shape[2:]
        last = x.move(1, -1) if x.strides[1] == 1 else x.move(1, -1).dense()
        terms = _window(x.shape[2:], **settings).patches(last, filled(0, x.dtype, ()))
        y = _over_taps(Combine.SUM, terms * w[:, 0].move(0, -1).dense(), rank)
    else:
        y = multiply(c, plan, x, w)
    return y + bias.reshape(bias.size, *[1] * rank) if bias else y


@operator("ConvTranspose")
def conv_transpose(
    c: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = (),
    group: int = 1,
    kernel_shape: _Ints = (),
    output_padding: _Ints = (),
    output_shape: _Ints = (),
    pads: _Ints = (),
    strides: _Ints = (),
) -> Value:
    """A convolution by the reversed weights, with zeros between the pixels."""
    rank, zero, x = x.rank - 2, filled(0, x.dtype, ()), x.move(1, -1)
    strides, dilations, pads = _or_defaults(rank, strides, dilations, pads)
    widths = [(0, 0)]
    for axis, (side, step) in enumerate(zip(x.shape[1:-1], strides, strict=True)):
        span, extra = (
            (w.shape[axis + 2] - 1) * dilations[axis],
            (output_padding or [0] * rank)[axis],
        )
        before, after = (pads[axis], pads[axis + rank]) if auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else side * step
            total = step * (side - 1) + extra + span + 1 - wanted
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        head, tail = x.shape[: axis + 1], x.shape[axis + 2 :]
        gaps = [(0, 0)] * (axis + 2) + [(0, step - 1)] + [(0, 0)] * len(tail)
        x = pad(x.reshape(*head, side, 1, *tail), gaps, zero).reshape(*head, side * step, *tail)
        widths.append((span - before, span - after + extra - (step - 1)))
    channels, features, *taps = w.shape
    w = w[(..., *[slice(None, None, -1)] * rank)].reshape(group, channels // group, features, *taps)
    w = w.move(1, 2).reshape(group * features, channels // group, *taps)
    x = pad(x, [*widths, (0, 0)], zero).move(-1, 1)
    return conv(c, x, w, bias, group=group, dilations=dilations)


def _over_taps(how: Combine, patches: Value, rank: int) -> Value:
    total = reduce(how, patches, range(rank + 1, 2 * rank + 1))
    return total.reshape(*total.shape[: rank + 1], total.shape[-1]).move(-1, 1)


def _pooled(how: Combine, x: Value, window: _Window) -> Value:
    fill = filled(identity_of(how, x.dtype), x.dtype, ())
    return _over_taps(how, window.patches(x.move(1, -1), fill), x.rank - 2)


@operator("MaxPool")
def max_pool(c: Context, x: Value, storage_order: int = 0, **settings: Any) -> Value:
    return _pooled(Combine.MAX, x, _window(x.shape[2:], **settings))


@operator("AveragePool")
def average_pool(c: Context, x: Value, count_include_pad: int = 0, **settings: Any) -> Value:
    window, counts = _window(x.shape[2:], **settings), np.ones(())
    check_constant(window.counts, x.dtype)
    for axis, (before, after) in enumerate(window.pads):
        check_constant([window.counts[axis], window.taps[axis]], "int64")
        starts = np.arange(window.counts[axis])[:, None] * window.strides[axis] - before
        places = starts + np.arange(window.taps[axis]) * window.dilations[axis]
        low, high = (-before, after) if count_include_pad else (0, 0)
        if (
            count_include_pad
            and window.dilations[axis] > 1
            and places.max() >= x.shape[axis + 2] + high
        ):
            # ONNX's tests count the taps that ceil_mode adds, and ONNX Runtime does not.
            raise Unsupported("with ceil_mode, count_include_pad and dilations together")
        inside = ((places >= low) & (places < x.shape[axis + 2] + high)).sum(axis=1)
        counts = counts[..., None] * (inside[:1] if (inside == inside[0]).all() else inside)
    return f.divide(_pooled(Combine.SUM, x, window), constant(counts, x.dtype))


@operator("LpPool")
def lp_pool(c: Context, x: Value, p: int = 2, **settings: Any) -> Value:
    total = _pooled(Combine.SUM, f.whole_power(abs(x), p), _window(x.shape[2:], **settings))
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
    total = _pooled(Combine.SUM, squares, window).reshape(*x.shape)
    return x * f.call(Function.POWER, total * (alpha / size) + bias, -beta)
