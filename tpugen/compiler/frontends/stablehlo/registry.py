"""The operations that are imported, and what each one's function is given."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tpugen.arch.chip import Chip
from tpugen.compiler.frontends.pallas.syntax import Kernel
from tpugen.compiler.frontends.stablehlo.syntax import Instruction, Variable
from tpugen.compiler.ir.control import Pass
from tpugen.compiler.ir.types import widened
from tpugen.compiler.ir.value import Value

PARTITION = ".partition"  # the input that tells each chip its number in the module
KERNEL = "tpugen.kernel"  # the call that stands for one of Pallas's
STOP = "tpugen.stop"  # a call that no client has, so XLA gives up before it generates code
_Function = TypeVar("_Function", bound=Callable[..., Any])
Body = Callable[..., list[Value]]


class Lowering(NamedTuple):
    """It takes a Context, the operands, and the ``attributes`` that it has keywords for.

    Unless it only ``moves`` elements, it gets all floats as float32.
    """

    function: Callable[..., Any]
    attributes: frozenset[str]
    moves: bool


OPERATIONS: dict[str, Lowering] = {}


def operation(names: str, *, moves: bool = False) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(x.name for x in parameters if x.kind is x.KEYWORD_ONLY)
        OPERATIONS.update(dict.fromkeys(names.split(), Lowering(function, keywords, moves)))
        return function

    return register


@dataclass(frozen=True)
class Job:
    """One import. ``chips`` has the pod's number for each of the module's partitions.

    ``passes`` has the counters of loops that start at zero, with each loop's pass and its length.
    """

    chip: Chip
    exact: bool
    chips: Sequence[int]
    partition: Value
    kernels: Sequence[Kernel] = ()
    passes: dict[Value, tuple[Pass, int]] = field(default_factory=dict[Value, tuple[Pass, int]])


class Context(NamedTuple):
    """``bodies`` run the instruction's regions. One of scalars may be given whole arrays."""

    job: Job
    instruction: Instruction
    bodies: Sequence[Body]

    @property
    def result(self) -> Variable:
        return self.instruction.results[0]

    @property
    def dtype(self) -> str:
        """The type in which the first result is computed."""
        return widened(self.result.dtype)

    def declared(self, values: Sequence[Any]) -> list[Any]:
        """The first operands in their own types, for floats may have been left wider."""
        pairs = zip(values, self.instruction.operands, strict=False)
        return [x.astype(like.dtype) if isinstance(x, Value) else x for x, like in pairs]
