"""Builds programs from Python: variables, loops, conditions and commands."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, Operand, Queue
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, REGISTER_NAMES
from tpugen.arch.units import format_bytes, round_up, to_signed
from tpugen.kernels.assembler import assemble
from tpugen.kernels.expressions import (
    Comparison,
    Expression,
    Operation,
    Value,
    Variable,
    reads,
    split_offset,
)
from tpugen.kernels.program import Buffer, Program, Role, next_address

_IMMEDIATE = FIELDS["imm"].values
_SOURCE = "the kernel's assembly"
_LACKS = {Queue.SIGNAL: "one core", Queue.SPARSE: "no SparseCores", Queue.SEND: "no ICI links"}


def waiter(queue: Queue | None) -> str:
    """How a wait for ``queue``, or for the scalar unit, starts in assembly."""
    if queue is None:
        return "sync"
    return "wait.send" if queue is Queue.SEND else f"wait {queue.name},"


def _whole(name: str, value: Any) -> int:
    """As Python's integer, which never overflows."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None


class KernelBuilder:
    """Collects one program for ``chip``. Python runs once, now; the chip runs what it emitted."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self._lines: list[str] = []
        self._free = list(REGISTER_NAMES[:0:-1])
        self._scopes: list[list[Variable]] = [[]]
        self._labels = (f".L{number}" for number in count())
        self._buffers: dict[str, Buffer] = {}
        self._constants: dict[bytes, str] = {}
        self._vmem_used = 0

    def input(self, name: str, dtype: str, shape: Sequence[int]) -> int:
        """The address of an array that the host puts in HBM."""
        return self.buffer(name, dtype, shape, "input")

    def output(self, name: str, dtype: str, shape: Sequence[int]) -> int:
        """The address of an array that the host reads back from HBM."""
        return self.buffer(name, dtype, shape, "output")

    def constant(self, data: bytes) -> int:
        """The address in HBM of bytes that are part of the program."""
        if (data := bytes(data)) not in self._constants:
            self.buffer(
                name := f".constant{len(self._constants)}", "uint8", [len(data)], "internal"
            )
            self._constants[data] = name
        return self._buffers[self._constants[data]].address

    def vmem(self, size: int) -> int:
        """The address of ``size`` fresh bytes of VMEM, at the start of a row."""
        address = Space.VMEM.base + self._vmem_used
        self._vmem_used += round_up(size, self.chip.row_bytes)
        if self._vmem_used > self.chip.vmem:
            raise InputError(
                f"the kernel needs {format_bytes(self._vmem_used)} of VMEM or more, and the chip "
                f"has {format_bytes(self.chip.vmem)}"
            )
        return address

    def variable(self, value: Value | None = None) -> Variable:
        """A register that lasts until the enclosing ``loop`` or ``when`` ends."""
        if not self._free:
            raise InputError("the kernel needs more than the 31 scalar registers at once")
        variable = Variable(self._free.pop())
        self._scopes[-1].append(variable)
        if value is not None:
            self.assign(variable, value)
        return variable

    def assign(self, variable: Variable, value: Value) -> None:
        with self._scope():
            self._compute(self._register(variable), value)

    def core_id(self) -> Variable:
        variable = self.variable()
        self._emit(f"coreid {variable.register}")
        return variable

    def chip_id(self) -> Variable:
        """This chip's number in its pod."""
        variable = self.variable()
        self._emit(f"chipid {variable.register}")
        return variable

    def minimum(self, a: Value, b: Value) -> Value:
        """The smaller of two values, as they are now."""
        if not isinstance(a, Expression) and not isinstance(b, Expression):
            return min(a, b)
        smallest = self.variable(a)
        with self.when(smallest > b):
            self.assign(smallest, b)
        return smallest

    @contextmanager
    def when(self, condition: Comparison | bool) -> Iterator[None]:
        """Runs the block only if ``condition`` holds."""
        skip = next(self._labels)
        if isinstance(condition, Comparison):
            self._branch(condition.unless, condition.left, condition.right, skip)
        elif not condition:
            self._emit(f"j {skip}")
        with self._scope():
            yield
        self._emit(f"{skip}:")

    @contextmanager
    def loop(self, start: Value, stop: Value, step: Value = 1) -> Iterator[Value]:
        """Runs the block for each value of ``range(start, stop, step)``; ``step`` is positive.

        If that is known to be one value, there is no loop, and the block gets a plain integer.
        """
        if not isinstance(step, Expression) and step <= 0:
            raise InputError(f"a loop's step must be positive, not {step}")
        fixed = [x for x in (start, stop, step) if not isinstance(x, Expression)]
        passes = len(range(*fixed)) if len(fixed) == 3 else None
        with self._scope(), ExitStack() as guard:
            if passes == 1:
                yield start
                return
            index, top = self.variable(start), next(self._labels)
            if not passes:
                guard.enter_context(self.when(index < stop))
            self._emit(f"{top}:")
            with self._scope():
                yield index
            self.assign(index, index + step)
            self._branch("blt", index, stop, top)

    def issue(
        self, command: str, *dtypes: str, ticket: Variable | None = None, **operands: Value
    ) -> None:
        """Queues ``command`` with the named operands, and puts its ticket in ``ticket``.

        An address of 4 GiB or more may be given as a plain integer; its high word is set too.
        """
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        if COMMANDS[command].queue not in self.chip.queues:
            lack = _LACKS[COMMANDS[command].queue]
            raise InputError(f"chip {self.chip.name} has {lack}, so it cannot {command}")
        known = {o.name.lower(): o for o in (*COMMANDS[command].operands, Operand.TAG)}
        for name, value in operands.items():
            if name not in known:
                raise unknown(f"operand of {command}", name, known)
            if not isinstance(value, Expression):
                value = operator.index(value)
                if f"{name}_hi" in known and value >> 32 > 0:
                    self._emit_with_value(f"set {name}_hi", value >> 32)
                    value %= 1 << 32
                if value == known[name].default and name != "tag":
                    continue
            self._emit_with_value(f"set {name}", value)
        rd = "zero" if ticket is None else self._register(ticket)
        self._emit(", ".join([f"{command} {rd}", *(self.chip.dtype(t).name for t in dtypes)]))

    def send(
        self,
        chip: Value,
        inbox: int,
        *,
        core: int = 0,
        ticket: Variable | None = None,
        **operands: Value,
    ) -> None:
        """Issues a ``send`` to a ``core`` of ``chip``, or a ``notify`` if there are no operands.

        ``chip`` is a number in the pod, or what :meth:`neighbour` gives.
        """
        if "dst_hi" in operands:
            raise InputError("send sets dst_hi itself, from chip, core, inbox and dst")
        chip = chip if isinstance(chip, Expression) else _whole("chip", chip)
        core, inbox = _whole("core", core), _whole("inbox", inbox)
        self._check_inbox(inbox)
        if core not in range(self.chip.cores):
            raise InputError(f"chip {self.chip.name} has no core {core}")
        if not isinstance(chip, Expression) and chip not in range(NEIGHBOUR + self.chip.links):
            raise InputError(f"no pod has a chip {chip}")
        fields = {"core": core, "inbox": inbox, "chip": chip}
        high = sum(fields[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        address = operands.get("dst", 0)
        if not isinstance(address, Expression) and (address := _whole("dst", address)) >> 32 > 0:
            if address >> ADDRESS_BITS:
                raise InputError(f"the address {address:#x} is outside the address map")
            high, operands["dst"] = high + (address >> 32), address % (1 << 32)
        command = "send" if operands.keys() - {"tag"} else "notify"
        self.issue(command, ticket=ticket, dst_hi=high, **operands)

    def neighbour(self, link: int) -> int:
        """Stands for the chip at the other end of ``link``. A send to it takes that very link."""
        if link not in range(self.chip.links):
            raise InputError(f"chip {self.chip.name} has no link {link}")
        return NEIGHBOUR + link

    def wait(self, queue: Queue, semaphore: Queue, ticket: Value) -> None:
        """Holds the later commands of ``queue`` until that ticket of ``semaphore`` has retired."""
        self._emit_with_value(f"{waiter(queue)} {semaphore.name}", ticket)

    def sync(self, semaphore: Queue, ticket: Value) -> None:
        """Holds the scalar unit until that ticket of ``semaphore`` has retired."""
        self._emit_with_value(f"sync {semaphore.name}", ticket)

    def wait_for_core(self, queue: Queue | None, core: int, signals: Value) -> None:
        """Holds ``queue``, or else the scalar unit, until ``core`` has given so many signals."""
        if self.chip.cores == 1 or core not in range(self.chip.cores):
            raise InputError(f"chip {self.chip.name} has no core {core} that can signal")
        self._emit_with_value(f"{waiter(queue)} core{core}", signals)

    def wait_for_inbox(self, queue: Queue | None, inbox: int, sends: Value) -> None:
        """Holds ``queue``, or else the scalar unit, until ``inbox`` has counted so many sends."""
        self._check_inbox(inbox)
        self._emit_with_value(f"{waiter(queue)} inbox{inbox}", sends)

    def _check_inbox(self, inbox: int) -> None:
        if inbox not in range(INBOXES * bool(self.chip.links)):
            raise InputError(f"chip {self.chip.name} has no inbox {inbox}")

    def build(self) -> Program:
        return self._link(self._lines)

    def _link(self, lines: Sequence[str]) -> Program:
        return self._with_buffers(assemble("\n".join([*lines, "ecall"]), name=_SOURCE))

    def _with_buffers(self, program: Program) -> Program:
        buffers, constants = dict(self._buffers), {n: x for x, n in self._constants.items()}
        return replace(
            program, buffers=buffers, constants=constants, target=self.chip.kernel_target
        )

    def buffer(self, name: str, dtype: str, shape: Sequence[int], role: Role) -> int:
        """The address of an array in HBM, in any role. A "state" is an input and an output."""
        if name in self._buffers:
            raise InputError(f"the kernel already has a buffer called {name}")
        address = next_address(self._buffers)
        self._buffers[name] = Buffer(address, dtype, tuple(map(operator.index, shape)), role)
        return address

    def _emit(self, line: str) -> None:
        self._lines.append(line)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append([])
        try:
            yield
        finally:
            for variable in reversed(self._scopes.pop()):
                variable.alive = False
                self._free.append(variable.register)

    def _register(self, value: Value) -> str:
        """A register that holds ``value``. A new one lasts until the current scope ends."""
        if isinstance(value, Variable):
            if not value.alive:
                raise InputError("a variable is used after the block that made it has ended")
            return value.register
        if not isinstance(value, Expression) and value == 0:
            return "zero"
        return self.variable(value).register

    def _compute(self, rd: str, value: Value) -> None:
        match value:
            case Variable():
                self._emit(f"mv {rd}, {self._register(value)}")
            # A chain builds up in `rd`, so that it takes no more registers however long it is.
            case Operation(name, Operation() as left, right) if not reads(right, rd):
                with self._scope():
                    self._compute(rd, left)
                self._compute(rd, Operation(name, Variable(rd), right))
            case Operation(name, left, int() as right) if (
                f"{name}i" in INSTRUCTIONS and right in _IMMEDIATE
            ):
                self._emit(f"{name}i {rd}, {self._register(left)}, {right}")
            case Operation(name, left, right):
                self._emit(f"{name} {rd}, {self._register(left)}, {self._register(right)}")
            case _:
                self._emit(f"li {rd}, {value}")

    def _emit_with_value(self, instruction: str, value: Value) -> None:
        """Adds the operand ``imm(rs1)``, whose immediate takes the low bits of any constant."""
        base, constant = split_offset(value) if isinstance(value, Expression) else (0, int(value))
        low = to_signed(constant, 12)
        rest = constant - low
        with self._scope():
            register = self._register(base + (to_signed(rest) if rest == 1 << 32 else rest))
            self._emit(f"{instruction}, {low}({register})")

    def _branch(self, name: str, left: Value, right: Value, target: str) -> None:
        with self._scope():
            self._emit(f"{name} {self._register(left)}, {self._register(right)}, {target}")
