"""Spares loops what they carry for nobody, and copies of what they only read."""

from tpugen.compiler.ir.control import pairs_of, sources_of
from tpugen.compiler.ir.graph import Graph, needed_by
from tpugen.compiler.ir.operations import (
    Attention,
    Constant,
    Contract,
    Custom,
    Elementwise,
    Gather,
    Input,
    Item,
    Loop,
    Reduce,
    Repeat,
    Unpack,
)
from tpugen.compiler.ir.rewrite import rebuild, remade, rewrite
from tpugen.compiler.ir.value import Node, Value


def prune_loops(graph: Graph) -> Graph:
    if not (sources := sources_of(graph.nodes)):
        return graph

    def needs(node: Node) -> list[Value]:
        operands = node.operands[:2] if isinstance(node.op, Repeat) else node.operands
        return [*operands, *sources.get(node, ())]

    live = set(needed_by([x.node for x in graph.outputs.values()], needs))

    def build(old: Node, operands: tuple[Value, ...]) -> Value:
        if isinstance(old.op, Repeat):
            kept = [2 + 2 * n for n, (now, _) in enumerate(pairs_of(old)) if now.node in live]
            operands = (*operands[:2], *(x for n in kept for x in operands[n : n + 2]))
        return remade(old, operands)

    return rebuild(graph, build)


def read_items_in_place(graph: Graph) -> Graph:
    """So a loop over layers reads each one's weights once, straight from their stack."""

    def suits(node: Node) -> bool:
        table, ids = node.operands
        lasting = isinstance(table.node.op, Input | Constant) and table.shape[0] == 1
        readers = Contract | Unpack | Attention | Custom | Elementwise | Reduce
        by_pass = lasting and isinstance(ids.node.op, Loop)
        return by_pass and all(x and isinstance(x.op, readers) for x, _ in graph.uses[node])

    items = {x: Item() for x in graph.nodes if isinstance(x.op, Gather) and suits(x)}
    return rewrite(graph, changed=items) if items else graph
