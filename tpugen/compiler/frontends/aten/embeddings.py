"""Embeddings and bags of them, with their gradients."""

from typing import Any

from tpugen.compiler.frontends.aten.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce, replaced, take
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library.bags import bag_maxima, bag_of_each, bag_sizes, bag_sums, spread
from tpugen.compiler.library.indexing import iota, put_along

_SUM, _MEAN, _MAX = range(3)
_Optional = Value | None


def _plain(*, by_frequency: bool) -> None:
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")


@operator("embedding", moves=True)
def embedding(c: Context, table: Value, ids: Value, *options: Any) -> Value:
    if table.dtype != "float32" or not ids.size:
        return take(table, ids.astype("int32"), 0)
    return bag_sums(table, ids, iota([ids.size], 0)).reshape(*ids.shape, table.shape[1])


@operator("embedding_dense_backward")
def embedding_backward(
    c: Context, gradient: Value, ids: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    _plain(by_frequency=by_frequency)
    gradient = f.where(ids.equals(padding)[..., None], 0, gradient) if padding >= 0 else gradient
    zeros = filled(0, "float32", (rows, gradient.shape[-1]))
    return spread(zeros, ids, iota([ids.size], 0), gradient.reshape(ids.size, zeros.shape[1]))


@operator("_sparse_coo_tensor_with_dims_and_tensors")
def sparse_rows(
    c: Context, sparse: int, dense: int, shape: Any, ids: Value, rows: Value, **options: Any
) -> Value:
    """The gradient of an embedding with ``sparse=True``. On the chip it is dense all the same."""
    if (sparse, dense) != (1, 1):
        raise Unsupported("but as an embedding's gradient")
    return embedding_backward(c, rows, ids[0], shape[0], -1, by_frequency=False)


def _weighing(
    ids: Value, starts: Value, mode: int, weights: _Optional, padding: int
) -> tuple[_Optional, bool]:
    """Each id's weight, and whether a mean is still to be taken. The padding's is zero."""
    if padding < 0:
        return weights, mode == _MEAN
    if mode == _MAX:
        raise Unsupported("with a maximum and a padding_idx")
    counted = (~ids.equals(padding)).astype("float32")
    if mode == _SUM:
        return counted * (weights or 1), False
    bags = bag_of_each(starts, ids.size)
    counts = replaced(filled(0, "float32", starts.shape), bags, counted, 0, Combine.SUM)
    return f.divide(counted, f.maximum(take(counts, bags, 0), 1)), False


@operator("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    c: Context,
    table: Value,
    ids: Value,
    starts: Value,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: _Optional = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Value]:
    """After the result come each id's bag, each bag's size, and for a maximum the rows that won."""
    starts = starts[:-1] if include_last_offset else starts
    weights, mean = _weighing(ids, starts, mode, per_sample_weights, padding_idx)
    bags, sizes = bag_of_each(starts, ids.size), bag_sizes(starts, ids.size)
    if mode != _MAX:
        return [bag_sums(table, ids, starts, weights, mean=mean), bags, sizes, sizes]
    maxima, ids = bag_maxima(table, ids, starts), ids.astype("int32")
    won = f.where(take(table, ids, 0).equals(take(maxima, bags, 0)), ids[:, None], 0)
    return [
        maxima,
        bags,
        sizes,
        replaced(filled(0, "int32", maxima.shape), bags, won, 0, Combine.MAX),
    ]


@operator("_embedding_bag_backward")
def embedding_bag_backward(
    c: Context,
    gradient: Value,
    ids: Value,
    starts: Value,
    bags: Value,
    sizes: Value,
    winners: Value,
    rows: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: _Optional,
    padding_idx: int = -1,
) -> Value:
    _plain(by_frequency=by_frequency)
    zeros, starts = filled(0, "float32", (rows, gradient.shape[1])), starts[: gradient.shape[0]]
    if mode == _MAX:
        return put_along(zeros, winners, f.where(sizes[:, None] > 0, gradient, 0), 0, Combine.SUM)
    weights, mean = _weighing(ids, starts, mode, per_sample_weights, padding_idx)
    return spread(zeros, ids, starts, gradient, weights, mean=mean)


@operator("_embedding_bag_per_sample_weights_backward")
def weights_backward(
    c: Context,
    gradient: Value,
    table: Value,
    ids: Value,
    starts: Value,
    bags: Value,
    mode: int,
    padding_idx: int = -1,
) -> Value:
    terms = take(gradient, bags.astype("int32"), 0) * embedding(c, table, ids)
    return f.where(ids.equals(padding_idx), 0, reduce(Combine.SUM, terms, [1])[:, 0])
