"""Elaborates a block into modules, and finds the ports that carry its signals between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from amaranth import Fragment, Instance
from amaranth.lib import wiring

from tpugen.flow.verilog.bits import Bits, Run, Wire, whole
from tpugen.flow.verilog.expressions import Expressions, Wires
from tpugen.flow.verilog.library import Library, as_exported
from tpugen.flow.verilog.statements import conditions, lower_statements, resolve, stores
from tpugen.rtl.common.ports import flat_ports

Direction = Literal["input", "output"]


@dataclass
class Use:
    """An instance of a module that is written elsewhere."""

    module: str
    name: str
    parameters: dict[str, int]
    ports: dict[str, tuple[Direction, Bits]]

    def connections(self, direction: Direction) -> list[Bits]:
        return [bits for way, bits in self.ports.values() if way == direction]


class Scope:
    """One module: ``assignments`` hold always, and ``clocked`` runs at each edge.

    ``blocks`` are the components that it was elaborated from. It has the ports of the last.
    """

    def __init__(
        self, fragment: Any, module: str, name: str, wires: Wires, parent: "Scope | None" = None
    ) -> None:
        self.module, self.name, self.wires = module, name, wires
        self.blocks = [x for x in fragment.origins or () if isinstance(x, wiring.Component)]
        self.path: list[Scope] = [*(parent.path if parent else []), self]
        self.ports: dict[Wire, Direction] = {}
        self.expressions = expressions = Expressions(wires)
        if unknown := set(fragment.statements) - {"comb", "sync"}:
            raise NotImplementedError(f"cannot export the clock domain {unknown.pop()}")
        combinational, self.clocked = (
            lower_statements(fragment.statements.get(domain, ()), expressions)
            for domain in ("comb", "sync")
        )
        self.assignments = resolve(combinational, expressions)
        self.children: list[Scope] = []
        self.uses: list[Use] = []
        for index, (inner, given, _) in enumerate(fragment.subfragments):
            label = given or f"unit{index}"
            if isinstance(inner, Instance):
                self.uses.append(self._use(inner, label))
            elif type(inner) is Fragment:
                self.children.append(Scope(inner, f"{module}_{label}", label, wires, self))
            else:
                raise NotImplementedError(f"cannot export {type(inner).__name__}")

    def _use(self, instance: Any, name: str) -> Use:
        ports: dict[str, tuple[Direction, Bits]] = {
            port: ("input" if kind == "i" else "output", self.expressions.lower(value))
            for port, (value, kind) in instance.ports.items()
            if len(value)
        }
        return Use(instance.type, name, dict(instance.parameters), ports)

    def walk(self) -> Iterator["Scope"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def driven(self) -> Iterator[Run]:
        """What this module drives itself. A register may come more than once."""
        yield from (store.target for store in (*self.assignments, *stores(self.clocked)))
        yield from (run for use in self.uses for bits in use.connections("output") for run in bits)

    def values(self) -> Iterator[tuple[Run | str, Bits]]:
        """Each value that its statements and instances take, after what takes it."""
        yield from ((s.target, s.value) for s in (*self.assignments, *stores(self.clocked)))
        yield from (("condition", condition) for condition in conditions(self.clocked))
        yield from ((use.name, bits) for use in self.uses for bits in use.connections("input"))

    def reads(self) -> set[Wire]:
        values = [bits for _, bits in self.values()]
        values += [bits for op in self.expressions.operations.values() for bits in op.operands]
        for store in stores(self.clocked):
            values.append(whole(self.wires.reset if store.wire.resets else self.wires.clock))
        values += [whole(self.wires.clock)] * bool(self.clocked)
        return {run.net for bits in values for run in bits if isinstance(run.net, Wire)}


def scopes_of(module: str, library: Library) -> list[Scope]:
    """``module`` and its submodules. It has ``clk`` and ``rst`` inputs unless it drives them."""
    block, wires = as_exported(library.blocks[module]), Wires()
    top = Scope(Fragment.get(block, library), module, "", wires)
    top.blocks, scopes = [library.blocks[module], block], list(top.walk())
    owners: dict[Any, Scope] = {}
    for scope in scopes:
        for wire, _, _ in scope.driven():
            if owners.setdefault(wire, scope) is not scope:
                raise ValueError(f"{owners[wire].module} and {scope.module} both drive {wire}")

    top.ports = {wire: "input" for wire in (wires.clock, wires.reset) if wire not in owners}
    for name, (flow, signal) in flat_ports(block).items():
        if (wire := wires.of(signal)).width:
            wire.name, top.ports[wire] = name, "input" if flow is wiring.In else "output"
    for wire, direction in top.ports.items():
        if direction == "input" and wire in owners:
            raise ValueError(f"{owners[wire].module} drives the input {wire.name}")
        _route(wire, owners.setdefault(wire, top), top)
    for scope in scopes:
        for wire in scope.reads() & owners.keys():  # an undriven one is a constant where it is read
            _route(wire, owners[wire], scope)
    return scopes


def _route(wire: Wire, owner: Scope, reader: Scope) -> None:
    for scope in owner.path:
        if scope not in reader.path:
            scope.ports[wire] = "output"
    for scope in reader.path:
        if scope not in owner.path:
            scope.ports[wire] = "input"
