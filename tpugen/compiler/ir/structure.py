"""The operations that are not element-wise: reductions, joins, indexing and products."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.compiler.ir.folding import check_indices
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import (
    Combine,
    Concatenate,
    Contract,
    Custom,
    Gather,
    Reduce,
    Result,
    Scatter,
)
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.types import kind_of, limits_of, numpy_type, require, word_type
from tpugen.compiler.ir.value import Value, constant, filled, make


def identity_of(how: Combine, dtype: str) -> Any:
    if how in (Combine.SUM, Combine.PRODUCT) or dtype == "bool":
        return int(how in (Combine.PRODUCT, Combine.MIN))
    if kind_of(dtype) == "f":
        return -np.inf if how is Combine.MAX else np.inf
    limits = ml_dtypes.iinfo(numpy_type(dtype))
    return limits.min if how is Combine.MAX else limits.max


def idle_for(how: Combine, x: Value) -> Value:
    """What leaves any element of ``x`` as it is, and fits the type that holds it."""
    number = -0.0 if (how, kind_of(x.dtype)) == (Combine.SUM, "f") else identity_of(how, x.dtype)
    held = x.dtype.endswith("int64") and not x.is_constant
    return filled(sorted([number, *limits_of(x.dtype)])[1] if held else number, x.dtype, ())


def reduce(how: Combine, x: Value, axes: Iterable[int]) -> Value:
    """The axes stay, with an extent of 1.

    The nodes reduce either over the last axis alone, across lanes, or over others alone.
    """
    axes = {axis % x.rank for axis in axes}
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    if not x.size:
        return filled(identity_of(how, x.dtype), x.dtype, shape)
    if shape == x.shape:
        return x
    if numpy_type(x.dtype).itemsize == 1:
        wide = word_type(x.dtype)
        return reduce(how, x.astype(wide), axes).astype(x.dtype)
    if how is Combine.PRODUCT and x.dtype.endswith("int64") and not x.is_constant:
        return _pairwise_product(x, axes)
    order = x.order
    x, kept = x.transpose(*order), [shape[axis] for axis in order]

    split = max((axis + 1 for axis, extent in enumerate(kept) if extent > 1), default=0)
    rows, length = x.shape[:split], prod(x.shape[split:])
    if how is Combine.PRODUCT:  # which lanes cannot do
        x = x[..., None] if length > 1 else x
    elif length > 1 and (lines := x.restride([*rows, length])):
        alike = lines.covers_node and lines.node.operands and lines.node.shape[-1] == length
        lines = Value.of(lines.node) if alike else lines
        x = make(Reduce(how, (lines.rank - 1,)), [lines])
        x = x.reshape(*rows, *[1] * (len(kept) - split))
    elif length > 1:
        x = x[..., None]
    if rest := tuple(axis for axis, extent in enumerate(kept) if extent != x.shape[axis]):
        x = make(Reduce(how, rest), [x])
    return x.reshape(*kept).transpose(*inverse(order))


def _pairwise_product(x: Value, axes: Iterable[int]) -> Value:
    """Unlike a reduction's, these products can each be checked for overflow."""
    for axis in axes:
        while (length := x.shape[axis]) > 1:
            widths = [(0, length % 2 * (other == axis)) for other in range(x.rank)]
            x = pad(x, widths, filled(1, x.dtype, ()))
            x = x.along(axis, slice(0, None, 2)) * x.along(axis, slice(1, None, 2))
    return x


def _assemble(shape: Sequence[int], pieces: Sequence[tuple[Value, Sequence[int]]]) -> Value:
    """Each piece comes with the place of its first element."""
    dtype, pieces = pieces[0][0].dtype, [(x, corner) for x, corner in pieces if x.size]
    if len(pieces) < 2:
        return pieces[0][0] if pieces else filled(0, dtype, shape)
    order = max((x for x, _ in pieces), key=lambda x: (not x.is_constant, x.size)).order

    def ordered(extents: Sequence[int]) -> tuple[int, ...]:
        return tuple(int(extents[axis]) for axis in order)

    op = Concatenate(ordered(shape), tuple(ordered(corner) for _, corner in pieces))
    whole = make(op, [x.transpose(*order) for x, _ in pieces])
    return whole.transpose(*inverse(order))


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    first, axis = pieces[0], axis % pieces[0].rank
    others = {(x.rank, *x.shape[:axis], *x.shape[axis + 1 :]) for x in pieces}
    require(len(others) == 1, f"cannot join {[list(x.shape) for x in pieces]} along axis {axis}")
    *starts, total = accumulate((x.shape[axis] for x in pieces), initial=0)
    corners = [[start * (other == axis) for other in range(first.rank)] for start in starts]
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return _assemble(shape, list(zip(pieces, corners, strict=True)))


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: Value) -> Value:
    """``widths`` has what to add before and after each axis. A negative one crops."""
    shape = [n + before + after for n, (before, after) in zip(x.shape, widths, strict=True)]
    require(min(shape, default=0) >= 0, f"cannot crop {list(x.shape)} by {list(widths)}")
    for axis, (before, after) in enumerate(widths):
        x = x.along(axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
    corner = [min(max(before, 0), n) for n, (before, _) in zip(shape, widths, strict=True)]
    pieces = [(x, corner)]
    for axis in range(x.rank):
        for start, stop in ((0, corner[axis]), (corner[axis] + x.shape[axis], shape[axis])):
            border = fill.reshape().broadcast([*x.shape[:axis], stop - start, *shape[axis + 1 :]])
            pieces.append((border, [*corner[:axis], start, *[0] * (x.rank - axis - 1)]))
    return _assemble(shape, pieces)


def take(x: Value, ids: Value | np.ndarray, axis: int) -> Value:
    """As NumPy's, for indices from 0 up. Evenly spaced constant ones make a view."""
    ids, axis = ids if isinstance(ids, Value) else constant(ids, "int32"), axis % x.rank
    shape = (*x.shape[:axis], *ids.shape, *x.shape[axis + 1 :])
    if not prod(shape):
        return filled(0, x.dtype, shape)
    if ids.is_constant:
        check_constant(ids.shape, "int32")
        check_indices(flat := ids.array.ravel(), x.shape[axis])
        if len(steps := set(np.diff(flat).tolist()) or {0}) == 1:
            axes, stride = x.axes, x.strides[axis]
            axes[axis] = flat.size, steps.pop() * stride
            return x.with_axes(axes, int(flat[0]) * stride).reshape(*shape)
    order = x.order
    x, at = x.transpose(*order), order.index(axis)
    table = x.dense().reshape(prod(x.shape[:at]), x.shape[at], prod(x.shape[at + 1 :]))
    taken = make(Gather(), [table, ids.dense().reshape(ids.size)])
    taken = taken.reshape(*x.shape[:at], ids.size, *x.shape[at + 1 :])
    return taken.transpose(*inverse(order)).reshape(*shape)


def window(x: Value, start: Value, length: int, axis: int) -> Value:
    """``length`` items of an axis, from a ``start`` that only the chip may know."""
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    require(0 <= length <= extent, f"an axis of {extent} has no slice of {length}")
    if start.is_constant or not (inner := prod(after)) * length * prod(before):
        first = int(start.number or 0)
        return take(x, np.arange(first, first + length), axis)
    axes = (prod(before), extent * inner), (extent - length + 1, inner), (length * inner, 1)
    taken = make(Gather(), [x.dense().with_axes(axes), start.astype("int32").reshape(1)])
    return taken.reshape(*before, length, *after)


def replaced(x: Value, ids: Value, slices: Value, axis: int, how: Combine | None = None) -> Value:
    """``x``, with ``slices`` where ``take(x, ids, axis)`` would read.

    Of two for one place the last wins, unless ``how`` combines them all with what was there.
    """
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = [*before, *ids.shape, *after]
    require(list(slices.shape) == shape, f"the updates are {list(slices.shape)}, and not {shape}")
    if not slices.size:
        return x
    table = x.dense().reshape(prod(before), x.shape[axis], prod(after))
    slices = slices.dense().reshape(prod(before), ids.size, prod(after))
    return make(Scatter(how), [table, ids.dense().reshape(ids.size), slices]).reshape(*x.shape)


def contract(a: Value, b: Value, batch: int, rows: int, *, exact: bool = False) -> Value:
    """(batch, M, K) by (batch, N, K) gives (batch, M, N). Batch has ``batch`` axes, M ``rows``."""
    if not prod(a.shape[batch + rows :]):
        dtype = word_type(a.dtype)
        return filled(0, dtype, (*a.shape[: batch + rows], b.shape[batch]))
    return make(Contract(batch, rows, exact), [a, b])


def custom(op: Custom, operands: Sequence[Value]) -> list[Value]:
    """The results of a kernel that is not the compiler's own."""
    kernel = make(op, [x.dense() for x in operands])
    return [make(Result(number, *like), [kernel]) for number, like in enumerate(op.results)]
