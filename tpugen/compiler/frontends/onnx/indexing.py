"""Operators that pick elements by index, or replace them."""

from collections.abc import Callable
from math import prod

from tpugen.compiler.frontends.onnx.registry import Context, axis_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import concatenate, replaced, take
from tpugen.compiler.ir.types import kind_of, require
from tpugen.compiler.ir.value import Value, constant, filled, positions
from tpugen.compiler.library.indexing import (
    from_zero,
    iota,
    mean_of,
    put_along,
    put_at,
    take_along,
    take_at,
)

_REDUCTIONS = {"add": Combine.SUM, "mul": Combine.PRODUCT, "max": Combine.MAX, "min": Combine.MIN}


def _scattered(put: Callable[..., Value], x: Value, updates: Value, reduction: str) -> Value:
    """``put`` takes a tensor, the updates, and how to combine them."""
    require(reduction in (*_REDUCTIONS, "mean", "none"), f"there is no reduction {reduction!r}")
    if reduction != "mean":
        return put(x, updates, _REDUCTIONS.get(reduction))
    wide = "float32" if kind_of(x.dtype) == "f" else x.dtype if x.dtype.endswith("64") else "int32"
    sums = mean_of(lambda y, z: put(y, z, Combine.SUM), x.astype(wide), updates.astype(wide))
    return sums.astype(x.dtype)


@operator("Gather")
def gather(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    return take(x, from_zero(ids, x.shape[axis_of(x, axis)]), axis)


@operator("GatherElements")
def gather_elements(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    return take_along(x, ids, axis_of(x, axis))


@operator("GatherND")
def gather_nd(c: Context, x: Value, ids: Value, batch_dims: int = 0) -> Value:
    batches = [iota(ids.shape[:-1], axis) for axis in range(batch_dims)]
    return take_at(x, batches + [ids[..., n] for n in range(ids.shape[-1])])


@operator("ScatterND")
def scatter_nd(c: Context, x: Value, ids: Value, updates: Value, reduction: str = "none") -> Value:
    outer, inner = x.shape[: ids.shape[-1]], x.shape[ids.shape[-1] :]
    if reduction != "none" or not ids.is_constant:
        each = [ids[..., n] for n in range(len(outer))]
        return _scattered(lambda y, z, how: put_at(y, each, z, how), x, updates, reduction)
    sources, count = positions(prod(outer)).reshape(outer), prod(ids.shape[:-1])
    sources[tuple(ids.array.reshape(count, -1).T)] = sources.size + positions(count)
    both = concatenate([x.reshape(sources.size, *inner), updates.reshape(count, *inner)], 0)
    return take(both, sources, 0)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    c: Context, x: Value, ids: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    at = axis_of(x, axis)
    return _scattered(lambda y, z, how: put_along(y, ids, z, at, how), x, updates, reduction)


@operator("ReverseSequence")
def reverse_sequence(
    c: Context, x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    times, lengths = iota(x.shape[:2], time_axis), lengths.astype("int32")[None].move(1, batch_axis)
    ids = f.where(times < lengths, lengths - 1 - times, times)
    return take_along(x, ids.insert_axes(-1, x.rank - 2).broadcast(x.shape), time_axis)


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
    ids = starts.compact().astype("int32")[:, None] + iota([update.shape[axis]], 0)
    if mode == "circular":
        ids = f.remainder(ids, constant(room, "int32"), sign_of_divisor=True)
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
    hot = from_zero(ids.astype("int32"), count)[..., None].equals(iota([count], 0))
    return f.where(hot, values[1], values[0]).move(-1, axis_of(ids, axis, 1))
