"""Gathers, scatters, and slices at computed places. No index is ever an error here.

A box that would leave its tensor is moved back within it, but one of a scatter is dropped.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_
from typing import Any

from tpugen.compiler.frontends.stablehlo.collectives import scattered
from tpugen.compiler.frontends.stablehlo.reducers import combining, sole_operation
from tpugen.compiler.frontends.stablehlo.registry import Context, operation
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.types import LARGEST_INT32, widened
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.activations import clip
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.slices import Starts, put_boxes, take_boxes


def _whole(index: Value) -> Value:
    """As an int32. One that is too large for that stays too large for any tensor."""
    if index.dtype == "uint32" or (index.is_constant and index.dtype.endswith("64")):
        index = f.minimum(index if index.dtype[0] == "u" else f.maximum(index, -1), LARGEST_INT32)
    return index.astype("int32")


def _clamped(x: Value, starts: Starts, sizes: Sequence[int]) -> list[Value | None]:
    return [
        clip(start, 0, extent - size) if start and size < extent else None
        for start, extent, size in zip(starts, x.shape, sizes, strict=True)
    ]


def _current_pass(
    c: Context, x: Value, starts: Sequence[Value], sizes: Sequence[int]
) -> Pass | None:
    """That of a loop, if the box is the item of ``x`` for that pass, as in a scan."""
    now, length = c.job.passes.get(starts[0], (None, 0)) if starts else (None, 0)
    return now if tuple(sizes) == (1, *x.shape[1:]) and now and length <= x.shape[0] else None


@operation("dynamic_slice", moves=True)
def dynamic_slice(c: Context, x: Value, *starts: Value, slice_sizes: Sequence[int]) -> Value:
    if now := _current_pass(c, x, starts, slice_sizes):
        return now.item(x)[None]
    corner = _clamped(x, [*map(_whole, starts)], slice_sizes)
    return scattered(c, x, corner, slice_sizes) or take_boxes(x, corner, slice_sizes, ())


@operation("dynamic_update_slice", moves=True)
def dynamic_update_slice(c: Context, x: Value, box: Value, *starts: Value) -> Value:
    if not (box := box.astype(x.dtype)).size:
        return x
    if now := _current_pass(c, x, starts, box.shape):
        return now.with_item(x, box[0])
    return put_boxes(x, _clamped(x, [*map(_whole, starts)], box.shape), box)


def _corners(
    rank: int, indices: Value, at: int, mapped: Sequence[int], batching: Sequence[Sequence[int]]
) -> tuple[list[Value | None], tuple[int, ...]]:
    """The start along each axis, and the batch. The axis ``at`` runs over the ``mapped`` ones.

    ``batching`` has axes of the operand, and those of the indices that they go in step with.
    """
    indices = _whole(indices[..., None] if at == indices.rank else indices.move(at, -1))
    starts: list[Value | None] = [None] * rank
    for number, axis in enumerate(mapped):
        starts[axis] = indices[..., number]
    for axis, along in zip(*batching, strict=True):
        starts[axis] = iota(indices.shape[:-1], along - (along > at))
    return starts, indices.shape[:-1]


def _box_last(rank: int, box_axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in box_axes), *box_axes]


@operation("gather", moves=True)
def gather(
    c: Context, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Sequence[int]
) -> Value:
    axes = dimension_numbers
    if not x.size:
        return filled(0, x.dtype, c.result.shape)
    batching = axes.operand_batching_dims, axes.start_indices_batching_dims
    starts, batch = _corners(x.rank, indices, axes.index_vector_dim, axes.start_index_map, batching)
    sizes = [max(size, 1) for size in slice_sizes]
    boxes = take_boxes(x, _clamped(x, starts, sizes), sizes, batch)
    gone = {*axes.collapsed_slice_dims, *axes.operand_batching_dims}
    boxes = boxes.reshape(*batch, *(n for axis, n in enumerate(sizes) if axis not in gone))
    return boxes.transpose(*inverse(_box_last(boxes.rank, axes.offset_dims)))


@operation("scatter", moves=True)
def scatter(c: Context, *operands: Value, scatter_dimension_numbers: Any) -> list[Value]:
    count, axes, (region,) = len(operands) // 2, scatter_dimension_numbers, c.instruction.regions
    tables, (indices, *updates) = list(operands[:count]), operands[count:]
    if not updates[0].size:
        return tables
    x, batching = tables[0], (axes.input_batching_dims, axes.scatter_indices_batching_dims)
    mapped = axes.scattered_dims_to_operand_dims
    starts, batch = _corners(x.rank, indices, axes.index_vector_dim, mapped, batching)
    gone = {*axes.inserted_window_dims, *axes.input_batching_dims}
    extents = (updates[0].shape[axis] for axis in axes.update_window_dims)
    sizes = [1 if axis in gone else next(extents) for axis in range(x.rank)]
    order = _box_last(updates[0].rank, axes.update_window_dims)
    boxes = [y.transpose(*order).reshape(*batch, *sizes) for y in updates]
    limits = zip(starts, x.shape, sizes, strict=True)
    kept = reduce(and_, ((y >= 0) & (y <= n - size) for y, n, size in limits if y), constant(True))
    starts = _clamped(x, starts, sizes)
    if region.results == region.arguments[count:]:
        pairs = zip(tables, boxes, strict=True)
        return [put_boxes(x, starts, y.astype(x.dtype), kept=kept) for x, y in pairs]
    types = [widened(y.dtype) for y in region.results]
    tables, boxes = ([y.astype(t) for y, t in zip(z, types, strict=True)] for z in (tables, boxes))
    if sole_operation(region) == "subtract":
        return [put_boxes(tables[0], starts, -boxes[0], Combine.SUM, kept)]
    if how := combining(region):
        rounds = c.job.exact and c.result.dtype == "bf16"
        wide = "bf16" if rounds else types[0] if types[0].endswith(("32", "64")) else "int32"
        return [put_boxes(tables[0].astype(wide), starts, boxes[0].astype(wide), how, kept)]
    return _one_by_one(c, tables, starts, boxes, kept.broadcast(batch))


def _one_by_one(
    c: Context, tables: Sequence[Value], starts: Starts, boxes: Sequence[Value], kept: Value
) -> list[Value]:
    """For any region: a loop that reads each box, and puts back what the region makes of it."""
    sizes, count = boxes[0].shape[kept.rank :], prod(kept.shape)

    def step(now: Pass, *tables: Value) -> Outcome:
        corner = [y and now.item(y.broadcast(kept.shape).reshape(count)) for y in starts]
        old = [take_boxes(x, corner, sizes, ()) for x in tables]
        new = c.bodies[0](*old, *(now.item(y.reshape(count, *sizes)) for y in boxes))
        keeps = now.item(kept.reshape(count))
        chosen = (f.where(keeps, y.astype(x.dtype), x) for x, y in zip(old, new, strict=True))
        return Outcome([put_boxes(x, corner, y) for x, y in zip(tables, chosen, strict=True)])

    return repeat(step, tables, most=count)
