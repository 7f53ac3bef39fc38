"""Operators that pick elements by index."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tpugen.compiler.frontends.onnx.registry import Context, axis_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.structure import concatenate, take
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, constant, positions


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
    if reduction != "none" or not ids.is_constant:
        raise Unsupported("with a reduction, or with indices that are not constant")
    outer, inner = x.shape[: ids.shape[-1]], x.shape[ids.shape[-1] :]
    sources, count = positions(prod(outer)).reshape(outer), prod(ids.shape[:-1])
    sources[tuple(ids.array.reshape(count, -1).T)] = sources.size + positions(count)
    both = concatenate([x.reshape(sources.size, *inner), updates.reshape(count, *inner)], 0)
    return take(both, sources, 0)


@operator("OneHot")
def one_hot(c: Context, ids: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    count = int(c.static(depth).item())
    hot = _from_zero(ids.astype("int32"), count)[..., None].equals(_positions([count])[0])
    return f.where(hot, values[1], values[0]).move(-1, axis_of(ids, axis, 1))
