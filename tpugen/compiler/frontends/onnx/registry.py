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
from tpugen.compiler.ir.operations import Captured, Input, Loop
from tpugen.compiler.ir.types import Unsupported, is_tensor_type, kind_of, type_name
from tpugen.compiler.ir.value import Node, Value

# An input may decide a shape only if it is this short, so that the host never computes on data.
MOST_DECIDING = 16
_LONGEST_LIST = 1 << 20

# Takes a Context, then a node's inputs, then its attributes by name. Gives a value for each output.
Lowering = Callable[..., Value | Sequence[Value]]
OPERATORS: dict[str, Lowering] = {}
# An attribute that is a graph. It takes the graph's inputs, and gives its outputs.
Subgraph = Callable[..., list[Value]]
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

    def floats(self) -> Value:
        return (self.integers.astype("float32") - self.zero.astype("float32")) * self.scale


@dataclass
class Context:
    """``op``, ``opset`` and the count of ``outputs`` describe the current node.

    If it ``unrolls``, conditions and short loops are settled now, by the inputs that decide them.
    """

    options: Options
    unrolls: bool = False
    has_control: bool = False  # whether one has been left to the chip
    arrays: dict[Node, np.ndarray] = field(default_factory=dict[Node, np.ndarray])
    deciding: set[Node] = field(default_factory=set[Node])
    quantised: dict[Value, Quantised] = field(default_factory=dict[Value, Quantised])
    op: str = ""
    opset: int = 0
    outputs: int = 1

    def knows(self, *values: Value) -> bool:
        """Whether :meth:`static` could give them."""
        return not any(map(_obstacle, _sources(values)))

    def static(self, x: Value) -> np.ndarray:
        """What ``x`` holds. The inputs that it comes from become constants of the program."""
        known: dict[Node, np.ndarray] = {}
        check_constant(x.shape, "int64")
        if obstacle := next(filter(None, map(_obstacle, nodes := _sources([x]))), None):
            raise Unsupported(f"a shape or a setting depends on {obstacle}")
        for node in nodes:
            if isinstance(node.op, Input):
                self.deciding.add(node)
            if isinstance(node.op, Captured):
                known[node] = (y := node.operands[1]).of_array(known[y.node])
            elif arrays := [y.of_array(known[y.node]) for y in node.operands]:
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


def _sources(values: Sequence[Value]) -> list[Node]:
    """What is captured does not depend on whether its branch is taken."""
    return needed_by([x.node for x in values], lambda x: x.operands[isinstance(x.op, Captured) :])


def _obstacle(node: Node) -> str | None:
    if isinstance(node.op, Input) and node.size > MOST_DECIDING:
        return f"the data in {node.op.name}"
    return f"the passes of {node.layer}" if isinstance(node.op, Loop) else None


def dtype_of(code: int) -> str:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InputError(f"there is no tensor type {code}") from None
    return numpy_name(dtype)


def numpy_name(dtype: np.dtype) -> str:
    name = type_name(dtype)
    if not is_tensor_type(name):
        raise Unsupported(f"the type {'string' if dtype.kind == 'O' else dtype.name}")
    return name


def axis_of(x: Value, axis: int, extra: int = 0) -> int:
    rank = x.rank + extra
    if not -rank <= axis < rank:
        raise InputError(f"the shape {list(x.shape)} has no axis {axis}")
    return axis % rank


def only_floats(x: Value) -> Value:
    if kind_of(x.dtype) != "f":
        raise Unsupported(f"operands of {x.dtype}")
    return x
