"""Rebuilds a graph a node at a time. On the way, constants fold and equal nodes merge."""

from collections.abc import Callable, Hashable, Mapping

from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Constant, Lookup, Operation
from tpugen.compiler.ir.value import Node, Value, in_layer, make

# Takes a node whose operands are already new, and may give something else of its shape.
Rule = Callable[[Node], Value | None]
_SMALL = 1 << 18  # constants up to this size, such as masks, merge if they are equal


def rewrite(
    graph: Graph, rule: Rule = lambda node: None, changed: Mapping[Node, Operation] | None = None
) -> Graph:
    """``changed`` has a new operation for some of the nodes."""
    new: dict[Node, Value] = {}
    known: dict[Hashable, Value] = {}
    for node in graph.nodes:
        operands = tuple(x.onto(new[x.node]) for x in node.operands)
        op = (changed or {}).get(node, node.op)
        if (key := (_identity(op), operands)) not in known:
            with in_layer(node.layer):
                same = make(op, operands) if operands else Value.of(node)
                known[key] = (rule(same.node) or same).broadcast(node.shape).dense()
        new[node] = known[key]
    return Graph({name: x.onto(new[x.node]) for name, x in graph.outputs.items()})


def _identity(op: Operation) -> Hashable:
    match op:
        case Constant(array) | Lookup(array) if array.size <= _SMALL:
            return array.dtype, array.shape, array.tobytes()
    return op
