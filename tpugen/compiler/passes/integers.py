"""Rewrites a quantised model for a chip that has no floats.

Between a dequantisation and the next quantisation, each float is an integer in fixed point. A
function that fixed point cannot follow becomes a table, if it depends on one 8-bit tensor. What is
left of the floats is at the model's two ends, where the host converts them.
"""

from dataclasses import dataclass, replace

import numpy as np

from tpugen.compiler.interface import INPUT_LIMIT, Scaling
from tpugen.compiler.ir.folding import fold
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Cast,
    Combine,
    Concatenate,
    Elementwise,
    Gather,
    Input,
    Lookup,
    Op,
    Reduce,
)
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Node, Value, apply, constant, filled, in_layer, make
from tpugen.compiler.passes.overflow import magnitudes

_RANGE = 1 << 30
_MOST_ERROR = 1 / 32  # of a quantisation's step
_BYTES = ("int8", "uint8")


@dataclass(frozen=True)
class _Fixed:
    """``whole`` is int32, and no larger than ``most``, which is 0 for a constant.

    ``error`` is the most that fixed point has cost so far, and ``step`` the coarsest step of the
    quantisations that it comes from. If it is ``padded``, a low number is minus infinity.
    """

    whole: Value
    most: float
    scale: np.ndarray
    offset: np.ndarray
    error: float = 0
    step: float = 0
    padded: bool = False

    @property
    def bound(self) -> float:
        offset = np.abs(self.offset)
        return self.most * np.abs(self.scale).max() + offset.max(initial=0, where=offset < np.inf)

    @property
    def own_step(self) -> float | None:
        """Its scale, if it is exactly a small whole number of those, as when just dequantised."""
        if self.error or self.scale.size > 1 or not (step := abs(self.scale.item())):
            return None
        steps = self.offset / step
        return step if self.bound < 2**15 * step and np.allclose(steps, np.rint(steps)) else None

    def through(self, view: Value) -> "_Fixed":
        def seen(x: np.ndarray) -> np.ndarray:
            if x.min() == x.max():
                return np.asarray(x.max())
            return view.of_array(np.broadcast_to(x, view.node.shape))

        scale, offset = seen(self.scale), seen(self.offset)
        return replace(self, whole=view.onto(self.whole), scale=scale, offset=offset)

    def in_units(self, unit: float) -> Value:
        offset = constant(_compact(np.rint(self.offset / unit).clip(-_RANGE, _RANGE)), "int32")
        if not self.most:
            return offset.broadcast(self.whole.shape)
        ratio = _compact(self.scale / unit)
        shift = np.clip(30 - np.frexp(ratio)[1], 0, 62)
        factors = (constant(x, "int32") for x in (np.rint(np.ldexp(ratio, shift)), shift))
        return apply(Op.REQUANTIZE, self.whole, *factors) + offset


def _compact(x: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    for axis in range(x.ndim):
        first = x.take([0], axis)
        x = first if (x == first).all() else x
    return x


def _fixed(whole: Value, most: float, unit: float = 1.0) -> _Fixed:
    return _Fixed(whole, most, np.asarray(unit, np.float64), np.zeros(()), step=unit)


def _unit(bound: float) -> float:
    """The finest power of two in which ``bound`` fits."""
    return 2.0 ** (np.frexp(max(bound, 1e-20))[1] - 30)


class _Rewriter:
    """``new`` has what stands for each node, or else the layer for which nothing can."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._most = graph, magnitudes(graph)
        self.new: dict[Node, Value | _Fixed | str] = {}
        self.inputs: dict[str, Scaling] = {}
        self._tables: dict[Node, tuple[Value, np.ndarray]] = {}
        for node in graph.nodes:
            with in_layer(node.layer):
                self._tabulate(node)
                self.new[node] = self._rewrite(node)

    def seen(self, x: Value) -> Value | _Fixed | str:
        if not x.size:
            return filled(0, x.dtype.replace("float", "int"), x.shape)
        if x.is_constant and x.dtype == "float32":
            zeros = constant(0, "int32").broadcast(x.shape)
            return _Fixed(zeros, 0, np.zeros(()), x.compact().array.astype(np.float64))
        new = self.new[x.node]
        if isinstance(new, str):
            return new
        return x.onto(new) if isinstance(new, Value) else new.through(x)

    def _tabulate(self, node: Node) -> None:
        """Notes what ``node`` is for each byte, if it depends only on one 8-bit tensor."""
        varying = [x for x in node.operands if x.number is None]
        for further in (False, True) if isinstance(node.op, Elementwise) else ():
            found = {x: table for x in varying if (table := self._table(x, further=further))}
            sources = {source for source, _ in found.values()}
            if len(found) == len(set(varying)) and len(sources) == 1:
                columns = [
                    found[x][1] if x in found else x.compact().array.ravel() for x in node.operands
                ]
                table = fold(node.op, columns, node.dtype, (256,))
                self._tables[node] = sources.pop(), table
                return

    def _table(self, x: Value, *, further: bool) -> tuple[Value, np.ndarray] | None:
        """With ``further``, an 8-bit tensor is followed back to the one that it comes from."""
        if x.node in self._tables and (further or x.dtype not in _BYTES):
            source, table = self._tables[x.node]
            return source if x.is_whole else x.onto(source.broadcast(x.node.shape)), table
        return (x, np.arange(256, dtype=np.uint8).view(x.dtype)) if x.dtype in _BYTES else None

    def _rewrite(self, node: Node) -> Value | _Fixed | str:
        if isinstance(node.op, Input) and node.dtype == "float32":
            return self._input(node, node.op.name)
        if not node.operands:
            return Value.of(node)
        operands = [self.seen(x) for x in node.operands]
        if failed := next((x for x in operands if isinstance(x, str)), None):
            if node.dtype in _BYTES and node in self._tables:
                source, table = self._tables[node]
                if isinstance(bytes_in := self.seen(source), Value):
                    return make(Lookup(table), [bytes_in])
            return failed
        if floats := [x for x in operands if isinstance(x, _Fixed)]:
            if isinstance(node.op, Gather) and isinstance(ids := operands[1], Value):
                return _gathered(floats[0], ids) or node.layer
            return (len(floats) == len(operands) and _of_floats(node, floats)) or node.layer
        integers = [x for x in operands if isinstance(x, Value)]
        if node.dtype == "float32" and isinstance(node.op, Cast):
            return _fixed(
                integers[0].astype("int32"), min(self._most[node.operands[0].node], 2**31)
            )
        return node.layer if node.dtype == "float32" else make(node.op, integers)

    def _input(self, node: Node, name: str) -> _Fixed | str:
        """The host rounds it to its quantisation's step, so it may have no other use."""
        reached, factors = [node], set[float | None]()
        for here in reached:
            for reader, _ in self._graph.uses[here]:
                readers = {x and x.op for x, _ in self._graph.uses[reader]} if reader else set()
                if reader and (reader.op is Op.COPY or isinstance(reader.op, Concatenate)):
                    reached.append(reader)
                elif reader and reader.op is Op.MUL and readers == {Op.ROUND}:
                    factors.add(reader.operands[1].number)
                else:
                    factors.add(1.0 if reader and reader.op is Op.ROUND else None)
        if len(factors) > 1 or not (factor := factors.pop()):
            return f"the input {name}"
        self.inputs[name] = Scaling(np.asarray(1 / factor), np.zeros(()))
        whole = make(Input(name, "int32", node.shape), [])
        return _fixed(whole, INPUT_LIMIT, 1 / factor)


def _gathered(table: _Fixed, ids: Value) -> _Fixed | None:
    if table.most and table.scale.size == table.offset.size == 1:
        return replace(table, whole=make(Gather(), [table.whole.dense(), ids]))
    unit = _unit(table.bound)
    whole = make(Gather(), [table.in_units(unit).dense(), ids])
    return _from(whole, table.bound, unit, [table]) if np.isfinite(table.offset).all() else None


def _from(
    whole: Value, bound: float, unit: float, operands: list[_Fixed], terms: float = 1
) -> _Fixed:
    """The result of an operation on ``operands`` in that ``unit``, each ``terms`` times."""
    error, step = sum(x.error + unit for x in operands) * terms, max(x.step for x in operands)
    return replace(_fixed(whole, bound / unit, unit), error=error, step=step)


def _of_floats(node: Node, operands: list[_Fixed]) -> Value | _Fixed | None:
    a, b = operands[0], operands[-1]
    if node.op in (Op.ADD, Op.MUL, Op.MIN, Op.MAX) and not a.most:
        a, b = b, a
    if node.op in (Op.MIN, Op.MAX) and not b.most:  # a limit that is never reached costs no range
        limited = (
            np.minimum(b.offset, a.bound) if node.op is Op.MIN else np.maximum(b.offset, -a.bound)
        )
        operands = [a, b := replace(b, offset=limited)]
    pooling = isinstance(node.op, Reduce) and node.op.how is Combine.MAX
    padding = isinstance(node.op, Concatenate) and all((x.offset < np.inf).all() for x in operands)
    padded = any(x.padded or not np.isfinite(x.offset).all() for x in operands)
    if padded and not (pooling or padding):
        return None
    bounds = [x.bound for x in operands]
    match node.op:
        case Op.COPY:
            return replace(a, whole=a.whole.dense())
        case Op.MUL if not b.most:
            most, whole = np.abs(b.offset).max(), a.whole.broadcast(node.shape)
            scale, offset = a.scale * b.offset, a.offset * b.offset
            return _Fixed(whole, a.most, scale, offset, a.error * most, a.step * most)
        case Op.MUL if (first := a.own_step) and (second := b.own_step):
            whole = a.in_units(first) * b.in_units(second)
            return _fixed(whole, a.bound / first * b.bound / second, first * second)
        case Op.ADD | Op.SUB if not b.most:
            offset = a.offset + (b.offset if node.op is Op.ADD else -b.offset)
            return replace(a, whole=a.whole.broadcast(node.shape), offset=offset)
        case Op.ADD | Op.SUB | Op.MIN | Op.MAX:
            unit = _unit(bound := sum(bounds) if node.op in (Op.ADD, Op.SUB) else max(bounds))
            whole = apply(node.op, *(x.in_units(unit) for x in operands))
            return _from(whole, bound, unit, operands)
        case Concatenate() if not any(x.padded for x in operands):
            unit = _unit(max(bounds))
            whole = make(node.op, [x.in_units(unit) for x in operands])
            return replace(_from(whole, max(bounds), unit, operands), padded=padded)
        case Reduce(how) if how is not Combine.PRODUCT:
            terms = a.whole.size / node.size if how is Combine.SUM else 1
            unit = _unit(a.bound * terms)
            whole = make(node.op, [a.in_units(unit)])
            return _from(whole, a.bound * terms, unit, operands, terms)
        case Op.ROUND if a.error + (unit := _unit(a.bound)) <= _MOST_ERROR:
            return apply(Op.REQUANTIZE, a.in_units(unit), 1, min(-int(np.log2(unit)), 62))
    return None


def without_floats(graph: Graph, chip: str) -> tuple[Graph, dict[str, Scaling], dict[str, Scaling]]:
    """The new graph, and which of its inputs and outputs now stand for floats."""
    rewriter, outputs, scalings = _Rewriter(graph), {}, {}
    for name, x in graph.outputs.items():
        match rewriter.seen(x):
            case Value() as whole:
                outputs[name] = whole
            case _Fixed() as fixed if not fixed.padded and fixed.error <= fixed.step:
                outputs[name] = fixed.whole
                scalings[name] = Scaling(_compact(fixed.scale), _compact(fixed.offset))
            case other:
                layer = other if isinstance(other, str) else x.node.layer
                raise Unsupported(
                    f"chip {chip} has no floats, and {layer} needs them; pick a chip such as v5e, "
                    "or a model that has only int8 products, sums, pools and activations"
                )
    return Graph(outputs), rewriter.inputs, scalings
