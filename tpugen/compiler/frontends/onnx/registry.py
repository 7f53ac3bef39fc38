"""The operators that are imported directly, and what each one's function is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from onnx import helper

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.compiler.ir.folding import fold
from tpugen.compiler.ir.graph import needed_by
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.types import Unsupported, kind_of, type_name
from tpugen.compiler.ir.value import Node, Value

# An input may decide a shape only if it is this short, so that the host never computes on data.
MOST_DECIDING = 16
_LONGEST_LIST = 1 << 20

# Takes a Context, then a node's inputs, then its attributes by name. Gives a value for each output.
Lowering = Callable[..., Value | Sequence[Value]]
OPERATORS: dict[str, Lowering] = {}
_Function = TypeVar("_Function", bound=Lowering)


def operator(*names: str) -> Callable[[_Function], _Function]:
    """An operator outside ONNX's own domain is called ``domain.Name``."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


class Options(NamedTuple):
    chip: Chip
    exact: bool  # whether every quotient and root is rounded as IEEE 754 would


class Quantised(NamedTuple):
    """``(integers - zero) * scale``. All three have one shape."""

    integers: Value
    scale: Value
    zero: Value


@dataclass
class Context:
    """``op``, ``opset`` and the count of ``outputs`` describe the current node."""

    options: Options
    arrays: dict[Node, np.ndarray] = field(default_factory=dict[Node, np.ndarray])
    deciding: set[Node] = field(default_factory=set[Node])
    quantised: dict[Value, Quantised] = field(default_factory=dict[Value, Quantised])
    op: str = ""
    opset: int = 0
    outputs: int = 1

    def static(self, x: Value) -> np.ndarray:
        """What ``x`` holds. The inputs that it comes from become constants of the program."""
        known: dict[Node, np.ndarray] = {}
        check_constant(x.shape, "int64")
        for node in needed_by([x.node]):
            if isinstance(node.op, Input) and node.size > MOST_DECIDING:
                raise Unsupported(f"a shape or a setting depends on the data in {node.op.name}")
            if isinstance(node.op, Input):
                self.deciding.add(node)
            arrays = [y.of_array(known[y.node]) for y in node.operands]
            if arrays:
                check_constant(node.shape, node.dtype)
                known[node] = fold(node.op, arrays, node.dtype, node.shape)
            else:
                known[node] = self.arrays[node] if isinstance(node.op, Input) else node.array
        return x.of_array(known[x.node])

    def integers(self, x: Value | Sequence[int] | None) -> list[int]:
        """A list that newer opsets give as an input, and older ones as an attribute."""
        if isinstance(x, Value) and x.size > _LONGEST_LIST:
            raise InputError(f"a list of {x.size:,} settings is too long")
        return self.static(x).ravel().tolist() if isinstance(x, Value) else list(x or ())


def dtype_of(code: int) -> str:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InputError(f"there is no tensor type {code}") from None
    return numpy_name(dtype)


def numpy_name(dtype: np.dtype) -> str:
    """Any of NumPy's own numbers, which constants may have."""
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        raise Unsupported(f"the type {'string' if dtype.kind == 'O' else dtype.name}")
    return type_name(dtype)


def axis_of(x: Value, axis: int, extra: int = 0) -> int:
    rank = x.rank + extra
    if not -rank <= axis < rank:
        raise InputError(f"the shape {list(x.shape)} has no axis {axis}")
    return axis % rank


def only_floats(x: Value) -> Value:
    if kind_of(x.dtype) != "f":
        raise Unsupported(f"operands of {x.dtype}")
    return x
