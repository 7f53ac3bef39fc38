"""Views of a row-major array: transposes, slices, broadcasts and windows, which move no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

from tpugen.arch.errors import InputError

Shape = tuple[int, ...]
_TILE_CYCLES = 48  # for the scalar unit to issue the transposition of a tile


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) * (extent > 1) for axis, extent in enumerate(shape))


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def transposed_axis(shape: Sequence[int], strides: Sequence[int], size: int) -> int | None:
    """The axis that lies together in place of the last, if tiles of ``size`` by ``size`` pay."""
    axis = next((axis for axis, stride in enumerate(strides[:-1]) if stride == 1), None)
    if axis is None or strides[-1] <= 1:
        return None
    tile = min(shape[axis], size) * min(shape[-1], size)
    return axis if tile >= max(_TILE_CYCLES, 2 * min(max(shape[axis], shape[-1]), size)) else None


@dataclass(frozen=True)
class Strided:
    """``strides`` and ``offset`` count elements. An axis of extent 1 has the stride 0."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.strides == row_major(self.shape)

    @property
    def order(self) -> Shape:
        """The axes as they lie in memory, outermost first. One of stride 0 keeps its place."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(sorted(moving, key=lambda x: (-abs(self.strides[x]), self.shape[x])))
        return tuple(next(ranked) if stride else axis for axis, stride in enumerate(self.strides))

    def with_axes(self, axes: Sequence[tuple[int, int]], skip: int = 0) -> Self:
        """The same array, with an extent and a stride for each new axis."""
        shape = tuple(int(extent) for extent, _ in axes)
        strides = tuple(int(stride) * (extent > 1) for extent, stride in axes)
        return replace(self, shape=shape, strides=strides, offset=self.offset + skip)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def runs(self) -> list[tuple[int, int]]:
        """Its axes, merged wherever they can be, innermost first."""
        runs: list[tuple[int, int]] = []
        for extent, stride in (axis for axis in reversed(self.axes) if axis[0] > 1):
            if runs and stride == prod(runs[-1]):
                runs[-1] = runs[-1][0] * extent, runs[-1][1]
            else:
                runs.append((extent, stride))
        return runs

    def transpose(self, *order: int) -> Self:
        if sorted(order) != list(range(self.rank)):
            raise InputError(f"{list(order)} is not an order of the axes of {list(self.shape)}")
        return self.with_axes([self.axes[axis] for axis in order])

    def move(self, axis: int, to: int) -> Self:
        order = list(range(self.rank))
        order.insert(to % self.rank, order.pop(axis))
        return self.transpose(*order)

    def move_axes(self, axes: range, to: int) -> Self:
        """Neighbouring axes move together, and the first of them lands at ``to``."""
        others = [axis for axis in range(self.rank) if axis not in axes]
        return self.transpose(*others[:to], *axes, *others[to:])

    def insert_axes(self, at: int, count: int) -> Self:
        """So many of extent 1, before the axis ``at``. They come last if that is -1."""
        axes, at = self.axes, at % (self.rank + 1)
        return self.with_axes([*axes[:at], *[(1, 0)] * count, *axes[at:]])

    def broadcast(self, shape: Sequence[int]) -> Self:
        own = [(1, 0)] * (len(shape) - self.rank) + self.axes
        pairs = list(zip(shape, own, strict=False))
        if len(own) > len(shape) or any(have not in (1, want) for want, (have, _) in pairs):
            raise InputError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        return self.with_axes([(want, stride) for want, (_, stride) in pairs])

    def compact(self) -> Self:
        """Undoes broadcasting."""
        return self.with_axes([(extent if s else min(extent, 1), s) for extent, s in self.axes])

    def __getitem__(self, key: Any) -> Self:
        """As in NumPy, with integers, slices, ``None`` and one ``...``."""
        items = list(key) if isinstance(key, tuple) else [key]
        at = items.index(...) if ... in items else len(items)
        named = sum(item not in (None, ...) for item in items)
        items[at : at + 1] = [slice(None)] * (self.rank - named)
        own, axes, skip = iter(self.axes), [], 0
        for item in items:
            extent, stride = (1, 0) if item is None else next(own)
            chosen = range(extent)[slice(None) if item is None else item]
            skip += stride * (chosen if isinstance(chosen, int) else chosen.start)
            axes += [] if isinstance(chosen, int) else [(len(chosen), stride * chosen.step)]
        return self.with_axes(axes, skip)

    def along(self, axis: int, item: int | slice) -> Self:
        return self[(*[slice(None)] * (axis % self.rank), item)]

    def restride(self, shape: Sequence[int]) -> Self | None:
        """The same elements in the same order, in a new ``shape``, if a view can give that."""
        if prod(shape) != self.size:
            raise InputError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        if not self.size:
            return self.with_axes([(extent, 0) for extent in shape])
        runs, axes, (left, stride) = self.runs, [], (1, 0)
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop(0)
            if left % extent:
                return None
            axes.append((extent, stride))
            left, stride = left // extent, stride * extent
        return self.with_axes(axes[::-1])
