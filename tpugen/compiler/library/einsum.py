"""Einstein's notation, as products of matrices."""

import re
from collections import Counter
from collections.abc import Sequence
from math import prod

from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import require
from tpugen.compiler.ir.value import Value
from tpugen.compiler.library.products import matmul

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A label for each axis of the operands and of the result. An ellipsis becomes digits."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    valid = all(re.fullmatch(_TERM, term) for term in (*terms, right))
    require(
        valid and len(terms) == len(ranks), f"{equation!r} is no equation of {len(ranks)} operands"
    )
    hidden = [rank - len(term) + 3 for term, rank in zip(terms, ranks, strict=True)]
    most = max((n for n, term in zip(hidden, terms, strict=True) if "..." in term), default=0)
    digits = "".join(chr(0x100 + n) for n in range(most))
    if not arrow:
        once = (label for label, times in Counter(left).items() if times == 1 and label.isalpha())
        right = "..." + "".join(sorted(once))
    terms = [x.replace("...", digits[most - n :]) for x, n in zip(terms, hidden, strict=True)]
    result = right.replace("...", digits)
    known = set(result) <= set("".join(terms)) and len(set(result)) == len(result)
    require(
        known and list(map(len, terms)) == list(ranks), f"{equation!r} does not suit its operands"
    )
    return terms, result


def _arranged(x: Value, term: str, labels: str, extents: dict[str, int]) -> Value:
    """With an axis for each of the ``labels``. One that it has twice is a diagonal."""
    strides = (sum(s for y, s in zip(term, x.strides, strict=True) if y == z) for z in labels)
    return x.with_axes(
        [(extents[z] if z in term else 1, s) for z, s in zip(labels, strides, strict=True)]
    )


def _summed(x: Value, term: str, needed: str, extents: dict[str, int]) -> tuple[Value, str]:
    labels = "".join(dict.fromkeys(term))
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    total = reduce(Combine.SUM, _arranged(x, term, labels, extents), gone)
    return total.reshape(*map(extents.__getitem__, kept)), kept


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """The operands are multiplied in the order given."""
    terms, result = _labels(equation, [x.rank for x in operands])
    extents: dict[str, int] = {}
    for label, n in zip("".join(terms), (n for x in operands for n in x.shape), strict=True):
        require(1 in (n, known := extents.get(label, n)) or n == known, f"{known} is not {n}")
        extents[label] = known if n == 1 else n

    def size(labels: str) -> int:
        return prod(map(extents.__getitem__, labels))

    a, ours = _summed(operands[0], terms[0], "".join([*terms[1:], result]), extents)
    for number in range(1, len(operands)):
        later = "".join([*terms[number + 1 :], result])
        b, theirs = _summed(operands[number], terms[number], ours + later, extents)
        batch = "".join(x for x in ours if x in theirs and x in later)
        depth = "".join(x for x in ours if x in theirs and x not in later)
        rows, columns = ("".join(x for x in y if x not in batch + depth) for y in (ours, theirs))
        a = _arranged(a, ours, batch + rows + depth, extents)
        b = _arranged(b, theirs, batch + depth + columns, extents)
        outer, ours = a.shape[: len(batch)], batch + rows + columns
        a = a.reshape(*outer, size(rows), size(depth))
        b = b.reshape(*outer, size(depth), size(columns))
        a = (matmul(a, b) if size(depth) != 1 else a * b).reshape(*map(extents.__getitem__, ours))
    return _arranged(a, ours, result, extents)
