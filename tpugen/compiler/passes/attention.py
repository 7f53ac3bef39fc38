"""Finds ``softmax(q @ k * scale + masks) @ v``, so that the scores need never leave VMEM."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.functions import Function
from tpugen.compiler.ir.functions import is_call, maximum, unrounded, where
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Attention,
    Combine,
    Contract,
    Op,
    Operation,
    Reduce,
    Unpack,
)
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import row_major
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Node, Value, constant, filled, make, positions
from tpugen.compiler.passes.precision import at_the_source
from tpugen.kernels.lang.maths.elementary import LOG2_E
from tpugen.kernels.ops.online_softmax import LOWEST
from tpugen.kernels.ops.tiled_attention import most_keys

_ABSORBING = -1e30  # adding this to any score is the same as replacing it
_HIDING = -(2.0**29)  # a score that is replaced by this, as by -1e9, lies far below all real ones
_LEAST_IMEM = 16 << 10


def _operands(x: Value, op: Operation | Function) -> tuple[Value, ...]:
    found = is_call(x.node, op) if isinstance(op, Function) else x.node.op == op
    return x.node.operands if found and x.is_whole else ()


def _logits(x: Value) -> Value | None:
    """The operand of a softmax along the last axis."""
    total, peak = (Reduce(how, (x.rank - 1,)) for how in (Combine.SUM, Combine.MAX))
    match _operands(x, Function.DIVIDE):
        case weights, sums if _operands(unrounded(sums), total) == (weights,):
            if not _operands(weights, Function.EXP):
                return None
            match _operands(weights.node.operands[0], Op.SUB):
                case logits, highest if _operands(highest, peak) == (logits,):
                    return logits
    return None


def _unguarded(x: Value) -> Value | None:
    """What is inside ``where(isnan(x), 0, x)``, as PyTorch writes for rows that see no key."""
    match _operands(x, Op.SELECT):
        case test, zero, weights if zero.number == 0 and (inverted := _operands(test, Op.XOR)):
            if inverted[1].number and _operands(inverted[0], Op.EQ) == (weights, weights):
                return weights
    return None


def _as_product(x: Value, depth: int = 6) -> tuple[Node, float, Value] | None:
    """``x`` as a product, times a scale, plus a bias."""
    if x.is_whole and isinstance(x.node.op, Contract):
        return x.node, 1.0, filled(0, "float32", x.shape)
    if not (depth and x.is_whole and x.node.op in (Op.ADD, Op.MUL, Op.SELECT)):
        return None
    *_, first, second = operands = x.node.operands
    for scores, other in ((first, second), (second, first)):
        if scores.shape == x.shape and (found := _as_product(scores, depth - 1)):
            product, scale, bias = found
            if x.node.op is Op.ADD:
                return product, scale, other + bias
            if x.node.op is Op.MUL and (other.number or 0) > 0:
                return product, scale * other.number, bias * other
            if x.node.op is Op.SELECT and (other.number or 0) <= _HIDING:
                hidden = min(other.number, 2 * _ABSORBING)
                choices = (bias, hidden) if scores is first else (hidden, bias)
                return product, scale, where(operands[0], *choices)
    return None


def _is_causal(bias: Value) -> bool:
    *_, queries, keys = bias.shape
    if not bias.is_constant or not 1 < queries <= keys or not all(bias.strides[-2:]):
        return False
    mask, seen = bias.compact().array, np.tri(queries, keys, keys - queries, bool)
    return bool(np.where(seen, mask == 0, mask <= _HIDING).all())


def _keys_in_use(bias: Value) -> Value:
    """Up to the last that any query sees. A query that sees none weighs them all alike."""
    keys = bias.shape[-1]
    ends = where(bias.compact() <= _ABSORBING, 0, constant(positions(keys) + 1))
    ends = reduce(Combine.MAX, ends, [-1])
    return reduce(Combine.MAX, where(ends.equals(0), keys, ends), range(bias.rank)).reshape(1)


class _Shared(Contract):
    """Marks a product whose softmax is also read by others, as a gradient reads it."""


def _shares_softmax(graph: Graph, node: Node) -> bool:
    if not isinstance(node.op, Contract) or not _logits(Value.of(softmax := node.operands[0].node)):
        return False
    return len(graph.uses[softmax]) > 1 or len(graph.uses[softmax.operands[0].node]) > 2


def _axis_sources(weights: Value) -> list[int | None] | None:
    """If it is its node with the axes before the last in any order: where each of those is from."""
    whole = list(zip(weights.node.shape, row_major(weights.node.shape), strict=True))
    *others, last = weights.axes
    if weights.size != weights.node.size or [last] != whole[-1:]:
        return None
    if not all(axis in whole[:-1] for axis in others if axis[0] > 1):
        return None
    return [whole.index(axis) if axis[0] > 1 else None for axis in others]


def _by_query(node: Node, product: Node, bias: Value) -> tuple[list[Value], int] | None:
    """q, k, v and the bias, with an axis of queries that both products have among their rows.

    Any other rows, such as heads that share their keys, join the batch. The number is that axis's
    place in the result.
    """
    (weights, v), (q, k), first, second = node.operands, product.operands, product.op, node.op
    assert isinstance(first, Contract) and isinstance(second, Contract)
    sources, outer = _axis_sources(weights), len(product.shape) - 1
    if sources is None or q.rank != outer + 1 or weights.rank != len(node.shape):
        return None
    rows = range(second.batch, len(sources))
    shared = [axis for axis in rows if (x := sources[axis]) is None or x >= first.batch]
    if not shared:
        return None
    query = max(reversed(shared), key=weights.shape.__getitem__)

    def like_weights(x: Value) -> Value:
        axes = x.broadcast((*product.shape[:outer], *x.shape[outer:])).axes
        return x.with_axes([*((1, 0) if n is None else axes[n] for n in sources), *axes[outer:]])

    k = like_weights(k.insert_axes(first.batch, first.rows))
    v = v.insert_axes(second.batch, second.rows)
    v = v.broadcast((*weights.shape[:-1], *v.shape[-2:])).move(-1, -2)
    q, bias = (like_weights(x).move(query, -2) for x in (q, bias.broadcast(product.shape)))
    return [q, k.along(query, 0), v.along(query, 0), bias], query


def _attended(q: Value, k: Value, v: Value, bias: Value, chip: Chip, *, guarded: bool) -> Value:
    op = Attention("float32", tuple(range(q.rank)), causal := _is_causal(bias))
    if bias.number == 0 or causal:
        return make(op, [q, k, v])
    bias = where(bias.equals(-np.inf), bias, maximum(bias * LOG2_E, LOWEST))
    shared = 4 * bias.compact().size <= bias.size  # so that reading it once more costs little
    long = shared and not bias.is_constant and bias.shape[-1] > most_keys(chip)
    y = make(op, [q, k, v, bias, *([_keys_in_use(bias)] if long else [])])
    return where(reduce(Combine.MAX, bias.compact(), [-1]).equals(-np.inf), 0, y) if guarded else y


def _unscaled(k: Value) -> tuple[Value, float]:
    """Keys that are repeated and then scaled, as PyTorch exports them."""
    match k.node.op, k.node.operands:
        case Op.MUL, (x, factor) if x.node.op is Op.COPY and x.covers_node and factor.number:
            return k.onto(x), factor.number
    return k, 1.0


def _unrepeated(x: Value) -> tuple[Value, int] | None:
    """If it reads a copy that repeats each head: the original, with a new axis for the repeats."""
    if x.node.op is not Op.COPY or x.offset:
        return None
    (source,), steps = x.node.operands, row_major(x.node.shape)
    repeats = [
        (n, step)
        for (n, stride), step in zip(source.axes, steps, strict=True)
        if n > 1 and not stride
    ]
    if len(repeats) != 1 or repeats[0][1] not in x.strides[:-2]:
        return None
    count, at = repeats[0][0], x.strides.index(repeats[0][1])
    if x.shape[at] % count:
        return None
    axes = _split_axis(x, at, count).axes
    originals = dict(zip(zip(source.shape, steps, strict=True), source.axes, strict=True))
    if any(axis not in originals for axis in axes if axis[1]):
        return None
    return source.with_axes([originals[axis] if axis[1] else axis for axis in axes]), at


def _split_axis(x: Value, axis: int, count: int) -> Value:
    (extent, stride), axes = x.axes[axis], x.axes
    axes[axis : axis + 1] = (extent // count, stride * count), (count, stride)
    return x.with_axes(axes)


def _grouped(q: Value, k: Value, v: Value, bias: Value, attend: Callable[..., Value]) -> Value:
    """Heads that share their keys read the same. If each has one query, they go as one head."""
    plain, factor = _unscaled(k)
    keys, values = _unrepeated(plain), _unrepeated(v)
    if not (
        keys and values and keys[1] == values[1] and keys[0].shape[:-1] == values[0].shape[:-1]
    ):
        return attend(q, k, v, bias)
    (k, at), v, shape = keys, values[0], (*q.shape[:-1], v.shape[-1])
    q = at_the_source(q, lambda x: x * factor, waste=2)
    q, bias = (
        _split_axis(x, at, k.shape[at + 1]) for x in (q, bias.broadcast((*shape[:-1], k.shape[-2])))
    )
    if q.shape[-2] > 1:
        return attend(q, k, v, bias).reshape(*shape)
    q, bias = (x.along(-2, 0).move(at + 1, -2) for x in (q, bias))
    return attend(q, k.along(at + 1, 0), v.along(at + 1, 0), bias).move(-2, at + 1).reshape(*shape)


def fuse_attention(graph: Graph, chip: Chip) -> Graph:
    def rule(node: Node) -> Value | None:
        if isinstance(node.op, _Shared):
            return make(Contract(**vars(node.op)), node.operands)
        if not isinstance(node.op, Contract) or node.op.exact:
            return None
        guarded = _unguarded(weights := Value.of(node.operands[0].node))
        found = (logits := _logits(guarded or weights)) and _as_product(logits)
        if not found or found[0].dtype != "float32" or vars(found[0].op)["exact"]:
            return None
        product, scale, bias = found
        if any(isinstance(x.operands[1].node.op, Unpack) for x in (node, product)):
            return None
        if not (arranged := _by_query(node, product, bias)):
            return None
        (q, k, v, bias), query = arranged
        heads = 4 * (q.shape[-1] + node.shape[-1] + 2 * chip.size)
        if 64 * heads > chip.vmem or chip.imem < _LEAST_IMEM:
            return None
        # The kernel raises 2 to the scores, so the scale joins the layer that makes q.
        q = at_the_source(q, lambda x: x * (scale * LOG2_E), waste=2)
        attend = partial(_attended, chip=chip, guarded=bool(guarded))
        return _grouped(q, k, v, bias, attend).move(-2, query)

    shared = (x for x in graph.nodes if _shares_softmax(graph, x))
    return rewrite(rewrite(graph, rule, {x: _Shared(**vars(x.op)) for x in shared}))
