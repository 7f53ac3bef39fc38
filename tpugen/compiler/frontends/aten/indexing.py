"""Operators that pick elements by index, or replace them."""

from collections.abc import Sequence
from typing import Any

from tpugen.compiler.frontends.aten.registry import Context, axis_of, operator, with_an_axis
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.structure import idle_for, replaced, take
from tpugen.compiler.ir.types import Unsupported, broadcast_shape
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library.indexing import (
    from_zero,
    mean_of,
    put_along,
    put_at,
    take_along,
    take_at,
)

_Indices = Sequence[Value | None]
_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), Combine.SUM),
    **dict.fromkeys(("prod", "multiply"), Combine.PRODUCT),
    "amax": Combine.MAX,
    "amin": Combine.MIN,
}


@operator("index_select", moves=True)
@with_an_axis
def index_select(c: Context, x: Value, dim: int, ids: Value) -> Value:
    return take(x, ids.astype("int32").reshape(ids.size), dim)


@operator("gather", moves=True)
@with_an_axis
def gather(c: Context, x: Value, dim: int, ids: Value, sparse_grad: bool = False) -> Value:
    if not ids.size:
        return filled(0, x.dtype, ids.shape)
    return take_along(x, ids if ids.rank else ids[None], axis_of(x, dim))


def _indexed_first(x: Value, indices: _Indices) -> tuple[list[int], list[Value], int]:
    """An order of the axes, the indices of its first ones, and where their own axes go."""
    axes, ids = [n for n, y in enumerate(indices) if y], [y for y in indices if y]
    if any(y.dtype in ("bool", "uint8") for y in ids):
        raise Unsupported("with a mask, as the shape would depend on the data")
    together = axes == list(range(axes[0], axes[-1] + 1))
    return axes + [n for n in range(x.rank) if n not in axes], ids, axes[0] * together


@operator("index _unsafe_index", moves=True)
def index(c: Context, x: Value, indices: _Indices) -> Value:
    order, ids, at = _indexed_first(x, indices)
    if len(ids) == 1:
        return take(x, from_zero(ids[0], x.shape[order[0]]), order[0])
    y, rank = take_at(x.transpose(*order), ids), max(z.rank for z in ids)
    return y.move_axes(range(rank), at)


@operator("index_put _unsafe_index_put")
def index_put(
    c: Context, x: Value, indices: _Indices, new: Value, accumulate: bool = False
) -> Value:
    mask, new = indices[0], c.promoted(new)
    if len(indices) == 1 and mask and mask.dtype == "bool" and new.size == 1:
        mask = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank))
        return f.where(mask, x + new if accumulate else new, x)
    (order, ids, at), how = _indexed_first(x, indices), Combine.SUM if accumulate else None
    shape = broadcast_shape(*(y.shape for y in ids))
    others = [x.shape[n] for n in order[len(ids) :]]
    new, rank = new.broadcast([*others[:at], *shape, *others[at:]]), len(shape)
    if len(ids) == 1:
        return replaced(x, from_zero(ids[0], x.shape[at]), new, at, how)
    new = new.move_axes(range(at, at + rank), 0)
    return put_at(x.transpose(*order), ids, new, how).transpose(*inverse(order))


@operator("scatter scatter_add scatter_reduce")
@with_an_axis
def scatter(
    c: Context,
    x: Value,
    dim: int,
    ids: Value,
    new: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if not ids.size:
        return x
    ids = ids if ids.rank else ids[None]
    how, new = _REDUCTIONS.get("sum" if c.op == "scatter_add" else reduce or ""), c.promoted(new)
    new = new[tuple(map(slice, ids.shape))] if new.rank else new.broadcast(ids.shape)

    def put(table: Value, values: Value, how: Combine | None = Combine.SUM) -> Value:
        return put_along(table, ids, values.broadcast(ids.shape), axis_of(x, dim), how)

    if how and not include_self:
        x = put(x, idle_for(how, new if x.is_constant else x), None)
    if x.dtype == "bool" and how:
        how = Combine.MAX if how in (Combine.SUM, Combine.MAX) else Combine.MIN
    return mean_of(put, x, new, with_own=include_self) if reduce == "mean" else put(x, new, how)
