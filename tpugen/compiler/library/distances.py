"""Finds how far apart two integers are, where only the chip knows either.

So a slice from ``i`` to ``i + 4`` has a shape.
"""

from collections import Counter

import numpy as np

from tpugen.compiler.ir.operations import Captured, Cast, Concatenate, Op
from tpugen.compiler.ir.value import Node, Value

_Terms = Counter[tuple[Node, int] | None]  # multiples of elements, and under None a number
_WORDS = ("int32", "int64")


def distance(start: Value, stop: Value) -> int | None:
    """Of two single integers, if it is plainly the same whatever the data."""
    terms = _terms(stop, 1)
    terms.update(_terms(start, -1))
    number = terms.pop(None, 0)
    return None if any(terms.values()) else number


def _terms(x: Value, times: int, depth: int = 16) -> _Terms:
    if x.is_constant and x.dtype in _WORDS:
        return Counter({None: times * x.array.item()})
    parts, total = _parts(x) if depth and x.dtype in _WORDS else [], _Terms()
    for y, factor in parts:
        total.update(_terms(y, times * factor, depth - 1))
    return total if parts else Counter({(x.node, x.offset): times})


def _parts(x: Value) -> list[tuple[Value, int]]:
    """The elements that it is a sum of, each with its factor."""
    node = x.node
    place = tuple(map(int, np.unravel_index(x.offset, node.shape)))

    def operand(number: int) -> Value:
        return node.operands[number].broadcast(node.shape)[place]

    match node.op:
        case Op.ADD | Op.SUB:
            return [(operand(0), 1), (operand(1), 1 if node.op is Op.ADD else -1)]
        case Op.MUL:
            pairs = (operand(0), operand(1)), (operand(1), operand(0))
            return [(y, z.number) for y, z in pairs if z.is_constant]
        case Op.COPY | Captured() | Cast() if node.operands[-1].dtype in _WORDS:
            return [(operand(-1), 1)]
        case Concatenate(_, corners):
            for y, corner in zip(node.operands, corners, strict=True):
                inner = np.subtract(place, corner)
                if ((inner >= 0) & (inner < y.shape)).all():
                    return [(y[tuple(inner.tolist())], 1)]
    return []
