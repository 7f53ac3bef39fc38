"""Views of nodes, and arithmetic on them. As nodes are made, constants fold and layouts are chosen.

A result lies in memory as its largest and newest operand does. So the transposes round a
convolution cancel, and element-wise operations keep the shape of the matmul that they will join.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tpugen.compiler.checker import broadcast_shape, infer
from tpugen.compiler.folding import fold
from tpugen.compiler.ir import STORED_AS, Node, Unsupported, numpy_type, type_name
from tpugen.compiler.limits import check_constant, check_size
from tpugen.compiler.strides import Strided, inverse, row_major

_IDENTITIES = {"add": 0, "sub": 0, "mul": 1}


@dataclass(frozen=True)
class Value(Strided):
    node: Node = field(kw_only=True)

    __array_ufunc__ = None  # so that NumPy's arrays defer to the operators here

    @classmethod
    def of(cls, node: Node) -> "Value":
        return cls(node.shape, row_major(node.shape), 0, node=node)

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def is_whole(self) -> bool:
        return self == Value.of(self.node)

    @property
    def covers_node(self) -> bool:
        """Whether it has all of its node's elements in order, if perhaps in another shape."""
        return self.is_dense and self.size == self.node.size

    @property
    def is_constant(self) -> bool:
        return self.node.op == "constant"

    @property
    def array(self) -> np.ndarray:
        """A constant's contents."""
        return self.of_array(self.node.detail)

    def of_array(self, whole: np.ndarray) -> np.ndarray:
        """This view of an array that has the node's shape."""
        if not self.size:
            return np.zeros(self.shape, whole.dtype)
        flat = np.ascontiguousarray(whole).reshape(-1)[self.offset :]
        strides = [stride * flat.itemsize for stride in self.strides]
        bits = as_strided(flat.view(f"u{flat.itemsize}"), self.shape, strides, writeable=False)
        return bits.view(whole.dtype)

    @property
    def number(self) -> Any:
        """The one number that a constant holds throughout, if that is plain to see, or None."""
        single = self.is_constant and self.size and not any(self.strides)
        return self.compact().array.item() if single else None

    def onto(self, other: "Value") -> "Value":
        """The same view of ``other``, which has the shape of this one's node."""
        other = other.dense()
        return Value(self.shape, self.strides, self.offset + other.offset, node=other.node)

    def dense(self) -> "Value":
        return self if self.is_dense else make("copy", [self])

    def reshape(self, *shape: int) -> "Value":
        return self.restride(shape) or self.dense().reshape(*shape)

    def astype(self, dtype: str) -> "Value":
        """Floats truncate to integers, integers wrap, and FP8 saturates."""
        return self if dtype == self.dtype else apply("cast", self, detail=dtype)

    def __add__(self, other: Any) -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return apply("sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return apply("mul", self, other)

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __and__(self, other: Any) -> "Value":
        return apply("and", self, other)

    def __or__(self, other: Any) -> "Value":
        return apply("or", self, other)

    def __xor__(self, other: Any) -> "Value":
        return apply("xor", self, other)

    def __invert__(self) -> "Value":
        return self ^ constant(~np.zeros((), numpy_type(self.dtype)))

    def __lt__(self, other: Any) -> "Value":
        return apply("lt", self, other)

    def __le__(self, other: Any) -> "Value":
        return apply("le", self, other)

    def __gt__(self, other: Any) -> "Value":
        return apply("lt", other, self)

    def __ge__(self, other: Any) -> "Value":
        return apply("le", other, self)

    def equals(self, other: Any) -> "Value":
        return apply("eq", self, other)

    __radd__, __rmul__ = __add__, __mul__


def constant(contents: Any, dtype: str | None = None) -> Value:
    with np.errstate(over="ignore"):
        array = np.asarray(contents, dtype and numpy_type(dtype), order="C")
    return Value.of(Node("constant", (), type_name(array.dtype), array.shape, array))


def positions(extent: int) -> np.ndarray:
    """0, 1, 2 and so on. The extent may be a model's, and so of any size."""
    check_constant([extent], "int32")
    return np.arange(extent, dtype=np.int32)


def filled(number: Any, dtype: str, shape: Sequence[int]) -> Value:
    return constant(number, dtype).broadcast(shape)


def make(op: str, operands: Sequence[Value], detail: Any = None) -> Value:
    """A node on exactly these operands, or the constant that it comes to."""
    dtype, shape = infer(op, operands, detail)
    if not prod(shape):
        return filled(0, dtype, shape)
    check_size(shape)
    if op != "attention" and all(x.is_constant for x in operands):
        for size in (shape, *(x.shape for x in operands)):
            check_constant(size, dtype)
        return constant(fold(op, [x.array for x in operands], detail, dtype, shape))
    for name in (dtype, *(x.dtype for x in operands)):
        if name not in STORED_AS:
            raise Unsupported(f"the chip has no {name}")
    return Value.of(Node(op, tuple(operands), dtype, shape, detail))


def apply(op: str, *operands: Any, detail: Any = None) -> Value:
    """An element-wise operation, which broadcasts. A number takes the other operands' type."""
    dtype = next((x.dtype for x in operands[op == "select" :] if isinstance(x, Value)), "float32")
    values = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    shape = broadcast_shape(*(x.shape for x in values))
    values = [x.broadcast(shape) for x in values]
    if op in _IDENTITIES and values[1].number == _IDENTITIES[op] and values[1].dtype == dtype:
        return values[0]

    lead = max(values, key=lambda x: (not x.is_constant, x.compact().size, x.node.serial))
    order = tuple(range(len(shape))) if lead.is_constant else lead.order
    values = [x.transpose(*order) for x in values]
    ordered = values[0].shape
    if lead.node.operands and lead.transpose(*order).covers_node:
        reshaped = [view for x in values if (view := x.restride(lead.node.shape))]
        values = reshaped if len(reshaped) == len(values) else values
    result = make(op, [x.compact() for x in values], detail).broadcast(values[0].shape)
    return result.reshape(*ordered).transpose(*inverse(order))
