"""Decides which kernel makes each change of layout.

Attention makes its own, as it stores its result. Any other gets a copy, which the cross-lane unit
makes a row at a time. DMA would take a cycle for each element of an operand whose last axis does
not lie together.
"""

from dataclasses import replace

from tpugen.arch.chip import Chip
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Attention, Cast, Contract, Elementwise, Op
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import inverse, transposed_axis
from tpugen.compiler.ir.value import Node, Value, in_layer, make


def _laid_out(x: Value, size: int) -> Value:
    """Its axes are merged first, so that readers of different shapes share the copy."""
    compact = x.compact()
    plain = compact.with_axes(compact.runs[::-1])
    if transposed_axis(plain.shape, plain.strides, size) is None or x.size > x.node.size * 4:
        return x
    return plain.dense().reshape(*compact.shape).broadcast(x.shape)


def isolate_transposes(graph: Graph, chip: Chip) -> Graph:
    def rule(node: Node) -> Value | None:
        if node.op is Op.COPY:
            new = _laid_out(node.operands[0], chip.size)
            return None if new is node.operands[0] else new
        if not isinstance(node.op, Elementwise | Contract | Attention):
            return None
        operands = list(node.operands)
        # The MXUs take weights either way round.
        for n in range(1 if isinstance(node.op, Contract) else len(operands)):
            operands[n] = _laid_out(operands[n], chip.size)
        return make(node.op, operands) if tuple(operands) != node.operands else None

    return rewrite(rewrite(graph, rule))


def _order_in_node(x: Value) -> list[int]:
    """Its axes as they lie, with those of one element where its node has them."""
    long = [axis for axis in x.order if x.shape[axis] > 1]
    if sorted(x.shape) != sorted(x.node.shape):
        return []
    short = [axis for axis in range(x.rank) if axis not in long]
    return [(long if extent > 1 else short).pop(0) for extent in x.node.shape]


def store_attention_as_read(graph: Graph) -> Graph:
    """Lets attention merge its heads and round its result as it stores it."""

    def rule(node: Node) -> Value | None:
        stores = node.op is Op.COPY or isinstance(node.op, Cast)
        if not stores or node.dtype not in ("float32", "bf16"):
            return None
        (x,), last = node.operands, len(node.shape) - 1
        source, order = x.node, _order_in_node(x)
        if not isinstance(source.op, Attention) or source.dtype != "float32":
            return None
        if not order or not x.transpose(*order).is_whole or order[last] != last:
            return None
        order = tuple(source.op.order[axis] for axis in inverse(order))
        with in_layer(source.layer):
            return make(replace(source.op, dtype=node.dtype, order=order), source.operands)

    return rewrite(graph, rule)
