"""The statements of the kernel IR.

A variable lasts from its :class:`Declare` to the end of the block that has it. Tracing builds
statements, the passes rewrite them, and the code generator gives each variable a register.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from tpugen.arch.commands import Command, Operand, Queue
from tpugen.arch.formats import Dtype
from tpugen.arch.packed import PackedType
from tpugen.kernels.ir.expressions import Comparison, Expression, Value, Variable


@dataclass(frozen=True, eq=False)
class Declare:
    variable: Variable


@dataclass(frozen=True, eq=False)
class Assign:
    variable: Variable
    value: Value


@dataclass(frozen=True, eq=False)
class Remember:
    """Writes a word of SMEM."""

    address: Value
    value: Value


@dataclass(frozen=True, eq=False)
class Require:
    """Stops the chip at a breakpoint unless ``condition`` holds."""

    condition: Comparison | bool


@dataclass(frozen=True, eq=False)
class Tag:
    """Labels the commands from here on, for the event port."""

    number: int


@dataclass(frozen=True, eq=False)
class Site:
    """Names the code from here on, so that a fault's address can be explained. It takes none."""

    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Switch:
    """Hands the scalar unit to another coroutine, and goes on from here when that hands it back.

    Each keeps its place and its registers on a shelf in SMEM meanwhile. These are their addresses.
    """

    own: int
    other: int


@dataclass(eq=False)
class Region:
    """Bytes that commands use, all within the addresses of ``span``.

    Within a kernel, only uses of the very same region are ordered. Between kernels, those of any
    two that overlap are.
    """

    span: range


class Use(NamedTuple):
    """The command in ``queue`` reads or writes a buffer."""

    queue: Queue
    buffer: Region
    writes: bool


@dataclass(frozen=True, eq=False)
class Issue:
    """Queues a command. One whose ``uses`` are None is ordered by waits placed by hand."""

    command: Command
    operands: Mapping[Operand, Value]
    dtypes: Sequence[Dtype | PackedType] = ()
    ticket: Variable | None = None
    uses: Sequence[Use] | None = None


@dataclass(frozen=True, eq=False)
class Wait:
    """Holds ``queue``, or else the scalar unit, until ``semaphore`` has reached ``value``."""

    queue: Queue | None
    semaphore: int
    value: Value


@dataclass(frozen=True, eq=False)
class Order:
    """Stands for the waits that make ``uses`` safe, until a pass has found them."""

    uses: Sequence[Use]


@dataclass(frozen=True, eq=False)
class Advance:
    """Tells that pass that a buffer has moved on to the next of its ``slots``.

    With None for those, it has moved on to bytes that the kernel has not used.
    """

    buffer: Region
    slots: int | None


@dataclass(eq=False)
class Scope:
    """A block of statements. This kind runs once, and only bounds its variables."""

    body: list["Statement"] = field(default_factory=list["Statement"], kw_only=True)

    def with_body(self, body: list["Statement"]) -> Self:
        return replace(self, body=body)


@dataclass(eq=False)
class Kernel(Scope):
    """One kernel. Code that is too long for IMEM is best cut after it."""

    name: str


@dataclass(eq=False)
class When(Scope):
    condition: Comparison | bool


@dataclass(eq=False)
class Loop(Scope):
    """Declares ``index``, and runs for each value of ``range(start, stop, step)``.

    Where the bounds are computed, it is still known to make ``least`` passes.
    """

    index: Variable
    start: Value
    stop: Value
    step: Value
    least: int = 0

    @property
    def passes(self) -> int | None:
        return passes_of(self.start, self.stop, self.step)


@dataclass(eq=False)
class While(Scope):
    """Only whole kernels lie in it, so no pass has to follow it."""

    condition: Comparison


@dataclass(eq=False)
class Borrow(Scope):
    """Its own variables may take the registers of ``lent``, which are zero afterwards.

    Its code is never cut into overlays: its loads may wait for other chips, and those for it.
    """

    lent: Sequence[Variable]


Statement = (
    Declare
    | Assign
    | Remember
    | Require
    | Tag
    | Site
    | Switch
    | Issue
    | Wait
    | Order
    | Advance
    | Scope
)


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, however deep it lies, in order."""
    for statement in body:
        yield statement
        if isinstance(statement, Scope):
            yield from walk(statement.body)


def expanded(
    body: Sequence[Statement], expand: Callable[[Statement], Iterable[Statement]]
) -> list[Statement]:
    """With what ``expand`` gives in place of each statement that is not a block."""
    return [
        new
        for x in body
        for new in ([x.with_body(expanded(x.body, expand))] if isinstance(x, Scope) else expand(x))
    ]


def passes_of(start: Value, stop: Value, step: Value) -> int | None:
    """Those of a loop, unless its bounds are computed."""
    fixed = [x for x in (start, stop, step) if not isinstance(x, Expression)]
    return len(range(*fixed)) if len(fixed) == 3 else None


def values_of(statement: Statement) -> Iterator[Value]:
    """What a statement itself reads or writes, apart from its body and what it declares."""
    match statement:
        case Assign(first, second) | Remember(first, second):
            yield from (first, second)
        case Require(Comparison() as test) | When(Comparison() as test) | While(test):
            yield from (test.left, test.right)
        case Issue(_, operands, _, ticket):
            yield from (*operands.values(), 0 if ticket is None else ticket)
        case Wait(_, _, value):
            yield value
        case Loop(_, start, stop, step):
            yield from (start, stop, step)
        case Borrow(lent):
            yield from lent
