"""Has the chip say whether an int64, which it holds in 32 bits, has left them."""

from collections import defaultdict
from functools import reduce as combine
from math import prod
from operator import or_

import numpy as np

from tpugen.compiler.interface import OVERFLOWS, Flag
from tpugen.compiler.ir.functions import wide_sum
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Cast,
    Combine,
    Concatenate,
    Constant,
    Contract,
    Gather,
    Op,
    Reduce,
    Scatter,
)
from tpugen.compiler.ir.structure import concatenate, reduce
from tpugen.compiler.ir.types import kind_of
from tpugen.compiler.ir.value import Node, Value, apply, in_layer

_LIMIT = 2.0**31


def magnitudes(graph: Graph) -> dict[Node, float]:
    """A bound on the size of each integer, before it wraps."""
    bounds: dict[Node, float] = {}
    for node in graph.nodes:
        inner = [min(bounds.get(x.node, np.inf), _LIMIT) for x in node.operands]
        if kind_of(node.dtype) != "f":
            most = {"bool": 1, "int8": 128, "uint8": 255}.get(node.dtype, np.inf)
            bounds[node] = min(_magnitude(node, inner), most)
    return bounds


def _magnitude(node: Node, inner: list[float]) -> float:
    match node.op:
        case Constant(array):
            return max(-float(array.min(initial=0)), float(array.max(initial=0)))
        case Op.ADD | Op.SUB:
            return sum(inner)
        case Op.MUL:
            return prod(inner)
        case Contract(batch):
            return prod(inner) * prod(node.operands[1].shape[batch + 1 :])
        case Reduce(Combine.SUM):
            return inner[0] * node.operands[0].size / node.size
        case Reduce(Combine.MAX | Combine.MIN) | Cast() | Concatenate():
            return max(inner)
        case Op.COPY | Op.NEG | Op.ABS | Op.MIN | Op.MAX | Op.SELECT:
            return max(inner)
        case Gather():
            return inner[0]
        case Scatter():
            return max(inner[0], inner[2])
    return _LIMIT


def _overflowed(node: Node) -> Value | None:
    """Where it has, if it is an operation that can."""
    x, result = node.operands[0], Value.of(node).astype("int32")
    if isinstance(node.op, Cast):
        return (x >= _LIMIT) | (x < -_LIMIT) if kind_of(x.dtype) == "f" else None
    a, b = (y.astype("int32") for y in (x, node.operands[-1]))
    match node.op:
        case Op.ADD:
            return (a ^ result) & (b ^ result) < 0
        case Op.SUB:
            return (a ^ b) & (a ^ result) < 0
        case Op.NEG | Op.ABS:
            return a.equals(-(1 << 31))
        case Op.MUL:  # which saturates here. A quarter of it tells a limit from a wrap onto one
            whole, quarter = (apply(Op.REQUANTIZE, a, b, shift) for shift in (0, 2))
            return ~whole.equals(result) | (quarter > 1 << 29) | (quarter < -(1 << 29))
        case Reduce(Combine.SUM, axes):
            (*digits, top), bits = wide_sum(a, axes)
            return ~top.equals(apply(Op.SHR, result, bits * len(digits)))
    return None


def flag_overflows(graph: Graph) -> tuple[Graph, list[Flag]]:
    """With the output ``OVERFLOWS``, if any int64 could overflow, and what its items mean."""
    outputs = {x.node for x in graph.outputs.values() if x.size >= x.node.size}
    flags: dict[Flag, list[Value]] = defaultdict(list)
    for node, most in magnitudes(graph).items():
        if node.dtype == "int64" and node.operands and most >= _LIMIT:
            with in_layer(node.layer):
                if found := _overflowed(node):
                    anywhere = reduce(Combine.MAX, found, range(found.rank)).reshape(1)
                    flags[Flag(node.layer, node in outputs)].append(anywhere)
    if not flags:
        return graph, []
    with in_layer(list(flags)[-1].layer):
        joined = concatenate([combine(or_, each) for each in flags.values()], 0)
    return Graph({**graph.outputs, OVERFLOWS: joined}), list(flags)
