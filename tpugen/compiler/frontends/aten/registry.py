"""The ATen operators that are imported directly, and what each one's function is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.types import Unsupported, is_tensor_type, widened
from tpugen.compiler.ir.value import Value, constant, make

SEEDS = "seeds"  # the input from which the chip makes all random numbers
_RENAMED = {"bfloat16": "bf16", "float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2"}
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
        raise Unsupported(f"the type {name}")
    return name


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
        return x.astype(self.dtype) if isinstance(x, Value) else constant(x, self.dtype)

    def in_one_precision(self, *operands: Value) -> list[Value]:
        """PyTorch rounds a number, or an integer, to the narrow float that it meets."""
        tensors = [x for x in self.arguments if isinstance(x, torch.Tensor)]
        floats = [x for x in tensors if x.is_floating_point()]
        types = {x.dtype for x in [y for y in floats if y.dim()] or floats}
        if len(types) != 1 or (narrow := types.pop()).itemsize > 2:
            return list(operands)
        return [
            x if getattr(like, "dtype", None) == narrow else x.astype(dtype_of(narrow))
            for x, like in zip(operands, self.arguments, strict=True)
        ]

    def seed(self) -> Value:
        """Another for each operator that draws."""
        self.draws += 1
        return self._seed + self.draws


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    """None and no axes both mean all."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % x.rank for dim in dims] if dims and x.rank else list(range(x.rank))
