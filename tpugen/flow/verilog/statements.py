"""Turns Amaranth's statements into stores under conditions, and those into plain assignments."""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from amaranth.hdl import _ast

from tpugen.flow.verilog.bits import Bits, Run, Wire, constant, cut, width_of
from tpugen.flow.verilog.expressions import FALSE, Expressions


class Store(NamedTuple):
    wire: Wire
    low: int
    value: Bits

    @property
    def target(self) -> Run:
        return Run(self.wire, self.low, width_of(self.value))


class Branch(NamedTuple):
    """Runs the body of the first case whose condition holds."""

    cases: list[tuple[Bits, list["Store | Branch"]]]


Body = list[Store | Branch]


def lower_statements(statements: Iterable[Any], expressions: Expressions) -> Body:
    body: Body = []
    for statement in statements:
        if isinstance(statement, _ast.Assign):
            target = expressions.lower(statement.lhs)
            value, position = expressions.lower(statement.rhs, width_of(target)), 0
            for net, low, width in target:
                if not isinstance(net, Wire):
                    raise NotImplementedError(f"cannot export an assignment to {statement.lhs!r}")
                body.append(Store(net, low, cut(value, position, position + width)))
                position += width
        elif isinstance(statement, _ast.Switch):
            body.append(_branch(statement, expressions))
        else:
            raise NotImplementedError(f"cannot export {type(statement).__name__}")
    return body


def _branch(switch: Any, expressions: Expressions) -> Branch:
    test = expressions.lower(switch.test)
    cases = [
        (expressions.matches(test, patterns), lower_statements(inner, expressions))
        for patterns, inner, _ in switch.cases
    ]
    while cases and not cases[-1][1]:
        cases.pop()
    return Branch(cases if cases else [(FALSE, [])])


def stores(body: Body) -> Iterator[Store]:
    for item in body:
        if isinstance(item, Store):
            yield item
        else:
            for _, inner in item.cases:
                yield from stores(inner)


def conditions(body: Body) -> Iterator[Bits]:
    for item in body:
        for condition, inner in item.cases if isinstance(item, Branch) else ():
            yield condition
            yield from conditions(inner)


def initial(wire: Wire, low: int, high: int) -> Store:
    return Store(wire, low, constant(wire.init >> low, high - low))


def resolve(body: Body, expressions: Expressions) -> list[Store]:
    """One unconditional store for each field that combinational ``body`` may assign.

    A field lies between two neighbouring ends of stores. Until assigned, it has its initial value.
    """
    ends: dict[Wire, set[int]] = {}
    for store in stores(body):
        ends.setdefault(store.wire, set()).update((store.low, store.low + store.target.width))
    edges = {wire: sorted(positions) for wire, positions in ends.items()}

    def before(values: ChainMap[Run, Bits], field: Run) -> Bits:
        assert isinstance(field.net, Wire)
        return values.get(field) or initial(field.net, field.low, field.low + field.width).value

    def run(body: Body, values: ChainMap[Run, Bits]) -> dict[Run, Bits]:
        for item in body:
            if isinstance(item, Store):
                values.update(_fields(item, edges[item.wire]))
                continue
            changes = [
                (condition, run(inner, values.new_child())) for condition, inner in item.cases
            ]
            for field in {field: None for _, changed in changes for field in changed}:
                value = old = before(values, field)
                for condition, changed in reversed(changes):
                    value = expressions.choose(condition, changed.get(field, old), value)
                values[field] = value
        return dict(values.maps[0])

    fields = run(body, ChainMap())
    return [Store(f.net, f.low, value) for f, value in fields.items() if isinstance(f.net, Wire)]


def _fields(store: Store, edges: Sequence[int]) -> Iterator[tuple[Run, Bits]]:
    first, last = (bisect_left(edges, end) for end in (store.low, store.low + store.target.width))
    for low, high in pairwise(edges[first : last + 1]):
        yield Run(store.wire, low, high - low), cut(store.value, low - store.low, high - store.low)
