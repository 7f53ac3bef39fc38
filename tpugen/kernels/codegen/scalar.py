"""Generates the scalar unit's code. Registers are taken and given back in the order of blocks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tpugen.arch.commands import EXTENDED_OPERANDS, Operand, Queue
from tpugen.arch.errors import InputError
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, REGISTER_NAMES
from tpugen.arch.units import to_signed
from tpugen.kernels.codegen.instructions import Code, Jump, Label, Mark, Seam, word
from tpugen.kernels.formats.assembler import split_constant
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import (
    Comparison,
    Expression,
    Identity,
    Operation,
    Relation,
    Value,
    Variable,
    Word,
    split_offset,
    variables_of,
)

REGISTERS = len(REGISTER_NAMES) - 1
SHELF_BYTES = 4 * len(REGISTER_NAMES)  # the word of the zero register has the place in the code
_IMMEDIATES = FIELDS["imm"].values
# The branch that is taken unless a relation holds.
_UNLESS = {Relation.LT: "bge", Relation.GE: "blt", Relation.EQ: "bne", Relation.NE: "beq"}


def out_of_registers() -> InputError:
    return InputError(f"the kernel needs more than the {REGISTERS} scalar registers at once")


class Generator:
    """Adds to ``code``. ``known`` has variables that were declared before what it is given."""

    def __init__(self, known: Iterable[Variable] = (), seams_after: type = ir.Kernel) -> None:
        self.code: Code = []
        self.registers: dict[Variable, int] = {}
        self.free = list(range(REGISTERS, 0, -1))
        self._scopes: list[list[int]] = [[]]
        self._seams_after = seams_after
        for variable in known:
            self._declare(variable)

    def add(self, statement: ir.Statement) -> None:
        self._add(statement)
        if isinstance(statement, self._seams_after):
            self.code.append(Seam())

    def _add(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Declare(variable):
                self._declare(variable)
            case ir.Assign(variable, value):
                with self._scope():
                    self._compute(variable, value)
            case ir.Remember(address, value):
                with self._scope():
                    source, (base, low) = self._register(value), self._based(address)
                    self._emit("sw", rs2=source, rs1=base, offset=low)
            case ir.Require(condition):
                self._unless(condition, failed := Label())
                self.code += [Jump(passed := Label()), failed, word("ebreak"), passed]
            case ir.Tag(number):
                self._emit_with_value("set", number, operand=Operand.TAG)
            case ir.Issue():
                self._issue(statement)
            case ir.Wait(None, semaphore, value):
                self._emit_with_value("sync", value, semaphore=semaphore)
            case ir.Wait(Queue.SEND, semaphore, value):
                self._emit_with_value("wait.send", value, semaphore=semaphore)
            case ir.Wait(Queue() as queue, semaphore, value):
                self._emit_with_value("wait", value, queue=queue, semaphore=semaphore)
            case ir.When(condition):
                self._unless(condition, skip := Label())
                self._block(statement.body)
                self.code.append(skip)
            case ir.Site(names):
                self.code.append(Mark(names))
            case ir.Switch():
                self._switch(statement)
            case ir.While(condition):
                self.code.append(top := Label())
                self._unless(condition, end := Label())
                self._block(statement.body)
                self.code += [Jump(top), end]
            case ir.Loop():
                self._loop(statement)
            case ir.Borrow():
                self._borrow(statement)
            case ir.Scope():
                self._block(statement.body)
            case _:
                raise AssertionError(f"the passes have left {statement}")

    def _block(self, body: Sequence[ir.Statement]) -> None:
        with self._scope():
            for statement in body:
                self.add(statement)

    def _issue(self, issue: ir.Issue) -> None:
        for operand, value in issue.operands.items():
            if operand.is_extended:
                self._emit_with_value("set.ext", value, extended=operand - EXTENDED_OPERANDS)
            else:
                self._emit_with_value("set", value, operand=operand)
        types = zip(issue.command.type_fields, issue.dtypes, strict=True)
        ticket = 0 if issue.ticket is None else self.registers[issue.ticket]
        self._emit(issue.command.name, rd=ticket, **{name: x.code for name, x in types})

    def _loop(self, loop: ir.Loop) -> None:
        index, top, end = loop.index, Label(), Label()
        with self._scope():
            self._declare(index)
            self._add(ir.Assign(index, loop.start))
            if not loop.passes:
                self._unless(index < loop.stop, end)
            self.code.append(top)
            self._block(loop.body)
            self._add(ir.Assign(index, index + loop.step))
            self._unless(index >= loop.stop, top)
            self.code.append(end)

    def _switch(self, switch: ir.Switch) -> None:
        live = [x for x in range(1, REGISTERS + 1) if x not in self.free]
        with self._scope():
            shelf = self._register(switch.own)
            for register in live:
                self._emit("sw", rs2=register, rs1=shelf, offset=4 * register)
            place = shelf % REGISTERS + 1  # any other, now that all are saved
            leaving = [
                word("sw", rs2=place, rs1=shelf, offset=0),
                word("lw", rd=place, rs1=shelf, imm=switch.other - switch.own),
                word("jalr", rd=0, rs1=place, imm=0),
            ]
            self._emit("auipc", rd=place, upper=0)
            self._emit("addi", rd=place, rs1=place, imm=4 * (2 + len(leaving)))
            self.code += leaving
            self._constant(shelf, switch.own)
            for register in live:
                self._emit("lw", rd=register, rs1=shelf, imm=4 * register)

    def _borrow(self, borrow: ir.Borrow) -> None:
        lent = [self.registers[variable] for variable in borrow.lent]
        self.free[:0], start = lent, len(self.code)
        self._block(borrow.body)
        self.code[start:] = [x for x in self.code[start:] if not isinstance(x, Seam)]
        for variable, register in zip(borrow.lent, lent, strict=True):
            self.free.remove(register)
            self._compute(variable, 0)

    def _unless(self, condition: Comparison | bool, target: Label) -> None:
        if isinstance(condition, Comparison):
            with self._scope():
                registers = self._register(condition.left), self._register(condition.right)
                self.code.append(Jump(target, _UNLESS[condition.relation], registers))
        elif not condition:
            self.code.append(Jump(target))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        self.free += reversed(self._scopes.pop())

    def _declare(self, variable: Variable) -> None:
        if not self.free:
            raise out_of_registers()
        self.registers[variable] = self.free.pop()
        self._scopes[-1].append(self.registers[variable])

    def _register(self, value: Value) -> int:
        """A register that holds ``value``. A new one lasts until the current scope ends."""
        if isinstance(value, Variable):
            return self.registers[value]
        if not isinstance(value, Expression) and value == 0:
            return 0
        self._declare(held := Variable())
        self._add(ir.Assign(held, value))
        return self.registers[held]

    def _compute(self, result: Variable, value: Value) -> None:
        rd = self.registers[result]
        match value:
            case Variable():
                self._emit("addi", rd=rd, rs1=self.registers[value], imm=0)
            case Identity(of):
                self._emit(f"{of}id", rd=rd)
            case Word(address):
                self._emit_with_value("lw", address, rd=rd)
            # A chain builds up in `rd`, so that it takes no more registers however long it is.
            case Operation(name, Operation() as left, right) if result not in set(
                variables_of(right)
            ):
                self._add(ir.Assign(result, left))
                self._compute(result, Operation(name, result, right))
            case Operation(name, left, int() as right) if (
                f"{name}i" in INSTRUCTIONS and right in _IMMEDIATES
            ):
                if "shamt" in INSTRUCTIONS[f"{name}i"].fields and right not in range(32):
                    raise InputError(f"a shift is by 0 to 31 bits, not {right}")
                self._emit(f"{name}i", rd=rd, rs1=self._register(left), imm=right, shamt=right)
            case Operation(name, left, right):
                self._emit(name, rd=rd, rs1=self._register(left), rs2=self._register(right))
            case _:
                assert not isinstance(value, Expression)
                self._constant(rd, int(value))

    def _constant(self, rd: int, value: int) -> None:
        if not -(1 << 31) <= value < 1 << 32:
            raise InputError(f"{value:#x} does not fit 32 bits")
        upper, low = split_constant(value)
        if upper:
            self._emit("lui", rd=rd, upper=upper)
        if low or not upper:
            self._emit("addi", rd=rd, rs1=rd if upper else 0, imm=low)

    def _based(self, value: Value) -> tuple[int, int]:
        """``value`` as a register and an immediate, which takes the low bits of any constant."""
        base, constant = split_offset(value) if isinstance(value, Expression) else (0, int(value))
        rest = constant - (low := to_signed(constant, 12))
        return self._register(base + (0 if rest == 1 << 32 else rest)), low

    def _emit_with_value(self, name: str, value: Value, **fields: int) -> None:
        with self._scope():
            base, low = self._based(value)
            self._emit(name, rs1=base, imm=low, **fields)

    def _emit(self, name: str, **fields: int) -> None:
        self.code.append(word(name, **fields))
