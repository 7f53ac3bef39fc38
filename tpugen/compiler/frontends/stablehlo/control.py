"""Calls, loops and conditions."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tpugen.compiler.frontends.stablehlo.registry import Context, operation
from tpugen.compiler.ir.control import Outcome, Pass, choose, repeat
from tpugen.compiler.ir.operations import Input, Op
from tpugen.compiler.ir.types import Unsupported, kind_of
from tpugen.compiler.ir.value import Value, constant, make


@operation("call manual_computation named_computation", moves=True)
def call(c: Context, *operands: Any) -> list[Any]:
    return c.bodies[0](*operands)


def _results(c: Context, values: Sequence[Any]) -> list[Value]:
    """In their own types, as a loop must keep those."""
    if not all(isinstance(x, Value) for x in values):
        raise Unsupported("with tokens or tuples")
    return [x.astype(like.dtype) for x, like in zip(values, c.instruction.results, strict=True)]


@operation("if", moves=True)
def if_(c: Context, test: Value) -> list[Value]:
    yes, no = (partial(lambda body: _results(c, body()), body) for body in c.bodies)
    return choose(test, yes, no)


@operation("case", moves=True)
def case(c: Context, index: Value) -> list[Value]:
    """Halves its branches, so that they nest little. An index out of range takes the last."""

    def among(branches: range) -> list[Value]:
        if len(branches) == 1:
            return _results(c, c.bodies[branches[0]]())
        low, high = branches[: len(branches) // 2], branches[len(branches) // 2 :]
        return choose((index >= 0) & (index < high[0]), partial(among, low), partial(among, high))

    return among(range(len(c.bodies)))


def _counter(
    c: Context, initial: Sequence[Value], changing: Sequence[int]
) -> tuple[int, range] | None:
    """Which of the values counts up by one to a constant, if that alone ends the loop."""
    body = c.instruction.regions[1]
    for number in changing:
        step, start = body.results[number].maker, initial[number]
        if not step or step.name != "add" or start.number is None or kind_of(start.dtype) != "i":
            continue
        own, by = step.operands
        stride = by.maker.attributes.get("value", 0) if by.maker else 0
        if own is not body.arguments[number] or not np.array_equal(stride, 1):
            continue
        unknown = {n: make(Input("", initial[n].dtype, initial[n].shape), []) for n in changing}
        (test,) = c.bodies[0](*_with(initial, unknown))
        compares = test.node.op is Op.LT and test.node.operands[0] == unknown[number]
        if compares and (stop := test.node.operands[1].number) is not None:
            return number, range(int(start.number), int(stop))
    return None


def _with(values: Sequence[Value], changes: Mapping[int, Value]) -> list[Value]:
    return [changes.get(number, x) for number, x in enumerate(values)]


@operation("while", moves=True)
def while_(c: Context, *operands: Any) -> list[Value]:
    """What the body hands on untouched is not carried. JAX passes all that it reads in that way."""
    (test, body), initial, region = c.bodies, _results(c, operands), c.instruction.regions[1]
    changing = [n for n, x in enumerate(region.results) if x is not region.arguments[n]]
    counter, counts = _counter(c, initial, changing) or (None, None)
    carried = [number for number in changing if number != counter]

    def all_of(values: Sequence[Value], count: Value | None) -> list[Value]:
        changes = dict(zip(carried, values, strict=True))
        if counter is not None and count:
            changes[counter] = count.astype(initial[counter].dtype)
        return _with(initial, changes)

    def step(now: Pass, *values: Value) -> Outcome:
        current = all_of(values, now.number + counts.start if counts else None)
        if counter is not None and counts and not counts.start:
            c.job.passes[current[counter]] = now, len(counts)
        later = _results(c, body(*current))
        return Outcome([later[n] for n in carried], again=None if counts else test(*later)[0])

    start = [initial[number] for number in carried]
    if counts is None:
        first = test(*initial)[0]
        return initial if first.number is False else all_of(repeat(step, start, first=first), None)
    if len(counts) < 2:
        return body(*initial) if counts else initial
    return all_of(repeat(step, start, most=len(counts)), constant(counts.stop))
