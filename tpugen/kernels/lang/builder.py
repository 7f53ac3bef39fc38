"""Traces Python into the kernel IR: variables, loops, conditions and commands."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    COMMANDS,
    CORE_SEMAPHORES,
    INBOX_SEMAPHORES,
    Operand,
    Queue,
)
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.options import Option, lack_of, team_options
from tpugen.arch.packed import PACKED_TYPES, PackedType
from tpugen.arch.units import format_bytes, round_up
from tpugen.arch.widths import unpacks
from tpugen.kernels.codegen.linker import Text, link
from tpugen.kernels.codegen.scalar import REGISTERS, out_of_registers
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.checker import check
from tpugen.kernels.ir.expressions import (
    Comparison,
    Expression,
    Identity,
    Value,
    Variable,
    address_words,
    variables_of,
)
from tpugen.kernels.program import Buffer, Program, Role, next_address

_Block = TypeVar("_Block", bound=ir.Scope)
_SCRATCH = ".records"
_LACKS = {Queue.SIGNAL: "one core", Queue.SPARSE: "no SparseCores", Queue.SEND: "no ICI links"}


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
        self._blocks = [ir.Scope()]  # those that are open, outermost first
        self._declared: list[list[Variable]] = [[]]  # in each of them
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
        if len(self._variables()) == REGISTERS:
            raise out_of_registers()
        self._add(ir.Declare(variable := Variable()))
        self._declared[-1].append(variable)
        if value is not None:
            self.assign(variable, value)
        return variable

    def assign(self, variable: Variable, value: Value) -> None:
        self._add(ir.Assign(variable, value))

    def core_id(self) -> Variable:
        return self.variable(Identity("core"))

    def chip_id(self) -> Variable:
        """This chip's number in its pod."""
        return self.variable(Identity("chip"))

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
        with self._block(
            ir.When(condition if isinstance(condition, Comparison) else bool(condition))
        ):
            yield

    @contextmanager
    def loop(self, start: Value, stop: Value, step: Value = 1) -> Iterator[Value]:
        """Runs the block for each value of ``range(start, stop, step)``; ``step`` is positive.

        If that is known to be one value, there is no loop, and the block gets a plain integer.
        """
        with self._loop(start, stop, step) as index:
            yield index

    def issue(
        self, command: str, *dtypes: str, ticket: Variable | None = None, **operands: Value
    ) -> None:
        """Queues ``command`` with the named operands, and puts its ticket in ``ticket``.

        An address of 4 GiB or more sets its high word too, from its constant part alone.
        """
        self._add(self._issue(command, dtypes, ticket, operands))

    def send(
        self,
        chip: Value,
        inbox: int,
        *,
        core: Value = 0,
        ticket: Variable | None = None,
        **operands: Value,
    ) -> None:
        """Issues a ``send`` to a ``core`` of ``chip``, or a ``notify`` if there are no operands.

        ``chip`` is a number in the pod, or what :meth:`neighbour` gives.
        """
        if "dst_hi" in operands:
            raise InputError("send sets dst_hi itself, from chip, core, inbox and dst")
        chip = chip if isinstance(chip, Expression) else _whole("chip", chip)
        core = core if isinstance(core, Expression) else _whole("core", core)
        self._check_inbox(inbox := _whole("inbox", inbox))
        if not isinstance(core, Expression) and core not in range(self.chip.cores):
            raise InputError(f"chip {self.chip.name} has no core {core}")
        if not isinstance(chip, Expression) and chip not in range(NEIGHBOUR + self.chip.links):
            raise InputError(f"no pod has a chip {chip}")
        fields = {"core": core, "inbox": inbox, "chip": chip}
        high = sum(fields[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        address = operands.get("dst", 0)
        low, far = address_words(
            address if isinstance(address, Expression) else _whole("dst", address)
        )
        if far >> ADDRESS_BITS - 32:
            raise InputError(f"dst is outside the address map, which has {ADDRESS_BITS} bits")
        if far:
            high, operands["dst"] = high + far, low
        command = "send" if operands.keys() - {"tag"} else "notify"
        self.issue(command, ticket=ticket, dst_hi=high, **operands)

    def neighbour(self, link: int) -> int:
        """Stands for the chip at the other end of ``link``. A send to it takes that very link."""
        if link not in range(self.chip.links):
            raise InputError(f"chip {self.chip.name} has no link {link}")
        return NEIGHBOUR + link

    def wait(self, queue: Queue, semaphore: Queue, ticket: Value) -> None:
        """Holds the later commands of ``queue`` until that ticket of ``semaphore`` has retired."""
        self._add(ir.Wait(Queue(queue), Queue(semaphore), ticket))

    def sync(self, semaphore: Queue, ticket: Value) -> None:
        """Holds the scalar unit until that ticket of ``semaphore`` has retired."""
        self._add(ir.Wait(None, Queue(semaphore), ticket))

    def wait_for_core(self, queue: Queue | None, core: int, signals: Value) -> None:
        """Holds ``queue``, or else the scalar unit, until ``core`` has given so many signals."""
        if self.chip.cores == 1 or core not in range(self.chip.cores):
            raise InputError(f"chip {self.chip.name} has no core {core} that can signal")
        self._add(ir.Wait(queue, CORE_SEMAPHORES + core, signals))

    def wait_for_inbox(self, queue: Queue | None, inbox: int, sends: Value) -> None:
        """Holds ``queue``, or else the scalar unit, until ``inbox`` has counted so many sends."""
        self._check_inbox(inbox)
        self._add(ir.Wait(queue, INBOX_SEMAPHORES + inbox, sends))

    def _check_inbox(self, inbox: int) -> None:
        if inbox not in range(INBOXES * bool(self.chip.links)):
            raise InputError(f"chip {self.chip.name} has no inbox {inbox}")

    def build(self) -> Program:
        check(self.chip, body := self._blocks[0].body)
        return self._program(link(body))

    def _program(self, text: Text) -> Program:
        buffers, constants = dict(self._buffers), {n: x for x, n in self._constants.items()}
        issues = [x for x in ir.walk(self._blocks[0].body) if isinstance(x, ir.Issue)]
        options = team_options(max((self._teams(x.operands) for x in issues), default=1))
        if any(name.startswith(_SCRATCH) for name in buffers):
            options |= {Option.PARTITIONS}
        if any(x.command.packed for x in issues):
            options |= {Option.PACKED_WEIGHTS}
        target = self.chip.kernel_target
        return Program(text.code, b"", text.entry, buffers, target, constants, options=options)

    def _teams(self, operands: Mapping[Operand, Value]) -> int:
        """The fewest teams that the MXUs must be able to form, for a command with those."""
        least, batch = 1 + any(x.is_extended for x in operands), operands.get(Operand.BATCH, 1)
        return max(self.chip.mxu_ports if isinstance(batch, Expression) else batch, least)

    def buffer(self, name: str, dtype: str, shape: Sequence[int], role: Role) -> int:
        """The address of an array in HBM, in any role. A "state" is an input and an output."""
        if name in self._buffers:
            raise InputError(f"the kernel already has a buffer called {name}")
        buffer = Buffer(next_address(self._buffers), dtype, tuple(map(operator.index, shape)), role)
        self._buffers[name] = self._placed(buffer)
        return self._buffers[name].address

    def _sparse_scratch(self, size: int) -> int | None:
        """The offset of room in HBM for an update's records, if that leaves as much again."""
        if 2 * size > Space.HBM.base + self.chip.hbm - next_address(self._buffers):
            return None
        name = f"{_SCRATCH}{len(self._buffers)}"
        return self.buffer(name, "uint8", [size], "internal") - Space.HBM.base

    def _placed(self, buffer: Buffer) -> Buffer:
        return buffer

    def _issue(
        self,
        name: str,
        dtypes: Sequence[str],
        ticket: Variable | None,
        operands: Mapping[str, Value],
    ) -> ir.Issue:
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS)
        if (command := COMMANDS[name]).queue not in self.chip.queues:
            raise InputError(
                f"chip {self.chip.name} has {_LACKS[command.queue]}, so it cannot {name}"
            )
        known, given = {o.name.lower(): o for o in (*command.operands, Operand.TAG)}, {}
        for key, value in operands.items():
            if key not in known:
                raise unknown(f"operand of {name}", key, known)
            value = value if isinstance(value, Expression) else operator.index(value)
            if f"{key}_hi" in known:
                value, high = address_words(value)
                given |= {known[f"{key}_hi"]: high} if high else {}
            if isinstance(value, int) and value == known[key].default and key != "tag":
                continue
            given[known[key]] = value
        if (teams := self._teams(given)) > self.chip.mxu_ports:
            raise InputError(
                f"that {name} needs mxu_ports of {teams} or more, and chip {self.chip.name} has "
                f"{self.chip.mxu_ports}"
            )
        types = [(self._packed_type if command.packed else self.chip.dtype)(x) for x in dtypes]
        if len(types) != (count := len(command.type_fields)):
            raise InputError(f"{name} takes {count} types, not {len(types)}")
        return ir.Issue(command, given, types, ticket)

    def _packed_type(self, name: str) -> PackedType:
        if not unpacks(self.chip):
            raise InputError(f"that matmul {lack_of(Option.PACKED_WEIGHTS)}")
        if name not in PACKED_TYPES:
            raise unknown("packed type", name, PACKED_TYPES)
        return PACKED_TYPES[name]

    @contextmanager
    def _loop(self, start: Value, stop: Value, step: Value, least: int = 0) -> Iterator[Value]:
        if not isinstance(step, Expression) and step <= 0:
            raise InputError(f"a loop's step must be positive, not {step}")
        once = ir.passes_of(start, stop, step) == 1
        with self._block(
            ir.Scope() if once else ir.Loop(Variable(), start, stop, step, least)
        ) as block:
            yield block.index if isinstance(block, ir.Loop) else start

    def _add(self, statement: ir.Statement) -> None:
        try:
            used = [x for value in ir.values_of(statement) for x in variables_of(value)]
        except RecursionError:
            raise InputError(
                "an expression is nested too deeply; keep a part in a variable"
            ) from None
        if not all(variable.alive for variable in used):
            raise InputError("a variable is used after the block that made it has ended")
        self._blocks[-1].body.append(statement)

    @contextmanager
    def _block(self, block: _Block) -> Iterator[_Block]:
        """Statements go into ``block`` meanwhile."""
        self._add(block)
        self._blocks.append(block)
        self._declared.append([block.index] if isinstance(block, ir.Loop) else [])
        try:
            yield block
        finally:
            self._blocks.pop()
            for variable in self._declared.pop():
                variable.alive = False

    def _variables(self) -> list[Variable]:
        """Those that hold registers here."""
        lent = {x for block in self._blocks if isinstance(block, ir.Borrow) for x in block.lent}
        return [x for own in self._declared for x in own if x not in lent]
