"""Bags of embeddings. A bag has the ids from its start up to the next one's."""

import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Bags, Combine, Spread
from tpugen.compiler.ir.structure import concatenate, reduce, replaced
from tpugen.compiler.ir.value import Value, constant, filled, make, positions
from tpugen.compiler.library.axes import cumulative
from tpugen.compiler.library.indexing import iota

_MOST_COMPARED = 4096  # ids, with each start. Past that, a mark at each start is quicker


def _list(x: Value, dtype: str = "int32") -> Value:
    return x.astype(dtype).dense().reshape(x.size)


def bag_of_each(starts: Value, count: int) -> Value:
    """The bag that each of so many ids is in."""
    if starts.is_constant:
        return constant(np.searchsorted(starts.array, positions(count), "right") - 1, "int32")
    if count > _MOST_COMPARED:
        marks, ones = filled(0, "int32", [count + 1]), filled(1, "int32", starts.shape)
        marks = replaced(marks, _list(starts), ones, 0, Combine.SUM)
        return cumulative(Combine.SUM, marks[:count], 0) - 1
    begun = _list(starts)[None] <= iota([count, 1], 0)
    return reduce(Combine.SUM, begun.astype("int32"), [1]).reshape(count) - 1


def bag_sizes(starts: Value, count: int) -> Value:
    return concatenate([_list(starts)[1:], filled(count, "int32", [1])], 0) - _list(starts)


def bag_sums(
    table: Value, ids: Value, starts: Value, weights: Value | None = None, *, mean: bool = False
) -> Value:
    if not ids.size:
        return filled(0, "float32", (starts.size, table.shape[1]))
    scales = [_list(weights, "float32")] if weights else []
    return make(Bags(mean), [table.dense(), _list(ids), _list(starts), *scales])


def bag_maxima(table: Value, ids: Value, starts: Value) -> Value:
    """An empty bag gives zeros."""
    lowest = filled(-np.inf, "float32", (starts.size, table.shape[1]))
    rows = bag_sums(table, ids, iota([ids.size], 0))
    maxima = replaced(lowest, bag_of_each(starts, ids.size), rows, 0, Combine.MAX)
    return f.where(bag_sizes(starts, ids.size)[:, None] > 0, maxima, 0)


def spread(
    table: Value,
    ids: Value,
    starts: Value,
    gradients: Value,
    weights: Value | None = None,
    *,
    mean: bool = False,
) -> Value:
    """``table``, plus its gradient from those of :func:`bag_sums`."""
    if not (ids.size and starts.size):
        return table
    scales = [_list(weights, "float32")] if weights else []
    operands = table.dense(), _list(ids), _list(starts), gradients.dense()
    return make(Spread(mean), [*operands, *scales])
