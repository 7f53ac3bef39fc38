"""Rewrites a quantised model for a chip that has no floats.

Between a dequantisation and the next quantisation, each float is an integer in fixed point. A
function that fixed point cannot follow becomes a table, if it depends on one 8-bit tensor. What is
left of the floats is at the model's two ends, where the host converts them.
"""

from dataclasses import replace
from math import prod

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
from tpugen.compiler.ir.ranges import range_of
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import BYTE_INTEGERS, Unsupported, limits_of
from tpugen.compiler.ir.value import Node, Value, constant, filled, in_layer, make
from tpugen.compiler.passes.fixed_point import Fixed, compact, in_shape, unit_for
from tpugen.compiler.passes.integer_rows import over_rows
from tpugen.compiler.passes.overflow import magnitudes


class _Rewriter:
    """``new`` has what stands for each node, or else the layer for which nothing can."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._most = graph, magnitudes(graph)
        self.new: dict[Node, Value | Fixed | str] = {}
        self.inputs: dict[str, Scaling] = {}
        self._tables: dict[Node, tuple[Value, np.ndarray]] = {}
        for node in graph.nodes:
            with in_layer(node.layer):
                self._tabulate(node)
                self.new[node] = self._rewrite(node)

    def seen(self, x: Value) -> Value | Fixed | str:
        if not x.size:
            return filled(0, x.dtype.replace("float", "int"), x.shape)
        if x.is_constant and x.dtype == "float32":
            return Fixed(x.shape, (), x.compact().array.astype(np.float64))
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
        if x.node in self._tables and (further or x.dtype not in BYTE_INTEGERS):
            source, table = self._tables[x.node]
            return source if x.is_whole else x.onto(source.broadcast(x.node.shape)), table
        is_byte = x.dtype in BYTE_INTEGERS
        return (x, np.arange(256, dtype=np.uint8).view(x.dtype)) if is_byte else None

    def _rewrite(self, node: Node) -> Value | Fixed | str:
        if isinstance(node.op, Input) and node.dtype == "float32":
            return self._input(node, node.op.name)
        if not node.operands:
            return Value.of(node)
        if normalised := over_rows(node, self.seen):
            return normalised
        operands = [self.seen(x) for x in node.operands]
        if failed := next((x for x in operands if isinstance(x, str)), None):
            if node.dtype in BYTE_INTEGERS and node in self._tables:
                source, table = self._tables[node]
                if isinstance(bytes_in := self.seen(source), Value):
                    return make(Lookup(table), [bytes_in])
            return failed
        if floats := [x for x in operands if isinstance(x, Fixed)]:
            if isinstance(node.op, Gather) and isinstance(ids := operands[1], Value):
                return _gathered(floats[0], ids) or node.layer
            if pooled := self._pooled(node):
                return pooled
            return (len(floats) == len(operands) and _of_floats(node, floats)) or node.layer
        integers = [x for x in operands if isinstance(x, Value)]
        if node.dtype == "float32" and isinstance(node.op, Cast):
            return _of_integers(integers[0], min(self._most[node.operands[0].node], 2**31))
        return node.layer if node.dtype == "float32" else make(node.op, integers)

    def _pooled(self, node: Node) -> Fixed | None:
        """The greatest of some floats that rise with their integers is that of the integers."""
        if not (isinstance(node.op, Reduce) and node.op.how is Combine.MAX):
            return None
        (view,), source = node.operands, node.operands[0].node
        joined = isinstance(source.op, Concatenate)
        pieces = source.operands if joined else [Value.of(source)]
        real = [x for x in pieces if x.number != -np.inf]
        if len(real) > 1 or not isinstance(inner := self.seen(real[0]), Fixed):
            return None
        if not (term := inner.uniform) or term.scale < 0:
            return None
        whole = term.whole
        if joined:
            marks = fold(
                source.op, [np.full(x.shape, x in real) for x in pieces], "bool", source.shape
            )
            if not view.of_array(marks).any(node.op.axes).all():  # a window has only padding
                return None
            low = limits_of(whole.dtype)[0]
            padded = (whole if x in real else filled(low, whole.dtype, x.shape) for x in pieces)
            whole = make(source.op, list(padded))
        pooled = term._replace(whole=make(node.op, [view.onto(whole)]))
        return replace(inner, shape=node.shape, terms=(pooled,))

    def _input(self, node: Node, name: str) -> Fixed | str:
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
        return Fixed.of(whole, INPUT_LIMIT, 1 / factor)


def _of_integers(x: Value, most: float) -> Fixed:
    """A constant that was last taken off them, as a zero point's is, joins the offset instead."""
    node = x.node
    if x.is_whole and node.op is Op.SUB and most < 2**30 and node.operands[1].is_constant:
        rest, taken = node.operands[0], node.operands[1].compact().array.astype(np.float64)
        if rest.is_whole and rest.shape == x.shape and x.dtype == "int32":
            return replace(Fixed.of(rest, most), offset=-taken)
    return Fixed.of(x.astype("int32") if x.dtype == "bool" else x, most)


def _gathered(table: Fixed, ids: Value) -> Fixed | None:
    if term := table.uniform:
        whole = make(Gather(), [term.whole.dense(), ids])
        return replace(table, shape=whole.shape, terms=(term._replace(whole=whole),))
    unit = unit_for(table.bound)
    whole = make(Gather(), [table.in_units(unit).dense(), ids])
    return (
        Fixed.after(whole, table.bound, unit, [table]) if np.isfinite(table.offset).all() else None
    )


def _padded_as_integers(node: Node, operands: list[Fixed]) -> Fixed | None:
    """If one piece varies, and its own integers can stand for the others."""
    inner, *others = sorted(operands, key=lambda x: not x.terms)
    if any(x.terms for x in others) or not (term := inner.uniform):
        return None
    steps = [(x.offset - inner.offset.item()) / term.scale.item() for x in operands]
    (low, high), numbers = limits_of(term.whole.dtype), np.concatenate([x.ravel() for x in steps])
    if not (
        low <= numbers.min()
        and numbers.max() <= high
        and np.allclose(numbers, np.rint(numbers), 0, 1e-4)
    ):
        return None
    pieces = [
        term.whole if x is inner else constant(np.rint(own), term.whole.dtype).broadcast(x.shape)
        for x, own in zip(operands, steps, strict=True)
    ]
    joined = term._replace(whole=make(node.op, pieces), most=max(term.most, np.abs(numbers).max()))
    return replace(inner, shape=node.shape, terms=(joined,))


def _of_floats(node: Node, operands: list[Fixed]) -> Value | Fixed | None:
    a, b = operands[0], operands[-1]
    if node.op in (Op.ADD, Op.MUL, Op.MIN, Op.MAX) and not a.terms:
        a, b = b, a
    if node.op in (Op.MIN, Op.MAX) and not b.terms:  # a limit that is never reached costs no range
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
            return replace(a, terms=tuple(x._replace(whole=x.whole.dense()) for x in a.terms))
        case Op.MUL if not b.terms:
            return a.broadcast(node.shape).scaled(b.offset)
        case Op.MUL if (first := a.own_step) and (second := b.own_step):
            whole = a.in_units(first) * b.in_units(second)
            return Fixed.of(whole, a.bound / first * b.bound / second, first * second)
        case Op.ADD | Op.SUB:
            b = b if node.op is Op.ADD else b.scaled(np.asarray(-1.0))
            return a.broadcast(node.shape).plus(b.broadcast(node.shape))
        case Op.MIN | Op.MAX:
            unit = unit_for(bound := max(bounds))
            whole = in_shape(node.op, *(x.in_units(unit).broadcast(node.shape) for x in operands))
            return Fixed.after(whole, bound, unit, operands)
        case Concatenate() if joined := _padded_as_integers(node, operands):
            return joined
        case Concatenate() if not any(x.padded for x in operands):
            unit = unit_for(max(bounds))
            whole = make(node.op, [x.in_units(unit) for x in operands])
            return replace(Fixed.after(whole, max(bounds), unit, operands), padded=padded)
        case Reduce(Combine.SUM, axes):
            times, offset = prod(a.shape) / node.size, compact(a.offset)
            offset = np.broadcast_to(offset, a.shape).sum(axes, keepdims=True)
            a = replace(a, offset=np.zeros(()))
            if (term := a.uniform) and term.most * times < 2**31:
                total = term._replace(whole=make(node.op, [term.wide]), most=term.most * times)
                return Fixed(node.shape, (total,), offset, a.error * times, a.step)
            unit = unit_for(a.bound * times)
            total = Fixed.after(
                make(node.op, [a.in_units(unit)]), a.bound * times, unit, [a], times
            )
            return replace(total, offset=offset)
        case Reduce(Combine.MAX | Combine.MIN):
            unit = unit_for(a.bound)
            return Fixed.after(make(node.op, [a.in_units(unit)]), a.bound, unit, operands)
        case Op.ROUND:
            return a.rounded()
    return None


def _without_idle_step(node: Node) -> Value | None:
    """As are left where bytes are quantised again with the scale that they had."""
    if not node.operands:
        return None
    x, number = node.operands[0], node.operands[-1].number
    if x.dtype != "int32" or x.shape != node.shape:
        return None
    inner = x.node
    if node.op in (Op.MIN, Op.MAX) and number is not None:
        low, high = range_of(x)
        return x if (high <= number if node.op is Op.MIN else low >= number) else None
    if node.op is Op.ADD is inner.op and number and inner.operands[1].number == -number:
        return x.onto(inner.operands[0].broadcast(inner.shape))
    if isinstance(node.op, Cast) and isinstance(inner.op, Cast):
        source = inner.operands[0]
        return x.onto(source) if source.dtype == node.dtype in BYTE_INTEGERS else None
    return None


def without_floats(graph: Graph, chip: str) -> tuple[Graph, dict[str, Scaling], dict[str, Scaling]]:
    """The new graph, and which of its inputs and outputs now stand for floats."""
    rewriter, outputs, scalings = _Rewriter(graph), {}, {}
    for name, x in graph.outputs.items():
        match rewriter.seen(x):
            case Value() as whole:
                outputs[name] = whole
            case Fixed() as fixed if not fixed.padded and fixed.error <= fixed.step:
                (term,), offset = fixed.single.terms, fixed.single.offset
                outputs[name] = term.wide
                scalings[name] = Scaling(compact(term.scale), compact(offset))
            case other:
                layer = other if isinstance(other, str) else x.node.layer
                raise Unsupported(
                    f"chip {chip} has no floats, and {layer} needs them; pick a chip such as v5e, "
                    "or a model that is quantised throughout"
                )
    return rewrite(Graph(outputs), _without_idle_step), rewriter.inputs, scalings
