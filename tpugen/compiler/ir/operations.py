"""The operations of the graph, and the type of each one's result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from math import prod
from typing import NamedTuple

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.arch.packed import Packed
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import (
    BYTE_INTEGERS,
    Typed,
    broadcast_shape,
    kind_of,
    require,
    type_name,
    word_type,
)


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
    RANDOM = auto()
    """The vector unit's 32 bits for a counter and a seed. The seed is never a constant."""
    SELECT = auto()
    """Its first operand picks the second or the third."""
    COPY = auto()


class Combine(StrEnum):
    SUM = auto()
    PRODUCT = auto()
    MAX = auto()
    MIN = auto()


COMBINING = {Combine.SUM: Op.ADD, Combine.PRODUCT: Op.MUL, Combine.MAX: Op.MAX, Combine.MIN: Op.MIN}
PICKING = (Combine.MAX, Combine.MIN)  # whose result is one of their terms


@dataclass(frozen=True)
class Call:
    """A function of the maths library, element by element."""

    function: Function
    accuracy: Accuracy


@dataclass(frozen=True)
class Cast:
    """Floats truncate to integers, and integers wrap. Narrow floats may ``saturate``."""

    dtype: str
    saturate: bool = False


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

    ``batch`` and ``rows`` count those of the batch and of M. One that is ``exact`` keeps all of
    float32, at any precision.
    """

    batch: int
    rows: int
    exact: bool = False


@dataclass(frozen=True)
class Unpack:
    """Takes the dense lines of a packed matrix, an input or a constant, and gives its ``k`` rows.

    The MXUs do that, so it may only be read whole, as a product's weights.
    """

    packed: Packed
    k: int


@dataclass(frozen=True)
class Concatenate:
    """Joins pieces that cover ``shape`` once. ``corners`` has the place of each one's start."""

    shape: Shape
    corners: tuple[Shape, ...]


@dataclass(frozen=True)
class Gather:
    """Takes (outer, n, inner), with ``inner`` in one run, and a dense list of indices below n."""


@dataclass(frozen=True)
class Scatter:
    """Takes a gather's operands and (outer, indices, inner), all dense.

    These replace the slices, in order, or with ``how`` are combined into them.
    """

    how: Combine | None = None


@dataclass(frozen=True)
class Bags:
    """Sums rows of a matrix. It takes that, the ids, each bag's start, and perhaps weights."""

    mean: bool = False


@dataclass(frozen=True)
class Spread:
    """Adds each bag's gradient to its rows. Those come after the starts, before any weights."""

    mean: bool = False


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


class Pattern(StrEnum):
    """Where the chips of a group have parts of their own, those lie along a first axis."""

    ALL_REDUCE = auto()
    REDUCE_SCATTER = auto()
    ALL_GATHER = auto()
    ALL_TO_ALL = auto()
    PERMUTE = auto()
    """Each group is a sender and its receiver, and every chip is one of each."""


@dataclass(frozen=True)
class Collective:
    """Takes a dense tensor on each chip of a pod. A group lists its chips in their parts' order."""

    pattern: Pattern
    groups: tuple[tuple[int, ...], ...]
    how: Combine | None = None


@dataclass(frozen=True, eq=False)
class Custom:
    """A kernel of the user's own, on dense tensors. Its ``results`` have those types and shapes.

    ``add`` takes a program's builder, the operands and the results. It is ``remote`` if it sends.
    It takes all of VMEM, or else so much ``vmem``.
    """

    add: Callable[..., None]
    results: tuple[tuple[str, Shape], ...]
    remote: bool
    vmem: int | None = None


@dataclass(frozen=True)
class Result:
    """Takes one of those, and is its result of that ``number``."""

    number: int
    dtype: str
    shape: Shape


@dataclass(frozen=True, eq=False)
class Loop:
    """The head of a loop that lies in the ``outer`` ones. A node is in it if an operand is.

    It takes an int32, and makes no pass if that is zero. It makes ``most`` at most. As the indices
    of a gather or a scatter, it is the number of the pass.
    """

    most: int | None
    outer: tuple["Loop", ...]


@dataclass(frozen=True)
class Counter:
    """Takes a head, and gives the number of the pass as a tensor."""


@dataclass(frozen=True)
class Item:
    """A gather by the number of the pass that copies nothing, as its table never changes."""


@dataclass(frozen=True)
class Carried:
    """Takes a head, and what it is in the first pass. ``number`` tells it from its like."""

    number: int


@dataclass(frozen=True)
class Captured:
    """Takes a head, and a value from outside. So what reads it stays in the loop."""


@dataclass(frozen=True)
class Repeat:
    """Ends a loop. It takes the head, an int32 that says whether to go on, and then pairs.

    Each is something carried, and what that is in the next pass.
    """


@dataclass(frozen=True)
class Final:
    """Takes the end of a loop, and gives what it carried as ``number``, once it is over."""

    number: int
    dtype: str
    shape: Shape


Control = Loop | Counter | Carried | Captured | Repeat | Final
# These move slices by index. The last two work in the place of their first operand.
Indexing = Gather | Bags | Scatter | Spread
Update = Scatter | Spread
# These are read where their first operand lies.
View = Unpack | Item
# The operands of these have one rank, and an extent of 1 broadcasts.
Elementwise = Op | Call | Cast | Bitcast
Operation = (
    Elementwise
    | Input
    | Constant
    | Reduce
    | Contract
    | Concatenate
    | Indexing
    | Control
    | View
    | Lookup
    | Attention
    | Collective
    | Custom
    | Result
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
    **dict.fromkeys((Op.SHL, Op.SHR, Op.RANDOM), _Signature(2, "i")),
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
        case Unpack(packed, k):
            (x,) = operands
            require((x.dtype, x.shape[0]) == ("uint8", packed.lines(k)), "the lines do not match")
            return "bf16", (k, x.shape[1])
        case Gather() | Item():
            table, ids = operands
            require(ids.dtype in ("int32", "int64"), f"indices cannot be {ids.dtype}")
            return table.dtype, (table.shape[0], *ids.shape, table.shape[2])
        case Scatter():
            table, _, slices = operands
            fits = infer(Gather(), operands[:2]) == (slices.dtype, slices.shape)
            require(fits, f"cannot put {slices.dtype} slices into {table.dtype}{list(table.shape)}")
            return table.dtype, table.shape
        case Bags() | Spread():
            return _bags(op, operands)
        case Loop() | Counter() | Repeat() | Custom():
            return "int32", (1,)
        case Carried() | Captured():
            return operands[1].dtype, operands[1].shape
        case Final(_, dtype, shape) | Result(_, dtype, shape):
            return dtype, shape
        case Lookup(table):
            (x,) = operands
            require(x.dtype in BYTE_INTEGERS, f"a table cannot take {x.dtype}")
            return table.dtype.name, x.shape
        case Collective(pattern, groups):
            (x,) = operands
            shape = (len(groups[0]), *x.shape) if pattern is Pattern.ALL_GATHER else x.shape
            return x.dtype, shape[pattern is Pattern.REDUCE_SCATTER :]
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


def _bags(op: Bags | Spread, operands: Sequence[Typed]) -> tuple[str, Shape]:
    table, ids, starts, *others = operands
    sums = (*starts.shape, table.shape[1])
    wanted = [("float32", x) for x in (*[sums] * isinstance(op, Spread), ids.shape)]
    fits = all((x.dtype, x.shape) == y for x, y in zip(others, wanted, strict=False))
    require(fits and table.dtype == "float32", "the table, the bags and their values do not match")
    return table.dtype, sums if isinstance(op, Bags) else table.shape


def _contract(op: Contract, a: Typed, b: Typed) -> tuple[str, Shape]:
    batch, depth = op.batch, op.batch + op.rows
    alike = a.shape[:batch] == b.shape[:batch] and a.shape[depth:] == b.shape[batch + 1 :]
    require(alike, f"cannot multiply {list(a.shape)} by the rows of {list(b.shape)}")
    require(kind_of(a.dtype) == kind_of(b.dtype), f"cannot multiply {a.dtype} by {b.dtype}")
    return word_type(a.dtype), (*a.shape[:depth], b.shape[batch])
