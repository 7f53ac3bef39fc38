"""Rebuilds a graph a node at a time. On the way, constants fold and equal nodes merge."""

from collections.abc import Callable, Hashable, Iterable, Mapping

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
    known: dict[Hashable, Value] = {}

    def build(node: Node, operands: tuple[Value, ...]) -> Value:
        op = (changed or {}).get(node, node.op)
        if (key := (_identity(op), operands)) not in known:
            same = make(op, operands) if operands else Value.of(node)
            known[key] = (rule(same.node) or same).broadcast(node.shape).dense()
        return known[key]

    return rebuild(graph, build)


def rebuild(
    graph: Graph,
    build: Callable[[Node, tuple[Value, ...]], Value],
    order: Iterable[Node] | None = None,
    new: dict[Node, Value] | None = None,
) -> Graph:
    """``build`` takes each old node and its new operands, and gives what stands for it.

    It may take them in another ``order``, and see in ``new`` what stands for those so far.
    """
    new = {} if new is None else new
    for node in graph.nodes if order is None else order:
        with in_layer(node.layer):
            operands = tuple(x.onto(new[x.node]) for x in node.operands)
            new[node] = build(node, operands).broadcast(node.shape).dense()
    return Graph({name: x.onto(new[x.node]) for name, x in graph.outputs.items()})


def remade(node: Node, operands: tuple[Value, ...]) -> Value:
    """The same operation on new operands. An input or a constant stays the node that it is."""
    return make(node.op, operands) if operands else Value.of(node)


def _identity(op: Operation) -> Hashable:
    match op:
        case Constant(array) | Lookup(array) if array.size <= _SMALL:
            return array.dtype, array.shape, array.tobytes()
    return op
