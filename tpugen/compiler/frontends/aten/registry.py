"""The ATen operators that are imported directly, and what each one's function is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.types import Unsupported, is_tensor_type, kind_of, widened
from tpugen.compiler.ir.value import Value, constant, make

SEEDS = "seeds"  # the input from which the chip makes all random numbers
_RENAMED = {"bfloat16": "bf16", "float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2"}
_NUMBERS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
# These take a number that does not fit the tensor's integers, and wrap it.
_WRAPPING = ("add", "sub", "mul", "bitwise_and", "bitwise_or", "bitwise_xor")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Lowering(NamedTuple):
    """It takes a Context, and then the operator's arguments. Unless it only ``moves`` elements, it
    gets all floats as float32."""

    function: Callable[..., Any]
    moves: bool


OPERATORS: dict[str, Lowering] = {}


def operator(names: str, *, moves: bool = False) -> Callable[[_Function], _Function]:
    """Each of the ``names`` stands for all of an operator's overloads."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names.split(), Lowering(function, moves)))
        return function

    return register


def dtype_of(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if not is_tensor_type(name := _RENAMED.get(name, name)):
        raise Unsupported(f"for the type {name}")
    return name


def _stand_in(traced: Any) -> Any:
    """A real tensor or number, which promotes as the traced one does."""
    if isinstance(traced, torch.Tensor):
        return torch.empty([0] * traced.dim(), dtype=traced.dtype)
    return _NUMBERS[type(traced)] if type(traced) in _NUMBERS else type(traced)()


def as_tensor(traced: Any) -> Any:
    """A symbolic number as a tensor of its type."""
    return torch.tensor(_NUMBERS[type(traced)]) if type(traced) in _NUMBERS else traced


@dataclass
class Context:
    """``op`` is the current operator, with its ``arguments`` and ``result`` as tracing has them.

    ``checks`` has what the model asserts, each with its message.
    """

    op: str = ""
    arguments: Sequence[Any] = ()
    result: Any = None
    draws: int = 0
    checks: list[tuple[Value, str]] = field(default_factory=list[tuple[Value, str]])
    _seed: Value = field(default_factory=lambda: make(Input(SEEDS, "int32", ()), []))

    @property
    def declared(self) -> str:
        """The type of the first result."""
        first = self.result[0] if isinstance(self.result, Sequence) else self.result
        return dtype_of(first.dtype)

    @property
    def dtype(self) -> str:
        """The type that it is computed in."""
        return widened(self.declared)

    def promoted(self, x: Any) -> Value:
        if isinstance(x, int) and self.op in _WRAPPING and kind_of(self.dtype) == "i":
            x = constant(x, "int64")
        return x.astype(self.dtype) if isinstance(x, Value) else constant(x, self.dtype)

    def in_one_type(self, *operands: Value) -> list[Value]:
        """PyTorch rounds or wraps both operands to their common type, which may be a narrow one."""
        given = [_stand_in(x) for x in self.arguments[:2]]
        common = torch.result_type(*given)
        name = dtype_of(common)

        def fitted(x: Value, like: Any) -> Value:
            own = torch.as_tensor(like).dtype
            fits = own in (common, torch.bool) or (common.itemsize > 2 and not x.is_constant)
            fits |= not common.is_floating_point and own.itemsize < common.itemsize
            return x if fits else x.astype(name).astype(widened(name))

        return list(map(fitted, operands, given))

    def seed(self) -> Value:
        """Another for each operator that draws."""
        self.draws += 1
        return self._seed + self.draws


def with_an_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that works along an axis takes a tensor with none as one of a single element."""

    def lowered(c: Context, x: Value, *others: Any, **options: Any) -> Any:
        results = function(c, x if x.rank else x[None], *others, **options)
        if isinstance(results, Value):
            return results if c.result.dim() else results.reshape()
        return [y if x.rank else y.reshape() for y in results]

    return lowered


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    """None and no axes both mean all."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % x.rank for dim in dims] if dims and x.rank else list(range(x.rank))
