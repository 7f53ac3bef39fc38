"""Values in a kernel's body. They are formulas, which are computed when they are written."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.arch.vector import Op, Source
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Comparison, Expression, Relation
from tpugen.kernels.lang.extents import ONE, Extent

FLOATS = ("float32", "bf16", "fp8_e4m3", "fp8_e5m2")
INTEGERS = ("int32", "int8", "uint8")
_FP8 = {"fp8_e4m3": (Op.TO_E4M3, Op.FROM_E4M3), "fp8_e5m2": (Op.TO_E5M2, Op.FROM_E5M2)}
SIGN = 0x8000_0000


class Stored:
    """The source of an array that is no formula: a block in VMEM, or the MXUs' sums."""


@dataclass(frozen=True)
class Reduce:
    """One that ``resumes`` starts from a total in each lane of its target, and leaves one there."""

    op: Op
    axis: int
    identity: int
    resumes: bool = False


@dataclass(frozen=True)
class Rotate:
    """Each lane takes the one so many ``lanes`` above it, wrapping round within its vector."""

    lanes: int


@dataclass
class Call:
    """A function of the maths library. It becomes a formula only when it is computed, as what
    reads it decides how closely."""

    function: Function
    accuracy: Accuracy = Accuracy.CLOSE


@dataclass(eq=False)
class Array:
    """Rows by columns of one type. An extent of 1 broadcasts, and numbers count as 1 by 1.

    Arithmetic gives float32 or int32, and comparisons give bool.
    """

    # An operation on `operands`, or a leaf: a block, an index, constant bits or a scalar.
    kind: Op | Call | Reduce | Rotate | Stored | Source | int | Expression
    dtype: str
    rows: Extent = ONE
    columns: Extent = ONE
    operands: tuple["Array", ...] = ()
    # Where it has been computed already, and the block of code in which that happened.
    home: tuple[Stored, object] | None = field(default=None, repr=False)
    # The reductions along its rows, which a pass that computes it can do as well.
    reductions: list["Array"] = field(default_factory=list["Array"], repr=False)
    # Whether a comparison or a rounding reads it, however indirectly.
    _sharp: bool = field(default=False, repr=False)

    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators here

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.most, self.columns.most

    @property
    def is_bitcast(self) -> bool:
        """Whether it is only another name for its operand, and so takes no slot."""
        return self.kind is Op.OR and self.operands[1] is ZERO_BITS

    def astype(self, dtype: str, *, saturate: bool = False) -> "Array":
        """Floats round to nearest even, but truncate to integers, and wrap unless ``saturate``."""
        if dtype == self.dtype:
            return self
        if dtype not in FLOATS + INTEGERS:
            raise KernelError(f"unknown type {dtype!r}; choose from {', '.join(FLOATS + INTEGERS)}")
        x = self
        if x.dtype == "bool":
            x = apply(Op.AND, word_type(dtype), x, lift(1, dtype in FLOATS))
        elif x.dtype in _FP8:
            x = apply(_FP8[x.dtype][1], "float32", x)
        if dtype in FLOATS:
            x = x if x.dtype in FLOATS else apply(Op.TO_FLOAT, "float32", x)
            if dtype in _FP8:
                return apply(_FP8[dtype][0], dtype, x, lift(int(saturate)))
            return apply(Op.TO_BF16, dtype, x) if dtype == "bf16" else x
        x = apply(Op.TRUNCATE, "int32", *sharpened(x)) if x.dtype in FLOATS else x
        if dtype == "int32":
            return x
        limits = np.iinfo(dtype)
        if saturate:
            return apply(Op.MIN, dtype, maximum(x, int(limits.min)), lift(int(limits.max)))
        if dtype == "uint8":
            return apply(Op.AND, dtype, x, lift(0xFF))
        return apply(Op.SRA, dtype, x << 24, lift(24))

    def bitcast(self, dtype: str) -> "Array":
        """The same 32 bits, as float32 or int32."""
        if dtype not in ("float32", "int32"):
            raise KernelError(f"bitcast() gives float32 or int32, not {dtype}")
        return apply(Op.OR, dtype, self, ZERO_BITS)

    def sum(self, axis: int = -1) -> "Array":
        """Keeps the axis, with an extent of 1, as all reductions do."""
        return self._reduce(axis, (Op.ADD, 0), (Op.FADD, 0))

    def max(self, axis: int = -1) -> "Array":
        return self._reduce(axis, (Op.MAX, SIGN), (Op.FMAX, 0xFF80_0000))

    def min(self, axis: int = -1) -> "Array":
        return self._reduce(axis, (Op.MIN, SIGN - 1), (Op.FMIN, 0x7F80_0000))

    def _reduce(self, axis: int, integer: tuple[Op, int], floating: tuple[Op, int]) -> "Array":
        axis = checked_axis(axis)
        (x,), dtype = promote(self)
        op, identity = floating if dtype == "float32" else integer
        rows, columns = (x.rows, ONE) if axis else (ONE, x.columns)
        result = Array(Reduce(op, axis, identity), dtype, rows, columns, (x,))
        x.reductions += [result] * axis
        return result

    def __add__(self, other: Any) -> "Array":
        return arithmetic(Op.ADD, Op.FADD, self, other)

    def __sub__(self, other: Any) -> "Array":
        return arithmetic(Op.SUB, Op.FSUB, self, other)

    def __rsub__(self, other: Any) -> "Array":
        return arithmetic(Op.SUB, Op.FSUB, other, self)

    def __mul__(self, other: Any) -> "Array":
        return arithmetic(Op.MUL, Op.FMUL, self, other)

    def __truediv__(self, other: Any) -> "Array":
        return call(Function.DIVIDE, self, other)

    def __rtruediv__(self, other: Any) -> "Array":
        return call(Function.DIVIDE, other, self)

    def __neg__(self) -> "Array":
        (x,), dtype = promote(self)
        return apply(Op.XOR, dtype, x, lift(SIGN)) if dtype == "float32" else 0 - x

    def __abs__(self) -> "Array":
        (x,), dtype = promote(self)
        return apply(Op.AND, dtype, x, lift(SIGN - 1)) if dtype == "float32" else maximum(x, -x)

    def __and__(self, other: Any) -> "Array":
        return _bitwise(Op.AND, self, other)

    def __or__(self, other: Any) -> "Array":
        return _bitwise(Op.OR, self, other)

    def __xor__(self, other: Any) -> "Array":
        return _bitwise(Op.XOR, self, other)

    def __invert__(self) -> "Array":
        return _bitwise(Op.XOR, self, Array(0xFFFF_FFFF, self.dtype))

    def __lshift__(self, other: Any) -> "Array":
        return _bitwise(Op.SHL, self, other)

    def __rshift__(self, other: Any) -> "Array":
        return _bitwise(Op.SRA, self, other)

    def __rlshift__(self, other: Any) -> "Array":
        return lift(other) << self

    def __rrshift__(self, other: Any) -> "Array":
        return lift(other) >> self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __lt__(self, other: Any) -> "Array":
        return _less(self, other, or_equal=False)

    def __gt__(self, other: Any) -> "Array":
        return _less(other, self, or_equal=False)

    def __le__(self, other: Any) -> "Array":
        return _less(self, other, or_equal=True)

    def __ge__(self, other: Any) -> "Array":
        return _less(other, self, or_equal=True)

    def __eq__(self, other: Any) -> "Array":  # pyright: ignore[reportIncompatibleMethodOverride]
        operands, dtype = promote(self, other)
        return apply(Op.FEQ if dtype == "float32" else Op.EQ, "bool", *sharpened(*operands))

    def __ne__(self, other: Any) -> "Array":  # pyright: ignore[reportIncompatibleMethodOverride]
        return ~(self == other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise KernelError("a block has no truth value while the kernel is built; use where()")


ZERO_BITS = Array(0, "int32")


def word_type(dtype: str) -> str:
    """The type of 32 bits in which ``dtype`` is computed."""
    return "float32" if dtype in FLOATS else "int32"


def checked_axis(axis: int) -> int:
    """0 or 1. A negative one counts from the end."""
    if axis not in (-2, -1, 0, 1):
        raise KernelError(f"a block has the axes 0 and 1, and not {axis}")
    return axis % 2


def lift(value: Any, as_float: bool = False) -> Array:
    """A number, or a value of the scalar unit, as an array."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Expression):
        return Array(value, "int32")
    if isinstance(value, Comparison):
        ordered = value.relation in (Relation.LT, Relation.GE)
        holds = lift(value.left) < value.right if ordered else lift(value.left) == value.right
        return holds if value.relation in (Relation.LT, Relation.EQ) else ~holds
    if isinstance(value, bool | np.bool_):
        return Array(0xFFFF_FFFF if value else 0, "bool")
    if isinstance(value, float | np.floating) or (as_float and isinstance(value, int | np.integer)):
        with np.errstate(over="ignore"):
            return Array(int(np.float32(value).view(np.uint32)), "float32")
    if isinstance(value, int | np.integer) and -(1 << 31) <= value < 1 << 32:
        return Array(int(value) % (1 << 32), "int32")
    hint = "; read a block with ref[...]" if hasattr(value, "storage") else ""
    raise KernelError(f"a kernel cannot compute with this {type(value).__name__}{hint}")


def promote(*values: Any, as_float: bool = False) -> tuple[list[Array], str]:
    """The values in the type that they are combined in, float32 or int32."""
    as_float = as_float or any(lift(value).dtype in FLOATS for value in values)
    dtype = "float32" if as_float else "int32"
    return [lift(value, as_float).astype(dtype) for value in values], dtype


def apply(op: Op | Call, dtype: str, *operands: Array) -> Array:
    rows = reduce(Extent.broadcast, (x.rows for x in operands))
    return Array(op, dtype, rows, reduce(Extent.broadcast, (x.columns for x in operands)), operands)


def call(function: Function, *values: Any) -> Array:
    return apply(Call(function), "float32", *promote(*values, as_float=True)[0])


def post_order(
    roots: Iterable[Array], inner: Callable[[Array], Iterable[Array]]
) -> Iterator[Array]:
    """Each node once, after its ``inner`` ones. A formula may be far deeper than Python's stack."""
    seen: set[Array] = set()
    stack: list[tuple[Array | None, Iterator[Array]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        if (new := next((x for x in pending if x not in seen), None)) is not None:
            seen.add(new)
            stack.append((new, iter(inner(new))))
        elif stack.pop() and node is not None:
            yield node


def sharpened(*arrays: Array) -> tuple[Array, ...]:
    """Has the functions in ``arrays`` computed exactly, as a last bit may now decide the result."""
    for x in post_order(
        arrays, lambda x: () if x._sharp or isinstance(x.kind, Reduce) else x.operands
    ):
        x._sharp = True
        if isinstance(x.kind, Call):
            x.kind.accuracy = Accuracy.EXACT
    return arrays


def arithmetic(integer: Op, floating: Op, a: Any, b: Any) -> Array:
    operands, dtype = promote(a, b)
    return apply(floating if dtype == "float32" else integer, dtype, *operands)


def unary(op: Op, x: Any, dtype: str = "float32") -> Array:
    return apply(op, dtype, *promote(x, as_float=True)[0])


def _ordered(*values: Any) -> tuple[list[Array], str]:
    """Promotes values whose order matters. A constant with the top bit set would be negative."""
    operands, dtype = promote(*values)
    for value in values:
        if dtype == "int32" and isinstance(value, int | np.integer) and value >= SIGN:
            raise KernelError(f"{value} is too large to be compared in int32")
    return operands, dtype


def maximum(a: Any, b: Any) -> Array:
    operands, dtype = _ordered(a, b)
    return apply(Op.FMAX if dtype == "float32" else Op.MAX, dtype, *operands)


def minimum(a: Any, b: Any) -> Array:
    operands, dtype = _ordered(a, b)
    return apply(Op.FMIN if dtype == "float32" else Op.MIN, dtype, *operands)


def where(condition: Any, a: Any, b: Any) -> Array:
    operands, dtype = promote(a, b)
    if dtype == "int32" and lift(a).dtype == lift(b).dtype == "bool":
        operands, dtype = [lift(a), lift(b)], "bool"
    condition = lift(condition)
    condition = condition if condition.dtype == "bool" else condition != 0
    return apply(Op.SELECT, dtype, *operands, condition)


def _less(a: Any, b: Any, *, or_equal: bool) -> Array:
    (a, b), dtype = _ordered(a, b)
    if dtype == "float32":
        return apply(Op.FLE if or_equal else Op.FLT, "bool", *sharpened(a, b))
    return ~apply(Op.LT, "bool", b, a) if or_equal else apply(Op.LT, "bool", a, b)


def _bitwise(op: Op, a: Array, b: Any) -> Array:
    if a.dtype == lift(b).dtype == "bool" and op not in (Op.SHL, Op.SRA):
        return apply(op, "bool", a, lift(b))
    operands, dtype = promote(a, b)
    if dtype != "int32":
        raise KernelError("logic and shifts take integers; bitcast a float first")
    return apply(op, dtype, *operands)
