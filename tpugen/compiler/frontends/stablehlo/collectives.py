"""Operations among the chips of a pod."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tpugen.compiler.frontends.stablehlo.reducers import combining
from tpugen.compiler.frontends.stablehlo.registry import Context, operation
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Collective, Combine, Constant, Control, Input, Pattern
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.structure import reduce, take
from tpugen.compiler.ir.types import SIGN_BIT, Unsupported, require, word_type
from tpugen.compiler.ir.value import Value, constant, filled, make
from tpugen.compiler.library.slices import Starts

_Groups = tuple[tuple[int, ...], ...]


@operation("partition_id")
def partition_id(c: Context) -> Value:
    return c.job.partition


@operation("replica_id")
def replica_id(c: Context) -> Value:
    return filled(0, "int32", ())


def _groups(c: Context) -> _Groups:
    """By the pod's numbers. There is one replica, so a group of replicas stays within a chip."""
    attributes, chips = c.instruction.attributes, np.array(c.job.chips)
    given, crosses = attributes["replica_groups"], "channel_handle" in attributes
    require(isinstance(given, np.ndarray), "its groups are not lists of chips")
    if c.instruction.name != "all_to_all" and "use_global_device_ids" not in attributes:
        given = given[:0]
    if not given.size:
        given = np.arange(len(chips)).reshape((1, -1) if crosses else (-1, 1))
    require(
        sorted(given.flat) == list(range(len(chips))), f"its groups are not of {len(chips)} chips"
    )
    return tuple(map(tuple, chips[given].tolist()))


def _moved(pattern: Pattern, groups: _Groups, x: Value) -> Value:
    return make(Collective(pattern, groups), [x.dense()])


def _combined(c: Context, pattern: Pattern, x: Value, like: str) -> Value:
    """The links combine float32, bf16 and int32."""
    groups, how = _groups(c), combining(c.instruction.regions[0])
    if len(groups[0]) == 1:
        return x[0] if pattern is Pattern.REDUCE_SCATTER else x
    if how is None or (like.endswith("int64") and how is Combine.SUM):
        raise Unsupported("with that reduction" if how is None else f"for sums of {like}")
    if how is Combine.PRODUCT:
        terms = Pattern.ALL_GATHER if pattern is Pattern.ALL_REDUCE else Pattern.ALL_TO_ALL
        return reduce(how, _moved(terms, groups, x), [0])[0]
    flip = like == "uint32" and how is not Combine.SUM  # which gives it the order of int32
    x = x.astype(like if like == "bf16" else word_type(like))
    y = make(Collective(pattern, groups, how), [(x ^ SIGN_BIT if flip else x).dense()])
    return y ^ SIGN_BIT if flip else y


@operation("all_reduce", moves=True)
def all_reduce(c: Context, *operands: Value) -> list[Value]:
    def one(x: Value, like: str) -> Value:
        whole = x.transpose(*x.order)  # as it lies
        total = _combined(c, Pattern.ALL_REDUCE, whole, like)
        return total.transpose(*inverse(x.order))

    return [one(x, like.dtype) for x, like in zip(operands, c.instruction.results, strict=True)]


def _split(x: Value, axis: int, count: int) -> Value:
    """The parts of that axis lie along a new first one."""
    shape = *x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]
    return x.reshape(*shape).move(axis, 0)


def _joined(parts: Value, axis: int) -> Value:
    count, *shape = parts.shape
    shape[axis] *= count
    return parts.move(0, axis).reshape(*shape)


@operation("reduce_scatter", moves=True)
def reduce_scatter(c: Context, x: Value, *, scatter_dimension: int) -> Value:
    parts = _split(x, scatter_dimension, len(_groups(c)[0]))
    return _combined(c, Pattern.REDUCE_SCATTER, parts, c.result.dtype)


@operation("all_gather", moves=True)
def all_gather(c: Context, *operands: Value, all_gather_dim: int) -> list[Value]:
    if len((groups := _groups(c))[0]) == 1:
        return list(operands)
    gathered = (_moved(Pattern.ALL_GATHER, groups, x) for x in c.declared(operands))
    return [_joined(x, all_gather_dim) for x in gathered]


@operation("all_to_all", moves=True)
def all_to_all(
    c: Context, *operands: Value, split_dimension: int, concat_dimension: int
) -> list[Value]:
    if (count := len((groups := _groups(c))[0])) == 1:
        return list(operands)
    parts = (_split(x, split_dimension, count) for x in c.declared(operands))
    return [_joined(_moved(Pattern.ALL_TO_ALL, groups, x), concat_dimension) for x in parts]


@operation("collective_permute", moves=True)
def collective_permute(c: Context, x: Value, *, source_target_pairs: np.ndarray) -> Value:
    """A chip that is no target gets zeros. On the links, it gets what an idle sender has."""
    (x,), count, pairs = c.declared([x]), len(c.job.chips), source_target_pairs.reshape(-1, 2)
    require(pairs.max(initial=0) < count, f"its pairs are not of {count} chips")
    idle = np.stack([np.setdiff1d(np.arange(count), side) for side in pairs.T], 1)
    everyone = np.array(c.job.chips)[np.concatenate([pairs, idle])]
    y = _moved(Pattern.PERMUTE, tuple(map(tuple, everyone.tolist())), x) if count > 1 else x
    reached = constant(np.isin(np.arange(count), pairs[:, 1]))
    return f.where(take(reached, c.job.partition, 0), y, 0) if idle.size else y


def _on_each(c: Context, x: Value | None) -> list[int] | None:
    """An integer's value in each partition, if it depends on nothing else."""
    graph, own = Graph({"": x or constant(0)}), c.job.partition.node
    if any(isinstance(y.op, Input | Control | Collective) and y is not own for y in graph.nodes):
        return None
    found = []
    for number in range(len(c.job.chips)):
        known = Constant(np.array(number, np.int32))
        y = rewrite(graph, lambda node, known=known: make(known, []) if node is own else None)
        found.append(int(y.outputs[""].number))
    return found


def scattered(c: Context, x: Value, starts: Starts, sizes: Sequence[int]) -> Value | None:
    """A box of an all-reduce as a reduce-scatter, if each group's boxes tile it.

    XLA leaves that to its back ends.
    """
    op, counts = x.node.op, [whole // size for whole, size in zip(x.shape, sizes, strict=True)]
    reduced = isinstance(op, Collective) and op.pattern is Pattern.ALL_REDUCE
    if not reduced or len(c.instruction.operands[0].readers) > 1 or x.size != x.node.size:
        return None
    assert isinstance(op, Collective)
    corners = [_on_each(c, start) for start in starts]
    if None in corners or prod(counts) != len(op.groups[0]) or prod(counts) * prod(sizes) != x.size:
        return None
    places, rest = np.divmod(np.array(corners, int), np.array(sizes)[:, None])
    numbers = np.ravel(np.ravel_multi_index(tuple(places), counts))
    tile = dict(zip(c.job.chips, map(int, numbers), strict=True))
    if rest.any() or any(len({tile[chip] for chip in x}) < len(x) for x in op.groups):
        return None
    groups = tuple(tuple(sorted(group, key=tile.__getitem__)) for group in op.groups)
    terms = x.onto(x.node.operands[0]).reshape(*np.ravel([counts, sizes], "F").tolist())
    terms = terms.transpose(*range(0, terms.rank, 2), *range(1, terms.rank, 2)).dense()
    parts = terms.reshape(prod(counts), *sizes)
    return make(Collective(Pattern.REDUCE_SCATTER, groups, op.how), [parts])
