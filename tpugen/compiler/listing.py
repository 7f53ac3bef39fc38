"""Each stage of compiling as text, for ``--dump``."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from tpugen.compiler.fusion import Kernel
from tpugen.compiler.ir import Graph, Node
from tpugen.compiler.memory import Plan, stored_bytes
from tpugen.compiler.value import Value
from tpugen.kernels.disassembler import disassemble
from tpugen.kernels.program import Program


class Listing:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}

    def graph(self) -> Iterator[str]:
        shown = (node for node in self._graph.nodes if node.op != "constant" or node.size > 1)
        yield from map(self._node, shown)
        for name, x in self._graph.outputs.items():
            yield f"output {json.dumps(name)} = {self._value(x)}"

    def kernels(self, kernels: Sequence[Kernel]) -> Iterator[str]:
        for number, kernel in enumerate(kernels):
            yield f"kernel {number}, for {json.dumps(kernel.layer)}, over {list(kernel.shape)}:"
            yield from (f"  {self._node(node)}" for node in kernel.nodes + kernel.stored[1:])

    def memory(self, plan: Plan) -> Iterator[str]:
        yield from (f"{memory}: {size:,} bytes" for memory, size in plan.sizes.items())
        for node, room in plan.allotments.items():
            where = f"{stored_bytes(node):,} bytes at {room.memory} + {room.offset:#x}"
            yield f"{self._names[node]}: {where}, from kernel {room.first} to {room.last}"

    def _node(self, node: Node) -> str:
        parts = [*map(self._value, node.operands)]
        if not (node.detail is None or isinstance(node.detail, np.ndarray)):
            parts.append(json.dumps(node.detail))
        typed = f"{self._names[node]}: {node.dtype}{list(node.shape)}"
        return f"{typed} = {node.op} {', '.join(parts)}  # {json.dumps(node.layer)}"

    def _value(self, x: Value) -> str:
        if x.number is not None:
            return f"{x.number:g}"
        axes = ", ".join(f"{extent}:{stride}" for extent, stride in x.axes)
        return self._names[x.node] + f"<{axes}; {x.offset}>" * (not x.is_whole)


def list_program(program: Program) -> Iterator[str]:
    """Its buffers, and the code that it starts with. Later overlays are among the constants."""
    for name, x in program.buffers.items():
        yield f"# {x.role} {json.dumps(name)}: {x.dtype}{list(x.shape)} at {x.address:#x}"
    yield from disassemble(program.text).splitlines()
