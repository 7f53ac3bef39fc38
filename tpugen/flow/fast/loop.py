"""Writes a cell's machine as C++: a branch-free step for a vector of cells, and a grid's edges."""

from collections.abc import Iterator
from typing import NamedTuple

from tpugen.flow.fast.machine import Machine, in_order, word_names
from tpugen.flow.fast.words import ALL, SHIFTS, Word
from tpugen.flow.verilog.library import GridPlan

_INFIX = {"and": "&", "or": "|", "xor": "^", "add": "+", "sub": "-", "mul": "*"}
_INFIX |= {"shl": "<<", "shr": ">>"}


class _Link(NamedTuple):
    """A pair of ports. The input is read from the planes that hold the neighbour's output."""

    way: str
    into: str
    out: str


def _links(plan: GridPlan) -> list[_Link]:
    across, down = plan.joins.across, plan.joins.down
    return [*(_Link("across", *x) for x in across), *(_Link("down", *x) for x in down)]


def _broadcast(plan: GridPlan) -> list[str]:
    return ["rst", *plan.joins.broadcast]


def step_ports(plan: GridPlan) -> tuple[list[str], list[str]]:
    """The inputs and the outputs that a grid's step function takes, in order."""
    links = _links(plan)
    return [*_broadcast(plan), *(x.into for x in links)], [x.out for x in links]


def write_loop(plan: GridPlan, machine: Machine) -> str:
    """The functions ``MODULE_open``, ``_step`` and ``_close``, which build on ``grid.h``.

    They take each of the grid's ports as an array of 32-bit words, as DPI does. ``_step`` is a
    clock edge with the machine's gate high.
    """
    inputs, outputs = step_ports(plan)
    results = [f"uint32_t* {port}" for port in outputs]
    arguments = ["void* handle", *(f"const uint32_t* {port}" for port in inputs), *results]

    def edge(verb: str, link: _Link, port: str, width: int) -> str:
        planes = ", ".join(f"&Cell::Row::{name}" for name in word_names(link.out, width))
        return f"  grid.{verb}_{link.way}<{width}>({port}, {planes});"

    feeds = [edge("feed", x, x.into, machine.inputs[x.into]) for x in _links(plan)]
    feeds += [
        f"  grid.shared.{name} = {port}[{index}];"
        for port in _broadcast(plan)
        for index, name in enumerate(word_names(port, machine.inputs[port]))
    ]
    read = (x for x in _links(plan) if x.out not in plan.joins.spent)
    reads = [edge("read", x, x.out, machine.outputs[x.out]) for x in read]
    lines = [
        '#include "grid.h"',
        "",
        "namespace {",
        "struct Cell {",
        *(f"  {line}" for line in _cell(plan, machine)),
        "};",
        "}  // namespace",
        "",
        f'extern "C" void* {plan.module}_open({", ".join(results)}) {{',
        "  auto& grid = *new Grid<Cell>;",
        *reads,
        "  return &grid;",
        "}",
        "",
        f'extern "C" void {plan.module}_step({", ".join(arguments)}) {{',
        "  auto& grid = *static_cast<Grid<Cell>*>(handle);",
        "  grid.finish();",
        *feeds,
        "  grid.step();",
        *reads,
        "}",
        "",
        f'extern "C" void {plan.module}_close(void* handle) {{',
        "  delete static_cast<Grid<Cell>*>(handle);",
        "}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _cell(plan: GridPlan, machine: Machine) -> Iterator[str]:
    initial = {state.name: state.initial for state in machine.states}
    shared = [x for port in _broadcast(plan) for x in word_names(port, machine.inputs[port])]
    loads = {name: f"splat(shared.{name})" for name in shared}
    loads |= {name: f"here.{name}.load(column)" for name in initial}
    # For each plane, the variables that must be loaded before it is overwritten.
    readers = {name: [name] for name in initial}
    for way, into, out in _links(plan):
        for index, name in enumerate(word_names(into, machine.inputs[into])):
            plane = f"{out}_{index}"
            initial.setdefault(plane, 0)  # of an input that is wider than its output
            neighbour = "here.{}.load(column - 1)" if way == "across" else "above.{}.load(column)"
            loads[name] = neighbour.format(plane)
            readers.get(plane, []).extend([name] * (way == "across"))

    yield f"static constexpr int kRows = {plan.rows}, kColumns = {plan.columns};"
    yield "struct Shared {"
    yield from (f"  uint32_t {name};" for name in shared)
    yield "};"
    yield "struct Row {"
    yield from (f"  Plane<kColumns> {name}{{{word:#x}u}};" for name, word in initial.items())
    yield "};"
    down = (word_names(out, machine.inputs[into]) for into, out in plan.joins.down)
    yield "static void pass_down(Row& copy, const Row& row) {"
    yield from (f"  copy.{name} = row.{name};" for names in down for name in names)
    yield "}"
    masks = _masks(machine)
    vectors = ", ".join(f"splat({mask:#x}u)" for mask in [*masks, 0])
    yield f"OPAQUE static inline Lanes masks[] = {{{vectors}}};"
    yield "static INLINE void step(Row& here, const Row& above, Shared shared, int column) {"
    yield from (f"  {line}" for line in _step(machine, loads, readers, masks))
    yield "}"


def _masks(machine: Machine) -> list[int]:
    """The constants to keep in memory. GCC would rebuild each at every use, in three steps."""
    words = (word for word in in_order(x.next for x in machine.states) if word.op not in SHIFTS)
    values = {operand.value for word in words for operand in word.operands}
    return sorted(value for value in values if value and value != ALL)


def _step(
    machine: Machine, loads: dict[str, str], readers: dict[str, list[str]], masks: list[int]
) -> Iterator[str]:
    used = {w.detail: w for w in in_order(x.next for x in machine.states) if w.op == "variable"}
    names: dict[Word, str] = {}
    for state in machine.states:
        earlier = [used[name] for name in readers[state.name] if name in used]
        for word in in_order([state.next, *earlier], done=names):
            if word.value is not None:
                names[word] = f"splat({word.value:#x}u)"
                continue
            names[word] = name = f"v{len(names)}"
            operands = [
                f"masks[{masks.index(x.value)}]"
                if x.value in masks and word.op not in SHIFTS
                else names[x]
                for x in word.operands
            ]
            if isinstance(word.detail, tuple):
                entries = ", ".join(f"{entry:#x}u" for entry in word.detail)
                yield f"static const uint32_t {name}_table[] = {{{entries}}};"
                operands.insert(0, f"{name}_table")
            if isinstance(word.detail, str):
                text = loads[word.detail]
            elif word.op in _INFIX:
                text = f" {_INFIX[word.op]} ".join(operands)
            else:
                text = f"{word.op}({', '.join(operands)})"
            yield f"const Lanes {name} = {text};"
        yield f"here.{state.name}.store(column, {names[state.next]});"
