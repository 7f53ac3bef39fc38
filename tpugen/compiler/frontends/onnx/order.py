"""Sorts nodes. ONNX asks for that of a file, but some of ONNX Runtime's tools do not keep to it."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError

from onnx import NodeProto

from tpugen.arch.errors import InputError
from tpugen.compiler.ir.graph import earliest_first


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (x.g for x in node.attribute if x.HasField("g")):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = (*(x.name for x in graph.output), *(x for y in graph.node for x in _reads(y)))
        yield from (name for name in used if name not in own)


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each after those that it reads, and otherwise as they come."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    needs = {n: {makers[x] for x in _reads(node) if x in makers} for n, node in enumerate(nodes)}
    try:
        return [nodes[number] for number in earliest_first(needs)]
    except CycleError as error:
        raise InputError(f"{nodes[error.args[1][0]].output[0]!r} depends on itself") from None
