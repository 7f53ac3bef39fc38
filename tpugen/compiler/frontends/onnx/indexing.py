"""Operators that pick elements by index, or replace them."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tpugen.compiler.frontends.onnx.pointwise import mod
from tpugen.compiler.frontends.onnx.registry import Context, axis_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.structure import concatenate, replaced, take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, filled, positions


def _from_zero(ids: Value, extent: int) -> Value:
    ids = ids if ids.is_constant or ids.dtype != "int64" else ids.astype("int32")
    return f.where(ids < 0, ids + extent, ids)


def _flat(ids: Sequence[Value], shape: Sequence[int]) -> Value:
    """Places in row-major order. One that is outside on any axis is -1, which a gather refuses."""
    total, inside = constant(0, "int32"), constant(True)
    for given, extent in zip(ids, shape, strict=True):
        index = _from_zero(given.astype("int32"), extent)
        total, inside = total * extent + index, inside & (index >= 0) & (index < extent)
    return f.where(inside, total, -1)


def _positions(shape: Sequence[int]) -> list[Value]:
    return [constant(x, "int32") for x in np.ix_(*map(positions, shape))]


@operator("Gather")
def gather(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    return take(x, _from_zero(ids, x.shape[axis_of(x, axis)]), axis)


@operator("GatherElements")
def gather_elements(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    places = _positions(ids.shape)
    places[axis_of(x, axis)] = ids
    return take(x.reshape(x.size), _flat(places, x.shape), 0)


@operator("GatherND")
def gather_nd(c: Context, x: Value, ids: Value, batch_dims: int = 0) -> Value:
    depth = batch_dims + ids.shape[-1]
    places = _positions(ids.shape[:-1])[:batch_dims] + [ids[..., n] for n in range(ids.shape[-1])]
    return take(
        x.reshape(prod(x.shape[:depth]), *x.shape[depth:]), _flat(places, x.shape[:depth]), 0
    )


@operator("ScatterND")
def scatter_nd(c: Context, x: Value, ids: Value, updates: Value, reduction: str = "none") -> Value:
    if reduction != "none":
        raise Unsupported("with a reduction")
    outer, inner = x.shape[: ids.shape[-1]], x.shape[ids.shape[-1] :]
    if not ids.is_constant:
        places = _flat([ids[..., n] for n in range(len(outer))], outer)
        return replaced(x.reshape(prod(outer), *inner), places, updates, 0).reshape(*x.shape)
    sources, count = positions(prod(outer)).reshape(outer), prod(ids.shape[:-1])
    sources[tuple(ids.array.reshape(count, -1).T)] = sources.size + positions(count)
    both = concatenate([x.reshape(sources.size, *inner), updates.reshape(count, *inner)], 0)
    return take(both, sources, 0)


@operator("ScatterElements")
def scatter_elements(
    c: Context, x: Value, ids: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    if reduction != "none":
        raise Unsupported("with a reduction")
    places = _positions(ids.shape)
    places[axis_of(x, axis)] = ids
    return replaced(x.reshape(x.size), _flat(places, x.shape), updates, 0).reshape(*x.shape)


@operator("TensorScatter")
def tensor_scatter(
    c: Context,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    """Each item of the batch has its own start, and is quickest if all have the same."""
    axis = axis_of(cache, axis)
    require(axis > 0, "the first axis is the batch's")
    require(mode in ("linear", "circular"), f"there is no mode {mode!r}")
    room, starts = cache.shape[axis], starts or filled(0, "int32", cache.shape[:1])
    require(starts.shape == cache.shape[:1], "each item of the batch needs one index")
    require(update.shape[axis] <= room, "the update is longer than the cache")
    ids = starts.compact().astype("int32")[:, None] + _positions([update.shape[axis]])[0]
    ids = mod(c, ids, constant(room, "int32")) if mode == "circular" else ids
    if ids.shape[0] == 1:
        return replaced(cache, ids[0], update, axis)
    rows = prod(outer := cache.shape[:axis])
    first = constant(positions(rows).reshape(outer[0], -1, 1) * room)
    ids = f.where((ids >= 0) & (ids < room), ids, -rows * room)[:, None] + first
    lines = cache.reshape(rows * room, *cache.shape[axis + 1 :])
    return replaced(lines, ids.reshape(*outer, ids.shape[-1]), update, 0).reshape(*cache.shape)


@operator("OneHot")
def one_hot(c: Context, ids: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    count = int(c.static(depth).item())
    hot = _from_zero(ids.astype("int32"), count)[..., None].equals(_positions([count])[0])
    return f.where(hot, values[1], values[0]).move(-1, axis_of(ids, axis, 1))
