"""Gives each change of layout a copy of its own, which the cross-lane unit makes a row at a time.

DMA would take a cycle for each element of an operand whose last axis does not lie together.
"""

from tpugen.arch.chip import Chip
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Attention, Contract, Elementwise, Op
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import transposed_axis
from tpugen.compiler.ir.value import Node, Value, make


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
