"""Rebuilds a graph a node at a time. On the way, constants fold and equal nodes merge."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from tpugen.compiler.ir import Graph, Node, in_layer
from tpugen.compiler.value import Value, make

# Takes a node whose operands are already new, and may give something else of its shape.
Rule = Callable[[Node], Value | None]
_SMALL = 1 << 18  # constants up to this size, such as masks, merge if they are equal


def rewrite(
    graph: Graph, rule: Rule = lambda node: None, details: Mapping[Node, object] | None = None
) -> Graph:
    """``details`` has a new one for some of the nodes."""
    new: dict[Node, Value] = {}
    known: dict[Hashable, Value] = {}
    for node in graph.nodes:
        operands = tuple(x.onto(new[x.node]) for x in node.operands)
        detail = (details or {}).get(node, node.detail)
        if (key := (node.op, node.dtype, operands, _name(detail))) not in known:
            with in_layer(node.layer):
                same = make(node.op, operands, detail) if operands else Value.of(node)
                known[key] = (rule(same.node) or same).broadcast(node.shape).dense()
        new[node] = known[key]
    return Graph({name: x.onto(new[x.node]) for name, x in graph.outputs.items()})


def _name(detail: object) -> Hashable:
    if not isinstance(detail, np.ndarray):
        return detail
    return (detail.shape, detail.tobytes()) if detail.size <= _SMALL else id(detail)
