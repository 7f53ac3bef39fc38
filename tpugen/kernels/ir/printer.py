"""The kernel IR as text."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from tpugen.arch.commands import SEMAPHORES
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Comparison, Identity, Operation, Value, Variable, Word

_SEMAPHORE_NAMES = {number: name for name, number in SEMAPHORES.items()}


def listing(body: Sequence[ir.Statement]) -> Iterator[str]:
    return _Printer().block(body)


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Variable, int] = defaultdict(count().__next__)

    def block(self, body: Sequence[ir.Statement]) -> Iterator[str]:
        for statement in body:
            yield self._statement(statement)
            if isinstance(statement, ir.Scope):
                yield from (f"  {line}" for line in self.block(statement.body))

    def _statement(self, statement: ir.Statement) -> str:
        show = self._value
        match statement:
            case ir.Declare(variable):
                return f"declare {show(variable)}"
            case ir.Assign(variable, value):
                return f"{show(variable)} = {show(value)}"
            case ir.Remember(address, value):
                return f"smem[{show(address)}] = {show(value)}"
            case ir.Require(condition):
                return f"require {show(condition)}"
            case ir.Tag(number):
                return f"tag {number}"
            case ir.Site(names):
                return f"site {json.dumps(names)}"
            case ir.Switch(_, other):
                return f"switch to {show(other)}"
            case ir.While(condition):
                return f"while {show(condition)}:"
            case ir.Issue(command, operands, dtypes, ticket):
                parts = [x.name for x in dtypes]
                parts += [f"{name.name.lower()}={show(x)}" for name, x in operands.items()]
                result = "" if ticket is None else f"{show(ticket)} = "
                return f"{result}{command.name}({', '.join(parts)})"
            case ir.Wait(queue, semaphore, value):
                who = "scalar" if queue is None else queue.name.lower()
                return f"{who} waits for {_SEMAPHORE_NAMES[semaphore]} {show(value)}"
            case ir.Order(uses):
                return f"order {', '.join(use.queue.name.lower() for use in uses)}"
            case ir.Advance(_, slots):
                return f"advance among {slots} slots" if slots else "advance"
            case ir.Kernel(name):
                return f"kernel {json.dumps(name)}:"
            case ir.When(condition):
                return f"when {show(condition)}:"
            case ir.Loop(index, start, stop, step):
                return f"for {show(index)} in range({', '.join(map(show, (start, stop, step)))}):"
            case ir.Borrow(lent):
                return f"borrowing {', '.join(map(show, lent))}:"
        return "scope:"

    def _value(self, value: Value | Comparison) -> str:
        match value:
            case Variable():
                return f"%{self._numbers[value]}"
            case Operation(operator, left, right) | Comparison(operator, left, right):
                return f"{operator}({self._value(left)}, {self._value(right)})"
            case Word(address):
                return f"smem[{self._value(address)}]"
            case Identity(of):
                return f"this_{of}"
        return f"{value:#x}" if isinstance(value, int) and abs(value) >= 1 << 16 else str(value)
