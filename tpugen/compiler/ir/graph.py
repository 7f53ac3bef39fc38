"""A whole graph, and the check that runs after each pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.value import Node, Value, checked_type


def needed_by(
    roots: list[Node], operands: Callable[[Node], Iterable[Value]] = lambda node: node.operands
) -> list[Node]:
    """In the order in which they were made, which has operands first."""
    found, pending = set(roots), list(roots)
    while pending:
        new = {x.node for x in operands(pending.pop())} - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.serial)


def earliest_first(needs: Mapping[int, Iterable[int]]) -> Iterator[int]:
    """Each number after those that it needs, and otherwise in order. It may raise CycleError."""
    sorter, ready = TopologicalSorter(needs), list[int]()
    sorter.prepare()
    while sorter.is_active():
        for number in sorter.get_ready():
            heappush(ready, number)
        sorter.done(number := heappop(ready))
        yield number


@dataclass(frozen=True)
class Graph:
    """It is its outputs and what they need, so it never holds dead code."""

    outputs: Mapping[str, Value]

    @cached_property
    def nodes(self) -> list[Node]:
        return needed_by([x.node for x in self.outputs.values()])

    @cached_property
    def inputs(self) -> Mapping[str, Node]:
        return {node.op.name: node for node in self.nodes if isinstance(node.op, Input)}

    @cached_property
    def uses(self) -> Mapping[Node, list[tuple[Node | None, Value]]]:
        """Who reads each node, and through what view. An output is read by None."""
        uses: dict[Node, list[tuple[Node | None, Value]]] = defaultdict(list)
        readers = [(node, x) for node in self.nodes for x in node.operands]
        for reader, x in (*readers, *((None, x) for x in self.outputs.values())):
            uses[x.node].append((reader, x))
        return dict(uses)


def check(graph: Graph, before: Graph) -> None:
    """After a pass, each node must still have its type, and each output its shape."""
    for node in graph.nodes:
        assert checked_type(node.op, node.operands) == (node.dtype, node.shape), node.op
    shapes = ({name: x.shape for name, x in g.outputs.items()} for g in (graph, before))
    assert next(shapes) == next(shapes)
