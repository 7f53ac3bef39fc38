"""Modules of an export as SMT terms, a cycle at a time, and the solver that decides claims."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from amaranth.lib import data

from tpugen.arch.errors import MismatchError, ToolError
from tpugen.flow.export import Export
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require
from tpugen.testbench.arithmetic.specification import SPECIFICATION

_SECONDS = 600  # for a claim. The slowest takes about 20.
_COMPARISONS = {"eq": "=", "neq": "distinct"}
_COMPARISONS |= {f"{s}{x}": f"bv{s}{x}" for s in "su" for x in ("lt", "gt")}
_COMPARISONS |= {f"{s}{x}te": f"bv{s}{x}e" for s in "su" for x in "lg"}
_OPERATORS = {x: f"bv{x}" for x in ("not", "neg", "and", "or", "xor", "xnor", "add", "sub", "mul")}
_OPERATORS |= {"sll": "bvshl", "srl": "bvlshr", "sra": "bvashr", "concat": "concat"}
_OPERATORS |= {"redor": "bvredor", "redand": "bvredand", "redxor": "bvredxor"}


def number(value: int, width: int) -> str:
    return f"(_ bv{value % (1 << width)} {width})"


def bits(term: str, low: int, width: int) -> str:
    return f"((_ extract {low + width - 1} {low}) {term})"


def field(term: str, layout: data.StructLayout, name: str) -> str:
    return bits(term, layout[name].offset, layout[name].width)


class Problem:
    """Unknowns, and terms of them. ``edit`` changes the Verilog of ``design`` before it is read."""

    def __init__(self, design: Export, folder: Path, edit: Callable[[str], str] = str) -> None:
        self._design, self._folder, self._edit = design, folder, edit
        self._lines, self._shown = [SPECIFICATION], list[str]()
        self._netlists: dict[str, str] = {}

    def unknown(self, width: int, name: str | None = None) -> str:
        """A counterexample shows those that have a ``name``."""
        self._shown += [name] if name else []
        name = name or f"free{len(self._lines)}"
        self._lines.append(f"(declare-const {name} (_ BitVec {width}))")
        return name

    def define(self, width: int, term: str) -> str:
        name = f"term{len(self._lines)}"
        self._lines.append(f"(define-fun {name} () (_ BitVec {width}) {term})")
        return name

    def packed(self, layout: data.StructLayout, **fields: str | int) -> str:
        """The fields that are not given are unknown."""
        parts = [(fields.get(str(name)), x.width) for name, x in layout]
        terms = [number(x, n) if isinstance(x, int) else x or self.unknown(n) for x, n in parts]
        return f"(concat {' '.join(reversed(terms))})"

    def instance(self, module: str) -> "Instance":
        if module not in self._netlists:
            self._netlists[module] = self._as_btor(f"{self._design.prefix}_{module}")
        return Instance(self, self._netlists[module])

    def prove(self, claim: str) -> None:
        """Raises :class:`MismatchError`, with a counterexample, unless ``claim`` always holds."""
        bitwuzla = import_module("bitwuzla")  # it has no type stubs
        options = bitwuzla.Options()
        options.set(bitwuzla.Option.PRODUCE_MODELS, True)
        options.set(bitwuzla.Option.ABSTRACTION, False)
        options.set(bitwuzla.Option.TIME_LIMIT_PER, 1000 * _SECONDS)
        (path := self._folder / "claim.smt2").write_text(
            "\n".join([*self._lines, f"(assert (not {claim}))"])
        )
        parser = bitwuzla.Parser(bitwuzla.TermManager(), options)
        parser.parse(str(path))
        solver = parser.bitwuzla()
        if (result := solver.check_sat()) == bitwuzla.Result.SAT:
            values = (solver.get_value(parser.parse_term(x)).value(16) for x in self._shown)
            case = ", ".join(f"{x} = 0x{y}" for x, y in zip(self._shown, values, strict=True))
            raise MismatchError(f"the claim in {path} is false for {case}")
        if result != bitwuzla.Result.UNSAT:
            raise ToolError(f"Bitwuzla did not decide {path} in {_SECONDS} seconds")

    def _as_btor(self, module: str) -> str:
        yosys, sources = require("yosys"), self._design.sources_of(module)
        for path in sources:
            (self._folder / path.name).write_text(self._edit(path.read_text()))
        script = [f"read_verilog {' '.join(path.name for path in sources)}"]
        script += [f"hierarchy -top {module}", "proc -norom", "flatten", "memory -nordff"]
        script += ["setundef -undriven -anyseq", "dffunmap", f"write_btor {module}.btor"]
        command = [yosys.path, "-p", "; ".join(script)]
        run_process(command, log=self._folder / "yosys.log", env=child_environment(yosys))
        return (self._folder / f"{module}.btor").read_text()


class _Node(NamedTuple):
    op: str
    width: int
    arguments: list[str]


class Instance:
    """A module from cycle 0 on, with ``enable`` high and ``rst`` low.

    Its registers start with unknown contents, and an input is unknown in each cycle in which it is
    not driven. So what is proved of one operation holds whatever goes before it and after it.
    """

    def __init__(self, problem: Problem, btor: str) -> None:
        self._problem, self._terms = problem, dict[tuple[str, int], str]()
        self._nodes, self._named, self._next = dict[str, _Node](), {}, {}
        widths: dict[str, int] = {}
        for key, op, *rest in _lines(btor):
            if op == "sort":
                widths[key] = int(rest[1])
            elif op == "output":
                self._named[rest[1]] = rest[0]
            elif op == "next":
                self._next[rest[1]] = rest[2]
            elif op != "init":
                if not rest[-1].isdigit():
                    self._named[rest.pop()] = key
                self._nodes[key] = _Node(op, widths[rest[0]], rest[1:])
        held = {"enable": "#b1", "rst": "#b0"}
        self._held = {self._named[name]: x for name, x in held.items() if name in self._named}

    def drive(self, cycle: int, **inputs: str) -> None:
        for name, term in inputs.items():
            key = self._named[name]
            assert self._nodes[key].op == "input" and (key, cycle) not in self._terms, name
            self._terms[key, cycle] = self._problem.define(self._nodes[key].width, term)

    def at(self, cycle: int, name: str) -> str:
        """A port, or a wire or register by its name in the Verilog."""
        pending = [wanted := (self._named[name], cycle)]
        while pending:  # a chain of multiplexers is too long for recursion
            if missing := [x for x in self._operands(*pending[-1]) if x not in self._terms]:
                pending += missing
            elif (place := pending.pop()) not in self._terms:
                self._terms[place] = self._term(*place)
        return self._terms[wanted]

    def _operands(self, key: str, cycle: int) -> list[tuple[str, int]]:
        op, _, arguments = self._nodes[key]
        if op == "state":
            return [(self._next[key], cycle - 1)] if cycle and key in self._next else []
        count = {"const": 0, "slice": 1, "uext": 1, "sext": 1}.get(op)
        return [(x, cycle) for x in arguments[:count]]

    def _term(self, key: str, cycle: int) -> str:
        op, width, arguments = self._nodes[key]
        operands = [self._terms[x] for x in self._operands(key, cycle)]
        listed = " ".join(operands)
        match op:
            case "input" | "state":
                return listed or self._held.get(key) or self._problem.unknown(width)
            case "const":
                return f"#b{arguments[0]}"
            case "slice":
                term = bits(listed, int(arguments[2]), width)
            case "uext" | "sext":
                term = f"((_ {'zero' if op == 'uext' else 'sign'}_extend {arguments[1]}) {listed})"
            case "ite":
                term = f"(ite (= #b1 {operands[0]}) {operands[1]} {operands[2]})"
            case _ if op in _COMPARISONS:
                term = f"(ite ({_COMPARISONS[op]} {listed}) #b1 #b0)"
            case _:
                term = f"({_OPERATORS[op]} {listed})"
        return self._problem.define(width, term)


def _lines(btor: str) -> Iterator[list[str]]:
    return (words for line in btor.splitlines() if (words := line.partition(";")[0].split()))
