"""Writes one module."""

import re
from collections.abc import Iterable, Iterator

from tpugen.flow.verilog.bits import Run, Wire, constant
from tpugen.flow.verilog.comments import describe, field_map, port_comments
from tpugen.flow.verilog.expressions import TRUE
from tpugen.flow.verilog.fields import Field
from tpugen.flow.verilog.hierarchy import Scope
from tpugen.flow.verilog.names import Names
from tpugen.flow.verilog.printer import Printer, field_name, select, vector
from tpugen.flow.verilog.statements import Body, Branch, Store, initial, stores
from tpugen.rtl.common.ports import flat_ports

_LINE = 100


def write_module(scope: Scope, *, initialise: bool) -> str:
    """Only if it is to ``initialise`` them do registers have values before their reset."""
    return "".join(f"{_fold(line)}\n" for line in _Module(scope, initialise).lines())


def _port_names(scope: Scope, names: Names) -> dict[Wire, str]:
    ports = scope.ports if len(scope.path) == 1 else sorted(scope.ports, key=lambda w: w.rank)
    return {wire: names.fresh(wire.name) for wire in ports}


def _merge(runs: Iterable[Run]) -> dict[Wire, list[tuple[int, int]]]:
    """For each wire, the spans of bits that ``runs`` cover."""
    spans: dict[Wire, list[tuple[int, int]]] = {}
    for wire, low, width in sorted(runs, key=lambda run: run.low):
        assert isinstance(wire, Wire)
        found = spans.setdefault(wire, [])
        start, stop = found.pop() if found and low <= found[-1][1] else (low, low)
        found.append((start, max(stop, low + width)))
    return spans


class _Module:
    def __init__(self, scope: Scope, initialise: bool) -> None:
        self._scope, self._initialise, names = scope, initialise, Names()
        self._mapped: dict[Field, str] = {}
        self._names = _port_names(scope, names)
        self._instances = {x.name: names.fresh(x.name) for x in (*scope.children, *scope.uses)}
        self._driven = _merge(scope.driven())

        # What crosses a submodule's ports is called after that submodule.
        homes = {wire: child.name for child in scope.children for wire in child.ports}
        for use in scope.uses:
            runs = (run for _, bits in use.ports.values() for run in bits)
            homes |= {run.net: use.name for run in runs if isinstance(run.net, Wire)}
        inner = {*homes, *self._driven, *scope.reads()} - scope.ports.keys()
        for wire in sorted(inner, key=lambda wire: wire.rank):
            home = homes.get(wire, "") if wire.rank >= 0 else ""
            self._names[wire] = names.fresh(f"{home}_{wire.name}")

        # A signal that has only some fields in registers keeps those under a name of their own.
        self._clocked = _merge(store.target for store in stores(scope.clocked))
        self._registers = {
            wire: name if self._clocked[wire] == [(0, wire.width)] else names.fresh(f"{name}_q")
            for wire, name in self._names.items()
            if wire in self._clocked
        }
        self._printer = Printer(scope, self._names, names)

    def lines(self) -> Iterator[str]:
        scope = self._scope
        yield from describe(scope.blocks[0]) if scope.blocks else ()
        yield from _listing(f"module {scope.module} (", self._ports(), ");")
        logic = [list(x) for x in (self._assignments(), self._always(), self._submodules())]
        printer = self._printer  # which has now met every field that is read
        for section in (self._declarations(), printer.aliases, printer.temporaries, *logic):
            if lines := [f"  {line}" for line in section]:
                yield from ("", *lines)
        yield "endmodule"

    def _ports(self) -> Iterator[str]:
        """Each with the comments that go before it."""
        scope, meanings = self._scope, dict[Wire, list[str]]()
        if scope.blocks:
            wires = {x: scope.wires.of(s) for x, (_, s) in flat_ports(scope.blocks[-1]).items()}
            present = {name for name, wire in wires.items() if wire in scope.ports}
            meanings = {wires[x]: text for x, text in port_comments(scope.blocks, present).items()}
        for wire in (wire for wire in self._names if wire in scope.ports):
            declared = f"{scope.ports[wire]} {self._declare(wire)}"
            yield "\n    ".join([*meanings.get(wire, ()), *self._fields(wire), declared])

    def _fields(self, wire: Wire) -> list[str]:
        """A module maps each layout once."""
        name = self._names[wire]
        first = self._mapped.setdefault(wire.fields, name)
        if first == name or not wire.fields.parts:
            return field_map(wire.fields)
        return [f"//   fields as in {first}"]

    def _declare(self, wire: Wire, name: str | None = None) -> str:
        name = name or self._names[wire]
        if self._registers.get(wire) != name:
            return f"wire {vector(wire.width)}{name}"
        start = self._printer.text(constant(wire.init, wire.width))
        return f"reg {vector(wire.width)}{name}" + f" = {start}" * self._initialise

    def _declarations(self) -> Iterator[str]:
        for wire, name in self._names.items():
            if wire not in self._scope.ports:
                yield from _annotated(f"{self._declare(wire)};", self._fields(wire))
            if self._registers.get(wire, name) != name:
                yield f"{self._declare(wire, self._registers[wire])};"

    def _assignments(self) -> Iterator[str]:
        scope, text = self._scope, self._printer.text
        for store in (*scope.assignments, *self._undriven()):
            yield f"assign {_target(self._names[store.wire], store)} = {text(store.value)};"
        for wire, register in self._registers.items():
            for low, high in self._clocked[wire] if register != self._names[wire] else ():
                part = initial(wire, low, high)
                source = select(register, wire.width, part.target)
                yield f"assign {_target(self._names[wire], part)} = {source};"

    def _undriven(self) -> Iterator[Store]:
        """Bits that nothing drives keep their initial value."""
        scope = self._scope
        given = {w for w, direction in scope.ports.items() if direction == "input"}
        given |= {w for c in scope.children for w, way in c.ports.items() if way == "output"}
        for wire in (wire for wire in self._names if wire not in given):
            edges = [0, *(end for span in self._driven.get(wire, ()) for end in span), wire.width]
            gaps = zip(edges[::2], edges[1::2], strict=True)
            yield from (initial(wire, low, high) for low, high in gaps if low < high)

    def _always(self) -> Iterator[str]:
        if not self._registers:
            return
        wires = self._scope.wires
        resets: Body = [
            initial(wire, low, high)
            for wire in self._registers
            for low, high in self._clocked[wire]
            if wire.resets
        ]
        last = [Branch([((Run(wires.reset, 0, 1),), resets)])] * bool(resets)
        yield f"always @(posedge {self._names[wires.clock]}) begin"
        yield from self._statements([*self._scope.clocked, *last], "  ")
        yield "end"

    def _statements(self, body: Body, indent: str) -> Iterator[str]:
        text = self._printer.text
        for item in body:
            if isinstance(item, Store):
                target = _target(self._registers[item.wire], item)
                yield f"{indent}{target} <= {text(item.value)};"
                continue
            for index, (condition, inner) in enumerate(item.cases):
                test = "" if index and condition == TRUE else f"if ({text(condition)}) "
                yield f"{indent}{'end else ' * bool(index)}{test}begin"
                yield from self._statements(inner, indent + "  ")
                if not test:
                    break
            yield f"{indent}end"

    def _submodules(self) -> Iterator[str]:
        for child in self._scope.children:
            ports = _port_names(child, Names()).items()
            joins = (f".{port}({self._names[wire]})" for wire, port in ports)
            yield from _listing(f"{child.module} {self._instances[child.name]} (", joins, ");")
        for use in self._scope.uses:
            settings = ", ".join(f".{name}({value})" for name, value in use.parameters.items())
            head = f"{use.module} {f'#({settings}) ' * bool(settings)}{self._instances[use.name]} ("
            joins = (
                f".{port}({self._printer.text(bits)})" for port, (_, bits) in use.ports.items()
            )
            yield from _listing(head, joins, ");")


def _target(name: str, store: Store) -> str:
    text = select(name, store.wire.width, store.target)
    field = field_name(store.wire, store.target)
    return f"{text} /*{field}*/" if field and text != name else text


def _annotated(code: str, comments: list[str]) -> list[str]:
    """A lone comment goes beside its code if it fits there."""
    beside = f"{code}  // {''.join(comments).lstrip('/ ')}"
    return [beside] if len(comments) == 1 and len(beside) <= _LINE - 2 else [*comments, code]


def _listing(head: str, items: Iterable[str], tail: str) -> list[str]:
    return [head, *",\n".join(f"    {item}" for item in items).splitlines(), tail]


def _fold(line: str) -> str:
    if len(line) <= _LINE or line.lstrip().startswith("//"):
        return line
    indent = " " * (len(line) - len(line.lstrip()))
    parts = re.findall(rf"(\S.{{0,{_LINE - 12}}}|\S+)(?: |$)", line)
    return indent + f"\n{indent}    ".join(parts)
