"""Loops and conditions. A body is traced once, and the graph stays flat.

A node lies in a loop if any of its operands does. So no pass has to know of loops, and what does
not change from pass to pass is computed before them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tpugen.compiler.ir.operations import Carried, Counter, Final, Gather, Repeat, Scatter
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Node, Value, filled, in_loop, make


@dataclass(frozen=True)
class Pass:
    """What a body knows of the pass that it is in."""

    _head: Value

    @property
    def number(self) -> Value:
        return make(Counter(), [self._head]).reshape()

    def item(self, x: Value) -> Value:
        """``x[number]``. The loop must have no more passes than ``x`` has items."""
        if not x.size or not x.strides[0]:
            return x[0]
        flat = 1, x.shape[0], x[0].size
        table = x.restride(flat) if x[0].is_dense else None
        return make(Gather(), [table or x.dense().reshape(*flat), self._head]).reshape(*x.shape[1:])

    def with_item(self, x: Value, item: Value) -> Value:
        """``x``, with that one replaced."""
        table = x.dense().reshape(1, x.shape[0], item.size)
        row = item.dense().reshape(1, 1, item.size)
        return make(Scatter(), [table, self._head, row]).reshape(*x.shape)


class Outcome(NamedTuple):
    """Of a pass: what it ``carries`` to the next, and a bool that says whether there is one.

    What it ``yields`` is stacked along a new first axis, which needs a fixed number of passes.
    """

    carries: Sequence[Value]
    yields: Sequence[Value] = ()
    again: Value | None = None


def _flag(x: Value | None) -> Value:
    require(x is None or x.size == 1, "a condition must have one element")
    return x.astype("bool").astype("int32").reshape(1) if x else filled(1, "int32", [1])


def _carried(head: Value, number: int, x: Value) -> Value:
    return make(Carried(number), [head, x])


def _finals(head: Value, again: Value, pairs: Sequence[tuple[Value, Value]]) -> list[Value]:
    for now, later in pairs:
        if (now.dtype, now.shape) != (later.dtype, later.shape):
            was, becomes = (f"{x.dtype}{list(x.shape)}" for x in (now, later))
            raise Unsupported(f"a value that changes from {was} to {becomes}")
    end = make(Repeat(), [head, again, *(x for pair in pairs if pair[0].size for x in pair)])
    return [_final(end, now) if now.size else now for now, _ in pairs]


def _final(end: Value, now: Value) -> Value:
    assert isinstance(now.node.op, Carried)
    return make(Final(now.node.op.number, now.dtype, now.shape), [end])


def repeat(
    body: Callable[..., Outcome],
    initial: Sequence[Value],
    *,
    most: int | None = None,
    first: Value | None = None,
) -> list[Value]:
    """What is carried at the end, and then the stacks. ``body`` takes a pass, and what is carried.

    There are ``most`` passes at most, from 1 up, and none unless the bool ``first`` holds.
    """
    start = _flag(first)
    with in_loop(most, start) as head:
        carried = [_carried(head, number, x) for number, x in enumerate(initial)]
        carries, yields, again = body(Pass(head), *carried)
        require(len(carries) == len(carried), "a loop must give as many values as it carries")
        pairs, going = list(zip(carried, carries, strict=True)), _flag(again)
        if yields and not (most and start.number and going.number):
            raise Unsupported("an output whose length depends on the data")
        for x in yields:
            stack = _carried(head, len(pairs), filled(0, x.dtype, (most or 0, *x.shape)))
            pairs.append((stack, Pass(head).with_item(stack, x)))
    return _finals(head, going, pairs)


def choose(
    condition: Value, yes: Callable[[], Sequence[Value]], no: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Only one branch runs. Each is a loop of one pass or none, after the other."""
    if condition.is_constant:
        return list(yes() if condition.array.item() else no())
    results: list[Value] | None = None
    for taken, branch in ((condition, yes), (~condition.astype("bool"), no)):
        with in_loop(1, _flag(taken)) as head:
            values = branch()
        before = [filled(0, x.dtype, x.shape) for x in values] if results is None else results
        require(len(values) == len(before), "both branches must give as many values")
        carried = (_carried(head, number, x) for number, x in enumerate(before))
        results = _finals(head, filled(0, "int32", [1]), list(zip(carried, values, strict=True)))
    return results or []


def pairs_of(end: Node) -> list[tuple[Value, Value]]:
    """What a loop carries, each with what it is in the next pass."""
    return list(zip(end.operands[2::2], end.operands[3::2], strict=True))


def carrier_of(final: Node) -> tuple[Value, Value]:
    """The pair that it is the last value of."""
    assert isinstance(final.op, Final)
    wanted = Carried(final.op.number)
    return next(pair for pair in pairs_of(final.operands[0].node) if pair[0].node.op == wanted)


def sources_of(nodes: Iterable[Node]) -> dict[Node, list[Value]]:
    """Where the contents of each carried or final value come from."""
    sources: dict[Node, list[Value]] = {}
    for node in nodes:
        if isinstance(node.op, Repeat):
            sources |= {now.node: [now.node.operands[1], later] for now, later in pairs_of(node)}
        elif isinstance(node.op, Final):
            sources[node] = [carrier_of(node)[0]]
    return sources


def in_any_pass(operands: Sequence[Value], flags: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The end of a loop with those ``operands``, and whether each flag was true in any pass."""
    head, none = operands[0], [filled(False, "bool", x.shape) for x in flags]
    seen = [_carried(head, -1 - number, x) for number, x in enumerate(none)]
    pairs = (y for now, x in zip(seen, flags, strict=True) for y in (now, now | x))
    end = make(Repeat(), [*operands, *pairs])
    return end, [_final(end, now) for now in seen]
