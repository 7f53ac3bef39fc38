"""The operations of the graph, and the type of each one's result."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from math import prod
from typing import NamedTuple

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import Typed, broadcast_shape, kind_of, require, type_name


class Op(StrEnum):
    """An element-wise operation that needs no settings. Integers wrap."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    MIN = auto()
    MAX = auto()
    NEG = auto()
    ABS = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    RECIPROCAL = auto()
    RSQRT = auto()
    ROUND = auto()
    """To the nearest int32, saturating."""
    REQUANTIZE = auto()
    """``a * b / 2**c``, rounded to nearest even, and saturating."""
    SELECT = auto()
    """Its first operand picks the second or the third."""
    COPY = auto()


class Combine(StrEnum):
    SUM = auto()
    PRODUCT = auto()
    MAX = auto()
    MIN = auto()


@dataclass(frozen=True)
class Call:
    """A function of the maths library, element by element."""

    function: Function
    accuracy: Accuracy


@dataclass(frozen=True)
class Cast:
    """Floats truncate to integers, integers wrap, and FP8 saturates."""

    dtype: str


@dataclass(frozen=True)
class Bitcast:
    dtype: str


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True, eq=False)
class Constant:
    array: np.ndarray


@dataclass(frozen=True)
class Reduce:
    """The ``axes`` stay, with an extent of 1."""

    how: Combine
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Contract:
    """Multiplies (batch, M, K) by (batch, N, K). All but N may be several axes.

    ``batch`` and ``rows`` count those of the batch and of M.
    """

    batch: int
    rows: int


@dataclass(frozen=True)
class Concatenate:
    """Joins pieces that cover ``shape`` once. ``corners`` has the place of each one's start."""

    shape: Shape
    corners: tuple[Shape, ...]


@dataclass(frozen=True)
class Gather:
    """Takes a dense (outer, n, inner), and a dense list of indices below n."""


@dataclass(frozen=True)
class Scatter:
    """Takes a gather's operands and a dense (outer, indices, inner), to replace the slices."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """Takes 8-bit integers. ``table`` has the entry for each byte."""

    table: np.ndarray


@dataclass(frozen=True)
class Attention:
    """Takes q, k, v and perhaps a bias, and weighs v by ``2 ** (q @ k.T + bias)``.

    After the bias may come an extent: an int32 from 1 up to the number of keys, past which the bias
    hides them all. If it is ``causal``, the last query sees every key, and each before one fewer.
    The result has ``dtype``, and its axes lie in ``order``.
    """

    dtype: str
    order: tuple[int, ...]
    causal: bool = False


# The operands of these have one rank, and an extent of 1 broadcasts.
Elementwise = Op | Call | Cast | Bitcast
Operation = (
    Elementwise
    | Input
    | Constant
    | Reduce
    | Contract
    | Concatenate
    | Gather
    | Scatter
    | Lookup
    | Attention
)


def name_of(op: Operation) -> str:
    if isinstance(op, Op | Call):
        return op if isinstance(op, Op) else op.function
    return type(op).__name__.lower()


class _Signature(NamedTuple):
    operands: int
    kinds: str
    result: str | None = None  # if it is not the operands' type


_SIGNATURES = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX), _Signature(2, "fi")),
    **dict.fromkeys((Op.NEG, Op.ABS), _Signature(1, "fi")),
    **dict.fromkeys((Op.LT, Op.LE), _Signature(2, "fi", "bool")),
    **dict.fromkeys((Op.AND, Op.OR, Op.XOR), _Signature(2, "ib")),
    **dict.fromkeys((Op.SHL, Op.SHR), _Signature(2, "i")),
    **dict.fromkeys((Op.RECIPROCAL, Op.RSQRT), _Signature(1, "f")),
    Op.EQ: _Signature(2, "fib", "bool"),
    Op.ROUND: _Signature(1, "f", "int32"),
    Op.REQUANTIZE: _Signature(3, "i"),
    Op.SELECT: _Signature(3, "fib"),
    Op.COPY: _Signature(1, "fib"),
}


def infer(op: Operation, operands: Sequence[Typed]) -> tuple[str, Shape]:
    """The type and the shape of the result. Raises :class:`InputError` if there is none."""
    match op:
        case Op():
            return _elementwise(op, _SIGNATURES[op], operands)
        case Call(function):
            return _elementwise(op, _Signature(function.operands, "f"), operands)
        case Cast(dtype) | Bitcast(dtype):
            return _elementwise(op, _Signature(1, "fib", dtype), operands)
        case Input(_, dtype, shape):
            return dtype, shape
        case Constant(array):
            return type_name(array.dtype), array.shape
        case Reduce(_, axes):
            (x,) = operands
            return x.dtype, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        case Contract():
            return _contract(op, *operands)
        case Concatenate(shape):
            types = sorted({x.dtype for x in operands})
            require(len(types) == 1, f"cannot join {' and '.join(types)}")
            require(sum(prod(x.shape) for x in operands) == prod(shape), "the pieces do not match")
            return types[0], shape
        case Gather():
            table, ids = operands
            require(ids.dtype in ("int32", "int64"), f"indices cannot be {ids.dtype}")
            return table.dtype, (table.shape[0], *ids.shape, table.shape[2])
        case Scatter():
            table, _, slices = operands
            fits = infer(Gather(), operands[:2]) == (slices.dtype, slices.shape)
            require(fits, f"cannot put {slices.dtype} slices into {table.dtype}{list(table.shape)}")
            return table.dtype, table.shape
        case Lookup(table):
            (x,) = operands
            require(x.dtype in ("int8", "uint8"), f"a table cannot take {x.dtype}")
            return table.dtype.name, x.shape
        case Attention(dtype, order):
            q, k, v = operands[:3]
            require(k.shape == (*v.shape[:-1], q.shape[-1]), "q, k and v do not match")
            shape = (*q.shape[:-1], v.shape[-1])
            return dtype, tuple(shape[axis] for axis in order)


def _elementwise(
    op: Elementwise, signature: _Signature, operands: Sequence[Typed]
) -> tuple[str, Shape]:
    (count, kinds, result), name = signature, name_of(op)
    require(len(operands) == count, f"{name} takes {count} operands")
    require(len({len(x.shape) for x in operands}) == 1, f"{name} takes operands of one rank")
    if op is Op.SELECT:
        require(operands[0].dtype == "bool", f"a condition cannot be {operands[0].dtype}")
    types = sorted({x.dtype for x in operands[op is Op.SELECT :]})
    require(len(types) == 1 and kind_of(types[0]) in kinds, f"cannot {name} {' and '.join(types)}")
    return result or types[0], broadcast_shape(*(x.shape for x in operands))


def _contract(op: Contract, a: Typed, b: Typed) -> tuple[str, Shape]:
    batch, depth = op.batch, op.batch + op.rows
    alike = a.shape[:batch] == b.shape[:batch] and a.shape[depth:] == b.shape[batch + 1 :]
    require(alike, f"cannot multiply {list(a.shape)} by the rows of {list(b.shape)}")
    require(kind_of(a.dtype) == kind_of(b.dtype), f"cannot multiply {a.dtype} by {b.dtype}")
    return "float32" if kind_of(a.dtype) == "f" else "int32", (*a.shape[:depth], b.shape[batch])
