"""Finds ``softmax(q @ k * scale + masks) @ v``, so that the scores need never leave VMEM."""

from dataclasses import replace

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.functions import Function
from tpugen.compiler.ir.functions import is_call, maximum, where
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Attention, Cast, Combine, Contract, Op, Operation, Reduce
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Node, Value, constant, filled, in_layer, make, positions
from tpugen.compiler.passes.precision import at_the_source
from tpugen.kernels.lang.maths.elementary import LOG2_E
from tpugen.kernels.ops.tiled_attention import most_keys

_LOWEST = float(np.finfo(np.float32).min)
_ABSORBING = -1e30  # adding this to any score is the same as replacing it
_LEAST_IMEM = 16 << 10


def _operands(x: Value, op: Operation | Function) -> tuple[Value, ...]:
    found = is_call(x.node, op) if isinstance(op, Function) else x.node.op == op
    return x.node.operands if found and x.is_whole else ()


def _logits(x: Value) -> Value | None:
    """The operand of a softmax along the last axis."""
    total, peak = (Reduce(how, (x.rank - 1,)) for how in (Combine.SUM, Combine.MAX))
    match _operands(x, Function.DIVIDE):
        case weights, sums if _operands(sums, total) == (weights,) and _operands(
            weights, Function.EXP
        ):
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


def _split(x: Value, depth: int = 6) -> tuple[Node, float, Value] | None:
    """``x`` as a product, times a scale, plus a bias."""
    if x.is_whole and isinstance(x.node.op, Contract):
        return x.node, 1.0, filled(0, "float32", x.shape)
    if not (depth and x.is_whole and x.node.op in (Op.ADD, Op.MUL, Op.SELECT)):
        return None
    *_, first, second = operands = x.node.operands
    for scores, other in ((first, second), (second, first)):
        if scores.shape == x.shape and (found := _split(scores, depth - 1)):
            product, scale, bias = found
            if x.node.op is Op.ADD:
                return product, scale, other + bias
            if x.node.op is Op.MUL and (other.number or 0) > 0:
                return product, scale * other.number, bias * other
            if x.node.op is Op.SELECT and (other.number or 0) <= _ABSORBING:
                choices = (bias, other) if scores is first else (other, bias)
                return product, scale, where(operands[0], *choices)
    return None


def _is_causal(bias: Value) -> bool:
    *_, queries, keys = bias.shape
    if not bias.is_constant or not 1 < queries <= keys or not all(bias.strides[-2:]):
        return False
    mask, seen = bias.compact().array, np.tri(queries, keys, keys - queries, bool)
    return bool(np.where(seen, mask == 0, mask <= _ABSORBING).all())


def _keys_in_use(bias: Value) -> Value:
    """Up to the last that any query sees. A query that sees none weighs them all alike."""
    keys = bias.shape[-1]
    ends = where(bias.compact() <= _ABSORBING, 0, constant(positions(keys) + 1))
    ends = reduce(Combine.MAX, ends, [-1])
    return reduce(Combine.MAX, where(ends.equals(0), keys, ends), range(bias.rank)).reshape(1)


def fuse_attention(graph: Graph, chip: Chip) -> Graph:
    def rule(node: Node) -> Value | None:
        if node.op != Contract(len(node.shape) - 2, 1):
            return None
        weights, v = node.operands
        guarded = _unguarded(weights)
        found = (logits := _logits(guarded or weights)) and _split(logits)
        if not found or found[0].op != node.op or found[0].dtype != "float32":
            return None
        (q, k), (scale, bias) = found[0].operands, found[1:]
        heads = 4 * (q.shape[-1] + node.shape[-1] + 2 * chip.size)
        if q.rank != v.rank or 64 * heads > chip.vmem or chip.imem < _LEAST_IMEM:
            return None
        # The kernel raises 2 to the scores, so the scale joins the layer that makes q.
        q = at_the_source(q, lambda x: x * (scale * LOG2_E), waste=2)
        causal = _is_causal(bias.broadcast(weights.shape))
        op = Attention("float32", tuple(range(q.rank)), causal)
        if bias.number == 0 or causal:
            return make(op, [q, k, v.move(-1, -2)])
        bias = where(bias.equals(-np.inf), bias, maximum(bias * LOG2_E, _LOWEST))
        masks = [bias := bias.broadcast(weights.shape)]
        shared = 4 * bias.compact().size <= bias.size  # so that reading it once more costs little
        if shared and not bias.is_constant and bias.shape[-1] > most_keys(chip):
            masks.append(_keys_in_use(bias))
        y = make(op, [q, k, v.move(-1, -2), *masks])
        return (
            where(reduce(Combine.MAX, bias.compact(), [-1]).equals(-np.inf), 0, y) if guarded else y
        )

    return rewrite(rewrite(graph, rule))


def store_attention_as_read(graph: Graph) -> Graph:
    """Lets attention merge its heads and round its result as it stores it."""

    def rule(node: Node) -> Value | None:
        if not (node.op is Op.COPY or isinstance(node.op, Cast)) or node.dtype not in (
            "float32",
            "bf16",
        ):
            return None
        (x,), last = node.operands, len(node.shape) - 1
        source, order = x.node, x.order
        if not isinstance(source.op, Attention) or source.dtype != "float32":
            return None
        if not x.transpose(*order).is_whole or order[last] != last:
            return None
        order = tuple(source.op.order[axis] for axis in inverse(order))
        with in_layer(source.layer):
            return make(replace(source.op, dtype=node.dtype, order=order), source.operands)

    return rewrite(graph, rule)
