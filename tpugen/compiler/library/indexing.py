"""Picks and replaces elements by index."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import pad, replaced, take
from tpugen.compiler.ir.types import kind_of
from tpugen.compiler.ir.value import Value, constant, filled, positions


def from_zero(ids: Value, extent: int) -> Value:
    """A negative index counts from the end."""
    ids = ids if ids.is_constant and ids.dtype == "int64" else ids.astype("int32")
    return f.where(ids < 0, ids + extent, ids)


def iota(shape: Sequence[int], axis: int) -> Value:
    """Each element's place along an axis. It broadcasts to ``shape``."""
    axis %= len(shape)
    extents = (n if other == axis else 1 for other, n in enumerate(shape))
    return constant(positions(shape[axis])).reshape(*extents)


def flat(ids: Sequence[Value], shape: Sequence[int]) -> Value:
    """Places in row-major order. One that is outside on any axis is -1, which a gather refuses."""
    total, inside = constant(0, "int32"), constant(True)
    for given, extent in zip(ids, shape, strict=True):
        index = from_zero(given.astype("int32"), extent)
        total, inside = total * extent + index, inside & (index >= 0) & (index < extent)
    return f.where(inside, total, -1)


def take_at(x: Value, ids: Sequence[Value]) -> Value:
    """``x[*ids]``, with an array of indices for each of the first axes."""
    outer, inner = x.shape[: len(ids)], x.shape[len(ids) :]
    return take(x.reshape(prod(outer), *inner), flat(ids, outer), 0)


def put_at(x: Value, ids: Sequence[Value], updates: Value, how: Combine | None = None) -> Value:
    outer, inner = x.shape[: len(ids)], x.shape[len(ids) :]
    new = replaced(x.reshape(prod(outer), *inner), flat(ids, outer), updates, 0, how)
    return new.reshape(*x.shape)


def _along(x: Value, ids: Value, axis: int) -> list[Value]:
    """Indices for the first axes. The last ones go whole, if ``ids`` is broadcast along them."""
    while ids.size and ids.rank > axis + 1 and ids.axes[-1] == (x.shape[ids.rank - 1], 0):
        ids = ids[..., 0]
    return [ids if other == axis else iota(ids.shape, other) for other in range(ids.rank)]


def take_along(x: Value, ids: Value, axis: int) -> Value:
    """As NumPy's ``take_along_axis``, but ``ids`` may be shorter on the other axes."""
    return take_at(x, _along(x, ids, axis))


def put_along(x: Value, ids: Value, updates: Value, axis: int, how: Combine | None = None) -> Value:
    return put_at(x, _along(x, ids, axis), updates, how)


def mean_of(
    add: Callable[[Value, Value], Value], x: Value, updates: Value, *, with_own: bool = True
) -> Value:
    """Where ``add`` would sum the updates into ``x``, their mean. That of integers rounds down."""
    ones = filled(1, x.dtype, updates.shape)
    total, count = add(x, updates), f.maximum(add(filled(with_own, x.dtype, x.shape), ones), 1)
    if kind_of(x.dtype) != "f":
        total -= f.remainder(total, count, sign_of_divisor=True)
    return f.divide(total, count)


def padded_with_itself(x: Value, widths: Sequence[tuple[int, int]], mode: Any) -> Value:
    """``mode`` is NumPy's "edge", "reflect" or "wrap"."""
    crops = [(min(before, 0), min(after, 0)) for before, after in widths]
    x = pad(x, crops, filled(0, x.dtype, ()))
    for axis, (before, after) in enumerate(widths):
        added = max(before, 0), max(after, 0)
        check_constant([x.shape[axis] + sum(added)], "int32")
        x = take(x, np.pad(positions(x.shape[axis]), added, mode), axis)
    return x
