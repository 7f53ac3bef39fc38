"""Convolution and pooling. Patches are views, with channels last if that gives longer runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from tpugen.arch.units import ceil_div
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import identity_of, pad, reduce
from tpugen.compiler.ir.types import kind_of, require
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.products import Arrangement, matmul, multiply

Ints = Sequence[int]
Widths = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    """Each has an item for each spatial axis. It slides over ``sides``, and gives ``counts``."""

    sides: Ints
    taps: Ints
    strides: Ints
    dilations: Ints
    pads: Widths
    counts: Ints

    @classmethod
    def over(
        cls,
        sides: Ints,
        taps: Ints,
        strides: Ints,
        dilations: Ints,
        pads: Widths,
        *,
        ceil: bool = False,
    ) -> Self:
        """With ``ceil``, the last window may reach past the padding."""
        require(len(taps) == len(sides), f"a window of {list(taps)} has not {len(sides)} axes")
        counts = []
        for side, n, step, gap, (before, after) in zip(
            sides, taps, strides, dilations, pads, strict=True
        ):
            room = side + before + after - (n - 1) * gap - 1
            count = (ceil_div(room, step) if ceil else room // step) + 1
            count -= ceil and (count - 1) * step >= side + before  # it would start outside
            require(count > 0, f"a window of {list(taps)} does not fit {list(sides)}")
            counts.append(count)
        return cls(sides, taps, strides, dilations, pads, counts)

    @property
    def rank(self) -> int:
        return len(self.sides)

    @property
    def widths(self) -> list[tuple[int, int]]:
        """The padding just as far as windows reach, with none for the batch and the channels."""
        widths = []
        for axis, (before, _) in enumerate(self.pads):
            reach = (self.counts[axis] - 1) * self.strides[axis]
            reach += (self.taps[axis] - 1) * self.dilations[axis] + 1
            widths.append((before, reach - before - self.sides[axis]))
        return [(0, 0), *widths, (0, 0)]

    def places(self, axis: int) -> np.ndarray:
        """Where each tap of each window lies along an axis."""
        check_constant([self.counts[axis], self.taps[axis]], "int64")
        starts = np.arange(self.counts[axis])[:, None] * self.strides[axis] - self.pads[axis][0]
        return starts + np.arange(self.taps[axis]) * self.dilations[axis]

    def patches(self, x: Value, fill: Value) -> Value:
        """(N, sides, C) becomes (N, counts, taps, C)."""
        first, *sides, last = (x := pad(x, self.widths, fill)).axes
        moves = zip(
            [*self.counts, *self.taps], [*self.strides, *self.dilations], sides * 2, strict=True
        )
        return x.with_axes([first, *((n, step * stride) for n, step, (_, stride) in moves), last])

    def overlap_add(self, patches: Value) -> Value:
        """The other way: each pixel is the sum of all the taps that lie on it."""
        x, zero = patches, filled(0, patches.dtype, ())
        for axis, (n, step, gap) in enumerate(
            zip(self.taps, self.strides, self.dilations, strict=True), 1
        ):
            x = x.move(self.rank + 1, axis + 1)
            if (n, gap) == (step, 1):
                x = x.reshape(*x.shape[:axis], x.shape[axis] * n, *x.shape[axis + 2 :])
                continue
            terms = []
            for tap in range(n):
                widths = [(0, 0)] * (x.rank - 1)
                widths[axis] = tap * gap, (n - 1 - tap) * gap
                terms.append(pad(spaced(x.along(axis + 1, tap), axis, step), widths, zero))
            x = sum(terms[1:], terms[0])
        return pad(x, [(-before, -after) for before, after in self.widths], zero)


def spaced(x: Value, axis: int, step: int, fill: Value | None = None) -> Value:
    """With zeros or ``fill`` between its items, so that those lie ``step`` apart."""
    head, side, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    gaps = [(0, 0)] * (axis + 1) + [(0, step - 1)] + [(0, 0)] * len(tail)
    x = pad(x.reshape(*head, side, 1, *tail), gaps, fill or filled(0, x.dtype, ()))
    return x.reshape(*head, side * step, *tail).along(axis, slice(max(side * step - step + 1, 0)))


def conv_arrangement(x: Value, w: Value, window: Window, group: int) -> Arrangement:
    (features, channels, *taps), rank = w.shape, window.rank
    suits = channels * group == x.shape[1] and features % group == 0
    require(suits, f"weights of {list(w.shape)} in {group} groups do not suit {list(x.shape)}")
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


def conv(
    x: Value,
    w: Value,
    window: Window,
    group: int,
    multiply: Callable[[Arrangement, Value, Value], Value] = multiply,
) -> Value:
    plan = conv_arrangement(x, w, window, group)
    if not 1 < group == w.shape[0] == x.shape[1]:
        return multiply(plan, x, w)
    # Depthwise: a column at a time would leave the MXUs idle, so the vector unit does it.
    last = x.move(1, -1) if x.strides[1] == 1 else x.move(1, -1).dense()
    terms = window.patches(last, filled(0, x.dtype, ())) * w[:, 0].move(0, -1).dense()
    return _over_taps(Combine.SUM, terms, window.rank)


def conv_transpose(
    x: Value, w: Value, strides: Ints, dilations: Ints, crops: Widths, group: int
) -> Value:
    """A convolution by the reversed weights, with zeros between the pixels."""
    (channels, features, *taps), x, widths = w.shape, x.move(1, -1), [(0, 0)]
    for axis, (before, after) in enumerate(crops):
        x, span = spaced(x, axis + 1, strides[axis]), (taps[axis] - 1) * dilations[axis]
        widths.append((span - before, span - after))
    w = w[(..., *[slice(None, None, -1)] * len(taps))]
    w = w.reshape(group, channels // group, features, *taps).move(1, 2)
    x = pad(x, [*widths, (0, 0)], filled(0, x.dtype, ())).move(-1, 1)
    window = Window.over(x.shape[2:], taps, [1] * len(taps), dilations, [(0, 0)] * len(taps))
    return conv(x, w.reshape(group * features, channels // group, *taps), window, group)


def weight_gradient(x: Value, gradient: Value, window: Window, group: int) -> Value:
    """That of a convolution's weights, from that of its result."""
    pixels, features, channels = gradient[:, 0].size, gradient.shape[1], x.shape[1] // group
    patches = window.patches(x.move(1, -1), filled(0, x.dtype, ()))
    patches = patches.reshape(*patches.shape[:-1], group, channels).move(-2, 0)
    rows = gradient.move(1, -1).reshape(pixels, group, features // group).move(0, -1)
    sums = matmul(rows, patches.reshape(group, pixels, prod(window.taps) * channels))
    return sums.reshape(features, *window.taps, channels).move(-1, 1)


def _over_taps(how: Combine, patches: Value, rank: int) -> Value:
    total = reduce(how, patches, range(rank + 1, 2 * rank + 1))
    return total.reshape(*total.shape[: rank + 1], total.shape[-1]).move(-1, 1)


def _filled_patches(how: Combine, x: Value, window: Window) -> Value:
    return window.patches(x.move(1, -1), filled(identity_of(how, x.dtype), x.dtype, ()))


def pooled(how: Combine, x: Value, window: Window) -> Value:
    return _over_taps(how, _filled_patches(how, x, window), window.rank)


def tap_counts(window: Window, *, with_padding: bool) -> Value:
    """What the sum of each window is divided by, for its mean."""
    check_constant(window.counts, "float32")
    counts = np.ones(())
    for axis, (before, after) in enumerate(window.pads):
        places, (low, high) = window.places(axis), (-before, after) if with_padding else (0, 0)
        inside = ((places >= low) & (places < window.sides[axis] + high)).sum(axis=1)
        counts = counts[..., None] * (inside[:1] if (inside == inside[0]).all() else inside)
    return constant(counts, "float32")


def _pixels(window: Window) -> Value:
    """The row-major place of each tap of each window. That of padding is past them all."""
    count = prod(window.sides)
    check_constant([*window.counts, *window.taps], "int32")
    pixels = constant(np.arange(count, dtype=np.int32).reshape(1, *window.sides, 1))
    return window.patches(pixels, filled(count, "int32", ()))


def places_of_maxima(x: Value, window: Window) -> Value:
    """For each window, the first pixel that has its maximum, counted within the channel."""
    patches, rank = _filled_patches(Combine.MAX, x, window), window.rank
    peaks = pooled(Combine.MAX, x, window).move(1, -1).insert_axes(-2, rank)
    wins = patches.equals(peaks)
    wins = wins | f.is_nan(patches) if kind_of(x.dtype) == "f" else wins
    return _over_taps(Combine.MIN, f.where(wins, _pixels(window), prod(window.sides)), rank)


def unpooled(x: Value, window: Window, places: Value | None = None) -> Value:
    """Adds each window's value to all of its pixels, or to the one of those ``places``."""
    terms = x.move(1, -1).insert_axes(-2, window.rank)
    if places:
        places = places.astype("int32").move(1, -1).insert_axes(-2, window.rank)
        terms = f.where(places.equals(_pixels(window)), terms, 0)
    shape = (x.shape[0], *window.counts, *window.taps, x.shape[1])
    return window.overlap_add(terms.broadcast(shape)).move(-1, 1)
