"""Drops what a loop carries for nobody."""

from tpugen.compiler.ir.control import pairs_of, sources_of
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Repeat
from tpugen.compiler.ir.rewrite import rebuild
from tpugen.compiler.ir.value import Node, Value, make


def prune_loops(graph: Graph) -> Graph:
    if not (sources := sources_of(graph.nodes)):
        return graph
    live, pending = set[Node](), [x.node for x in graph.outputs.values()]
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            operands = node.operands[:2] if isinstance(node.op, Repeat) else node.operands
            pending += [x.node for x in (*operands, *sources.get(node, ()))]

    def build(old: Node, operands: tuple[Value, ...]) -> Value:
        if isinstance(old.op, Repeat):
            kept = [2 + 2 * n for n, (now, _) in enumerate(pairs_of(old)) if now.node in live]
            operands = (*operands[:2], *(x for n in kept for x in operands[n : n + 2]))
        return make(old.op, operands) if operands else Value.of(old)

    return rebuild(graph, build)
