"""Nodes, views of them, and arithmetic on those. A node computes a row-major array.

As nodes are made, their types are checked, constants fold and layouts are chosen. A result lies in
memory as its largest and newest operand does. So the transposes round a convolution cancel, and
element-wise operations keep the shape of the matmul that they will join.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tpugen.compiler.ir.folding import fold
from tpugen.compiler.ir.limits import check_constant, check_size
from tpugen.compiler.ir.operations import (
    Attention,
    Bags,
    Bitcast,
    Captured,
    Cast,
    Collective,
    Constant,
    Control,
    Custom,
    Elementwise,
    Gather,
    Indexing,
    Input,
    Loop,
    Op,
    Operation,
    Repeat,
    Spread,
    View,
    infer,
)
from tpugen.compiler.ir.strides import Shape, Strided, inverse, row_major
from tpugen.compiler.ir.types import (
    Unsupported,
    broadcast_shape,
    is_tensor_type,
    numpy_type,
    require,
    type_name,
)

_IDENTITIES: dict[Operation, int] = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1}
_LAYER = ContextVar("the layer that new nodes belong to", default="")
_HEADS = ContextVar[tuple["Value", ...]]("the loops that are being built", default=())
_SERIALS = count()
# A cast from each of these to float32 loses nothing.
_SHORT_FLOATS = ("float16", "bf16", "fp8_e4m3", "fp8_e5m2", "float64")


@contextmanager
def in_layer(name: str) -> Iterator[None]:
    token = _LAYER.set(name)
    try:
        yield
    finally:
        _LAYER.reset(token)


@contextmanager
def in_loop(most: int | None, first: "Value") -> Iterator["Value"]:
    """Gives the head of a new loop, within those that are being built."""
    heads = _HEADS.get()
    head = make(Loop(most, heads[-1].node.loops if heads else ()), [first])
    token = _HEADS.set((*heads, head))
    try:
        yield head
    finally:
        _HEADS.reset(token)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """``loops`` has those round it, outermost first. ``layer`` is the model's name for it."""

    op: Operation
    operands: tuple["Value", ...]
    dtype: str
    shape: Shape
    loops: tuple[Loop, ...] = ()
    layer: str = field(default_factory=_LAYER.get)
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def array(self) -> np.ndarray:
        """A constant's contents."""
        assert isinstance(self.op, Constant)
        return self.op.array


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
        return isinstance(self.node.op, Constant)

    @property
    def array(self) -> np.ndarray:
        """A constant's contents."""
        return self.of_array(self.node.array)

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
        return self if self.is_dense else make(Op.COPY, [self])

    def reshape(self, *shape: int) -> "Value":
        return self.restride(shape) or self.dense().reshape(*shape)

    def astype(self, dtype: str) -> "Value":
        node = self.node
        if node.op == Cast("float32") and node.operands[0].dtype == dtype in _SHORT_FLOATS:
            return self.onto(node.operands[0])
        return self if dtype == self.dtype else apply(Cast(dtype), self)

    def bitcast(self, dtype: str) -> "Value":
        return apply(Bitcast(dtype), self)

    def __add__(self, other: Any) -> "Value":
        return apply(Op.ADD, self, other)

    def __sub__(self, other: Any) -> "Value":
        return apply(Op.SUB, self, other)

    def __rsub__(self, other: Any) -> "Value":
        return apply(Op.SUB, other, self)

    def __mul__(self, other: Any) -> "Value":
        return apply(Op.MUL, self, other)

    def __neg__(self) -> "Value":
        return apply(Op.NEG, self)

    def __abs__(self) -> "Value":
        return apply(Op.ABS, self)

    def __and__(self, other: Any) -> "Value":
        return apply(Op.AND, self, other)

    def __or__(self, other: Any) -> "Value":
        return apply(Op.OR, self, other)

    def __xor__(self, other: Any) -> "Value":
        return apply(Op.XOR, self, other)

    def __lshift__(self, other: Any) -> "Value":
        return apply(Op.SHL, self, other)

    def __rshift__(self, other: Any) -> "Value":
        return apply(Op.SHR, self, other)

    def __invert__(self) -> "Value":
        return self ^ constant(~np.zeros((), numpy_type(self.dtype)))

    def __lt__(self, other: Any) -> "Value":
        return apply(Op.LT, self, other)

    def __le__(self, other: Any) -> "Value":
        return apply(Op.LE, self, other)

    def __gt__(self, other: Any) -> "Value":
        return apply(Op.LT, other, self)

    def __ge__(self, other: Any) -> "Value":
        return apply(Op.LE, other, self)

    def equals(self, other: Any) -> "Value":
        return apply(Op.EQ, self, other)

    __radd__, __rmul__ = __add__, __mul__


def constant(contents: Any, dtype: str | None = None) -> Value:
    with np.errstate(over="ignore"):
        array = np.asarray(contents, dtype and numpy_type(dtype), order="C")
    return make(Constant(array), [])


def input_for(name: str, array: np.ndarray) -> Value:
    """One of this array's type and shape."""
    with in_layer(name):
        op = Input(name, type_name(array.dtype), array.shape)
        return make(op, []) if array.size else constant(array)


def positions(extent: int) -> np.ndarray:
    """0, 1, 2 and so on. The extent may be a model's, and so of any size."""
    check_constant([extent], "int32")
    return np.arange(extent, dtype=np.int32)


def filled(number: Any, dtype: str, shape: Sequence[int]) -> Value:
    return constant(number, dtype).broadcast(shape)


def checked_type(op: Operation, operands: Sequence[Value]) -> tuple[str, Shape]:
    for x in operands:
        reach = [(extent - 1) * stride for extent, stride in x.axes]
        low, high = (x.offset + sum(end(r, 0) for r in reach) for end in (min, max))
        require(not x.size or 0 <= low <= high < x.node.size, "a view leaves its array")
        in_runs = isinstance(op, Gather) and x.rank == 3 and x[0, 0].is_dense
        strided = in_runs or not isinstance(op, Indexing | Collective | Custom)
        require(x.is_dense or strided, "an operand is not dense")
    return infer(op, operands)


def make(op: Operation, operands: Sequence[Value]) -> Value:
    """A node on exactly these operands, or the constant that it comes to."""
    dtype, shape = checked_type(op, operands)
    if not operands:
        return Value.of(Node(op, (), dtype, shape))
    if not prod(shape):
        return filled(0, dtype, shape)
    check_size(shape)
    folds = not isinstance(op, Attention | Bags | Spread | Control | Collective | Custom | View)
    if folds and all(x.is_constant for x in operands):
        for size in (shape, *(x.shape for x in operands)):
            check_constant(size, dtype)
        return constant(fold(op, [x.array for x in operands], dtype, shape))
    for name in (dtype, *(x.dtype for x in operands)):
        if not is_tensor_type(name):
            raise Unsupported(f"the chip has no {name}")
    operands = tuple(operands) if isinstance(op, Control) else _guarded(op, operands)
    loops = max((x.node.loops for x in operands), key=len)
    loops = (*op.outer, op) if isinstance(op, Loop) else loops
    return Value.of(Node(op, operands, dtype, shape, loops[:-1] if op == Repeat() else loops))


def _guarded(op: Operation, operands: Sequence[Value]) -> tuple[Value, ...]:
    """What does not change from pass to pass is computed before its loop. But if that may make no
    pass, an index must not fault, and a branch must take no time."""
    for head in reversed(_HEADS.get()):
        (*_, loop), depth = head.node.loops, len(head.node.loops)
        outside = [not x.is_constant and len(x.node.loops) < depth for x in operands]
        faults = isinstance(op, Indexing) and outside[1]
        if not head.node.operands[0].number and (loop.most == 1 or faults):
            return tuple(
                x.onto(make(Captured(), [head, Value.of(x.node)])) if far else x
                for x, far in zip(operands, outside, strict=True)
            )
    return tuple(operands)


def apply(op: Elementwise, *operands: Any) -> Value:
    """An element-wise operation, which broadcasts. A number takes the other operands' type."""
    dtype = next((x.dtype for x in operands[op is Op.SELECT :] if isinstance(x, Value)), "float32")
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
    result = make(op, [x.compact() for x in values]).broadcast(values[0].shape)
    return result.reshape(*ordered).transpose(*inverse(order))
