"""A graph as text. A view is shown as ``<extent:stride, ...; offset>``."""

import json
from collections.abc import Iterator

from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Constant, Op, name_of
from tpugen.compiler.ir.value import Node, Value


class Printer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}

    def graph(self) -> Iterator[str]:
        shown = (x for x in self._graph.nodes if x.size > 1 or not isinstance(x.op, Constant))
        yield from map(self.node, shown)
        for name, x in self._graph.outputs.items():
            yield f"output {json.dumps(name)} = {self._value(x)}"

    def node(self, node: Node) -> str:
        parts = [*map(self._value, node.operands)]
        settings = {} if isinstance(node.op, Op) else vars(node.op)
        shown = {k: x for k, x in settings.items() if k not in ("array", "table", "outer")}
        parts += [
            f"{key}={json.dumps(x, default=str)}" for key, x in shown.items() if not callable(x)
        ]
        typed = f"{'| ' * len(node.loops)}{self.names[node]}: {node.dtype}{list(node.shape)}"
        return f"{typed} = {name_of(node.op)} {', '.join(parts)}  # {json.dumps(node.layer)}"

    def _value(self, x: Value) -> str:
        if x.number is not None:
            return f"{x.number:g}"
        axes = ", ".join(f"{extent}:{stride}" for extent, stride in x.axes)
        return self.names[x.node] + f"<{axes}; {x.offset}>" * (not x.is_whole)
