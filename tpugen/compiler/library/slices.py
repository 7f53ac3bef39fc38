"""Reads and writes boxes of a tensor, at corners that only the chip may know.

``starts`` has an int32 for each axis, or None for zero. Those broadcast to ``batch``, with a box
for each of its items. Every box lies within the tensor.
"""

from collections.abc import Sequence
from math import prod

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine, Gather
from tpugen.compiler.ir.structure import idle_for, pad, reduce, replaced, take
from tpugen.compiler.ir.value import Value, constant, filled, make
from tpugen.compiler.library.indexing import iota

Starts = Sequence[Value | None]
_ELEMENTS_FOR_AN_ID = 64  # that the lanes pass over in the time that DMA takes for one index


def _partial_axes(x: Value, sizes: Sequence[int]) -> range:
    """From the first that a box does not fill to the last."""
    partial = [axis for axis, size in enumerate(sizes) if size < x.shape[axis]]
    return range(partial[0], partial[-1] + 1) if partial else range(0)


def _ids(
    x: Value, starts: Starts, sizes: Sequence[int], batch: Sequence[int], axes: range
) -> Value:
    """For each box, the row-major place of each of its items among those ``axes``."""
    own, total = sizes[axes.start : axes.stop], constant(0, "int32")
    for axis in axes:
        total = total * x.shape[axis] + iota(own, axis - axes.start)
        if start := starts[axis]:
            total = start.insert_axes(-1, len(axes)) + total
    return total.broadcast([*batch, *own])


def take_boxes(x: Value, starts: Starts, sizes: Sequence[int], batch: Sequence[int]) -> Value:
    """The result has the axes of ``batch``, and then those of a box."""
    if all(not start or start.number is not None for start in starts):
        corner = [int(start.number) if start else 0 for start in starts]
        box = x[tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True))]
        return box.broadcast([*batch, *sizes])
    if not (axes := _partial_axes(x, sizes)):
        return x.broadcast([*batch, *sizes])
    before, after, run = x.shape[: axes.start], x.shape[axes.stop :], sizes[axes[-1]]
    firsts = [1 if axis == axes[-1] else size for axis, size in enumerate(sizes)]
    ids = _ids(x, starts, firsts, batch, axes)
    rows, inner = prod(x.shape[axes.start : axes.stop]), prod(after)
    if run == 1:
        taken = take(x.reshape(*before, rows, *after), ids, len(before))
    else:  # a view in which each entry is a whole run, and overlaps the next
        table = (prod(before), rows * inner), (rows - run + 1, inner), (run * inner, 1)
        taken = make(Gather(), [x.dense().with_axes(table), ids.dense().reshape(ids.size)])
    taken, lead = taken.reshape(*before, *batch, *sizes[axes.start :]), len(before)
    return taken.move_axes(range(lead, lead + len(batch)), 0)


def put_boxes(
    x: Value, starts: Starts, boxes: Value, how: Combine | None = None, kept: Value | None = None
) -> Value:
    """Of two for one place the last wins, unless ``how`` combines them with what was there.

    ``kept`` is a bool for each box. One for which that is false is dropped.
    """
    count = boxes.rank - x.rank
    batch, sizes = boxes.shape[:count], boxes.shape[count:]
    if kept and kept.is_constant and kept.array.all():
        kept = None
    if kept:
        starts, boxes = _without_dropped(x, starts, boxes, how, kept.broadcast(batch))
    axes = _partial_axes(x, sizes)
    if not how and prod(batch) == 1:
        starts, boxes = [y and y.reshape() for y in starts], boxes.reshape(*sizes)
        runs = prod(sizes[axes.start : axes.stop])
        if not axes or runs * _ELEMENTS_FOR_AN_ID > x.size > boxes.size > 1:
            return _laid_over(x, starts, boxes)
        batch, count = (), 0
    before, after = x.shape[: axes.start], x.shape[axes.stop :]
    table = x.reshape(*before, prod(x.shape[axes.start : axes.stop]), *after)
    slices = boxes.move_axes(range(count), len(before))
    ids = _ids(x, starts, sizes, batch, axes)
    return replaced(table, ids, slices, len(before), how).reshape(*x.shape)


def _laid_over(x: Value, starts: Starts, box: Value) -> Value:
    """On the lanes, which is quicker for a box of many short runs."""
    if box.shape == x.shape:
        return box
    margins = [whole - own for whole, own in zip(x.shape, box.shape, strict=True)]
    firsts = [start or constant(0, "int32") for start in starts]
    inside = constant(True)
    for axis in (axis for axis, margin in enumerate(margins) if margin):
        place = iota(x.shape, axis) - firsts[axis]
        inside = (place >= 0) & (place < box.shape[axis]) & inside
    framed = pad(box, [(margin, margin) for margin in margins], filled(0, box.dtype, ()))
    corner = [margin - first for margin, first in zip(margins, firsts, strict=True)]
    return f.where(inside, take_boxes(framed, corner, x.shape, ()), x)


def _without_dropped(
    x: Value, starts: Starts, boxes: Value, how: Combine | None, kept: Value
) -> tuple[Starts, Value]:
    """A dropped box changes nothing, or else repeats the last that is kept, or what is there."""
    sizes, spread = boxes.shape[kept.rank :], kept.insert_axes(-1, x.rank)
    if how:
        return starts, f.where(spread, boxes, idle_for(how, x))
    if kept.size == 1:
        return starts, f.where(spread, boxes, take_boxes(x, starts, sizes, kept.shape))
    flat = kept.reshape(kept.size)
    last = reduce(Combine.MAX, f.where(flat, iota(flat.shape, 0), -1), [0]).reshape()
    some, last = last >= 0, f.maximum(last, 0)
    lasts = [y and take(y.broadcast(kept.shape).reshape(kept.size), last, 0) for y in starts]
    box = f.where(
        some, take(boxes.reshape(kept.size, *sizes), last, 0), take_boxes(x, lasts, sizes, ())
    )
    moved = [y and f.where(kept, y, other) for y, other in zip(starts, lasts, strict=True)]
    return moved, f.where(spread, boxes, box)
