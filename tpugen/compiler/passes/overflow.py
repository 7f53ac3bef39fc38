"""Has the chip say whether an int64, which it holds in 32 bits, has left them."""

from collections import defaultdict
from functools import reduce as combine
from math import prod
from operator import or_

import numpy as np

from tpugen.compiler.interface import OVERFLOWS, Flag
from tpugen.compiler.ir.control import in_any_pass
from tpugen.compiler.ir.functions import wide_sum
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Captured,
    Cast,
    Combine,
    Concatenate,
    Constant,
    Contract,
    Counter,
    Gather,
    Op,
    Reduce,
    Repeat,
    Scatter,
)
from tpugen.compiler.ir.rewrite import rebuild, remade
from tpugen.compiler.ir.structure import concatenate, reduce
from tpugen.compiler.ir.types import kind_of
from tpugen.compiler.ir.value import Node, Value, apply, in_layer, make

_LIMIT = 2.0**31
_MOST = {"bool": 1, "int8": 128, "uint8": 255, "int16": 1 << 15, "uint16": 1 << 16}


def magnitudes(graph: Graph) -> dict[Node, float]:
    """A bound on the size of each integer, before it wraps."""
    bounds: dict[Node, float] = {}
    for node in graph.nodes:
        inner = [min(bounds.get(x.node, np.inf), _LIMIT) for x in node.operands]
        if kind_of(node.dtype) != "f":
            size = _LIMIT if _may_wrap_below_zero(node) else _magnitude(node, inner)
            bounds[node] = min(size, _MOST.get(node.dtype, np.inf))
    return bounds


def _may_wrap_below_zero(node: Node) -> bool:
    """Then the smallest operands give the largest result. A uint64 has a flag for that."""
    if not node.dtype.startswith("u") or node.dtype == "uint64":
        return False
    if isinstance(node.op, Cast):
        return not node.operands[0].dtype.startswith(("u", "bool"))
    return node.op in (Op.SUB, Op.NEG)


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
        case Captured():
            return inner[1]
        case Counter():
            return node.loops[-1].most or _LIMIT
        case Scatter(None | Combine.MAX | Combine.MIN):
            return max(inner[0], inner[2])
        case Scatter(Combine.SUM):
            return inner[0] + inner[2] * node.operands[1].size
    return _LIMIT


def _overflowed(node: Node) -> Value | None:
    """Where it has, if it is an operation that can."""
    x, result = node.operands[0], Value.of(node).astype("int32")
    if isinstance(node.op, Cast):
        if kind_of(x.dtype) == "f":
            return (x >= _LIMIT) | (x < -_LIMIT)
        return result < 0 if x.dtype == "uint32" else None
    if isinstance(node.op, Scatter) and node.op.how in (Combine.SUM, Combine.PRODUCT):
        (table, ids, slices), as_float = node.operands, Cast("float32")
        rough = make(node.op, [make(as_float, [table]), ids, make(as_float, [slices])])
        return abs(rough - result.astype("float32")) >= _LIMIT  # a wrap is twice that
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
            return ~top.equals(result >> (bits * len(digits)))
    return None


def _flag(node: Node, most: float) -> Value | None:
    """Whether any element has left its 32 bits. A uint64 has also if it is negative."""
    found = [_overflowed(node) if most >= _LIMIT else None]
    if node.dtype == "uint64" and (isinstance(node.op, Cast) or node.op in (Op.SUB, Op.NEG)):
        found.append(Value.of(node).astype("int32") < 0)
    if not any(found):
        return None
    anywhere = combine(or_, filter(None, found))
    return reduce(Combine.MAX, anywhere, range(anywhere.rank)).reshape(1)


def flag_overflows(graph: Graph) -> tuple[Graph, list[Flag]]:
    """With the output ``OVERFLOWS``, if any int64 could overflow, and what its items mean."""
    outputs = {x.node for x in graph.outputs.values() if x.size >= x.node.size}
    bounds, raised = magnitudes(graph), list[tuple[Flag, Value]]()

    def build(old: Node, operands: tuple[Value, ...]) -> Value:
        if isinstance(old.op, Repeat):  # the flags within it must outlive their passes
            loops = operands[0].node.loops
            inside = [n for n, (_, x) in enumerate(raised) if x.node.loops == loops]
            end, finals = in_any_pass(operands, [raised[n][1] for n in inside])
            for n, x in zip(inside, finals, strict=True):
                raised[n] = raised[n][0], x
            return end
        new = remade(old, operands)
        checked = old.dtype.endswith("int64") and operands
        if checked and (found := _flag(new.node, bounds[old])):
            misread = operands[0].dtype == "uint32"  # which nothing later can undo
            raised.append((Flag(old.layer, old in outputs or misread), found))
        return new

    new, flags = rebuild(graph, build), defaultdict[Flag, list[Value]](list)
    if not raised:
        return graph, []
    for flag, found in raised:
        flags[flag].append(found)
    with in_layer(list(flags)[-1].layer):
        joined = concatenate([combine(or_, each) for each in flags.values()], 0)
    return Graph({**new.outputs, OVERFLOWS: joined}), list(flags)
