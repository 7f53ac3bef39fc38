"""Rewrites a quantised model for a chip that has no floats.

Between a dequantisation and the next quantisation, each float is an integer in fixed point. A
function that fixed point cannot follow becomes a table, if it depends on one 8-bit tensor. What is
left of the floats is at the model's two ends, where the host converts them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tpugen.compiler.checker import ELEMENTWISE
from tpugen.compiler.folding import fold
from tpugen.compiler.ir import Graph, Node, Unsupported, in_layer
from tpugen.compiler.value import Value, apply, constant, make

INPUT_LIMIT = 1 << 16  # far past where any quantisation saturates
_RANGE = 1 << 30
_BYTES = ("int8", "uint8")


class Scaling(NamedTuple):
    """A float that the chip holds as an integer: that, times ``scale``, plus ``offset``."""

    scale: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
class _Fixed:
    """``whole`` is int32, and no larger than ``most``."""

    whole: Value
    most: float
    scale: np.ndarray
    offset: np.ndarray

    @property
    def bound(self) -> float:
        offset = np.abs(self.offset)
        return self.most * np.abs(self.scale).max() + offset.max(initial=0, where=offset < 1e30)

    def through(self, view: Value) -> "_Fixed":
        def seen(x: np.ndarray) -> np.ndarray:
            if x.min() == x.max():
                return np.asarray(x.max())
            return view.of_array(np.broadcast_to(x, view.node.shape))

        return _Fixed(view.onto(self.whole), self.most, seen(self.scale), seen(self.offset))

    def in_units(self, unit: float) -> Value:
        offset = constant(_compact(np.rint(self.offset / unit).clip(-_RANGE, _RANGE)), "int32")
        if not self.most:
            return offset.broadcast(self.whole.shape)
        ratio = _compact(self.scale / unit)
        shift = np.clip(30 - np.frexp(ratio)[1], 0, 62)
        factors = (constant(x, "int32") for x in (np.rint(np.ldexp(ratio, shift)), shift))
        return apply("requantize", self.whole, *factors) + offset


def _compact(x: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    for axis in range(x.ndim):
        first = x.take([0], axis)
        x = first if (x == first).all() else x
    return x


def _fixed(whole: Value, most: float, unit: float = 1.0) -> _Fixed:
    return _Fixed(whole, most, np.asarray(unit, np.float64), np.zeros(()))


def _unit(bound: float) -> float:
    """The finest power of two in which ``bound`` fits."""
    return 2.0 ** (np.frexp(max(bound, 1e-20))[1] - 30)


class _Rewriter:
    """``new`` has what stands for each node, or else the layer for which nothing can."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.new: dict[Node, Value | _Fixed | str] = {}
        self.inputs: dict[str, Scaling] = {}
        self._tables: dict[Node, tuple[Value, np.ndarray]] = {}
        for node in graph.nodes:
            with in_layer(node.layer):
                self._tabulate(node)
                self.new[node] = self._rewrite(node)

    def seen(self, x: Value) -> Value | _Fixed | str:
        if x.is_constant and x.dtype == "float32":
            zeros = constant(0, "int32").broadcast(x.shape)
            return _Fixed(zeros, 0, np.zeros(()), x.compact().array.astype(np.float64))
        new = self.new[x.node]
        return (
            new
            if isinstance(new, str)
            else x.onto(new)
            if isinstance(new, Value)
            else new.through(x)
        )

    def _tabulate(self, node: Node) -> None:
        """Notes what ``node`` is for each byte, if it depends only on one 8-bit tensor."""
        if node.op not in ELEMENTWISE:
            return
        sources, columns = set[Value](), []
        for x in node.operands:
            if x.number is not None:
                columns.append(x.compact().array.reshape(1))
                continue
            source, column = x, np.arange(256, dtype=np.uint8)
            if x.dtype in _BYTES:
                column = column.view(x.dtype)
            elif x.is_whole and x.node in self._tables:
                source, column = self._tables[x.node]
            else:
                return
            sources.add(source)
            columns.append(column)
        if len(sources) == 1:
            self._tables[node] = (
                sources.pop(),
                fold(node.op, columns, node.detail, node.dtype, (256,)),
            )

    def _rewrite(self, node: Node) -> Value | _Fixed | str:
        if node.op == "input" and node.dtype == "float32":
            return self._input(node)
        if not node.operands:
            return Value.of(node)
        operands = [self.seen(x) for x in node.operands]
        if failed := next((x for x in operands if isinstance(x, str)), None):
            if node.dtype in _BYTES and node in self._tables:
                source, table = self._tables[node]
                if isinstance(bytes_in := self.seen(source), Value):
                    return make("lookup", [bytes_in], table)
            return failed
        if floats := [x for x in operands if isinstance(x, _Fixed)]:
            return (len(floats) == len(operands) and _of_floats(node, floats)) or node.layer
        integers = [x for x in operands if isinstance(x, Value)]
        if node.dtype == "float32" and node.op == "cast":
            return _fixed(integers[0].astype("int32"), _most(integers[0].node))
        return node.layer if node.dtype == "float32" else make(node.op, integers, node.detail)

    def _input(self, node: Node) -> _Fixed | str:
        """The host rounds it to the step of the first quantisation that it reaches."""
        reached = [node]
        for here in reached:
            for reader, _ in self._graph.uses[here]:
                if reader and reader.op == "round" and here.op == "mul":
                    if (factor := here.operands[1].number) is not None:
                        self.inputs[node.detail] = Scaling(np.asarray(1 / factor), np.zeros(()))
                        whole = Value.of(Node("input", (), "int32", node.shape, node.detail))
                        return _fixed(whole, INPUT_LIMIT, 1 / factor)
                elif reader and here.op != "mul" and reader.op in ("copy", "mosaic", "mul"):
                    reached.append(reader)
        return f"the input {node.detail}"


def _most(node: Node, depth: int = 6) -> float:
    """A bound on the size of an integer."""
    if node.op == "constant":
        return float(np.abs(node.detail.astype(np.float64)).max())
    if node.dtype in (*_BYTES, "bool"):
        return 255
    if node.op == "contract":
        return (
            255
            * 255
            * node.operands[1].size
            / np.prod(node.operands[1].shape[: node.detail[0] + 1])
        )
    if depth and node.op in ("add", "sub", "mul", "cast", "copy"):
        bounds = [_most(x.node, depth - 1) for x in node.operands if x.dtype != "float32"]
        return min(float((np.prod if node.op == "mul" else np.sum)(bounds or 2**31)), 2**31)
    return 2**31


def _of_floats(node: Node, operands: list[_Fixed]) -> Value | _Fixed | None:
    a, b = operands[0], operands[-1]
    bounds = [x.bound for x in operands]
    if node.op in ("add", "mul") and not a.most:
        a, b = b, a
    match node.op:
        case "copy":
            return _Fixed(a.whole.dense(), a.most, a.scale, a.offset)
        case "mul" if not b.most:
            return _Fixed(
                a.whole.broadcast(node.shape), a.most, a.scale * b.offset, a.offset * b.offset
            )
        case "add" | "sub" if not b.most:
            offset = a.offset + (b.offset if node.op == "add" else -b.offset)
            return _Fixed(a.whole.broadcast(node.shape), a.most, a.scale, offset)
        case "add" | "sub" | "min" | "max":
            unit = _unit(bound := sum(bounds) if node.op in ("add", "sub") else max(bounds))
            return _fixed(apply(node.op, *(x.in_units(unit) for x in operands)), bound / unit, unit)
        case "mosaic":
            unit = _unit(max(bounds))
            pieces = [x.in_units(unit) for x in operands]
            return _fixed(make("mosaic", pieces, node.detail), max(bounds) / unit, unit)
        case "reduce" if node.detail[0] != "product":
            unit = _unit(bound := a.bound * (a.whole.size / node.size) ** (node.detail[0] == "sum"))
            return _fixed(make("reduce", [a.in_units(unit)], node.detail), bound / unit, unit)
        case "round":
            unit = _unit(a.bound)
            whole = a.in_units(min(unit, 1.0))
            return apply("requantize", whole, 1, max(-int(np.log2(unit)), 0))
    return None


def without_floats(graph: Graph, chip: str) -> tuple[Graph, dict[str, Scaling], dict[str, Scaling]]:
    """The new graph, and which of its inputs and outputs now stand for floats."""
    rewriter, outputs, scalings = _Rewriter(graph), {}, {}
    for name, x in graph.outputs.items():
        match rewriter.seen(x):
            case str() as layer:
                raise Unsupported(
                    f"chip {chip} has no floats, and {layer} needs them; quantise the model to "
                    "int8 with fixed scales, or pick a chip such as v5e"
                )
            case _Fixed() as fixed:
                outputs[name] = fixed.whole
                scalings[name] = Scaling(_compact(fixed.scale), _compact(fixed.offset))
            case whole:
                outputs[name] = whole
    return Graph(outputs), rewriter.inputs, scalings
