"""Tells what the region of a reduction or a scatter does, so that the chip's own can stand in."""

from itertools import product

import numpy as np

from tpugen.compiler.frontends.stablehlo.registry import Body
from tpugen.compiler.frontends.stablehlo.syntax import Region
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.types import kind_of
from tpugen.compiler.ir.value import constant

_COMBINING = {
    "add": Combine.SUM,
    "multiply": Combine.PRODUCT,
    "maximum": Combine.MAX,
    "minimum": Combine.MIN,
}
_OF_BOOLS: dict[str, Combine] = dict.fromkeys(("add", "or", "maximum"), Combine.MAX)
_OF_BOOLS |= dict.fromkeys(("multiply", "and", "minimum"), Combine.MIN)


def sole_operation(region: Region) -> str | None:
    """The name of the one that it applies to its two arguments, in order."""
    match region.instructions:
        case [x] if x.results == region.results and x.name == "call":
            return sole_operation(x.regions[0]) if x.operands == region.arguments else None
        case [x] if x.results == region.results and x.operands == region.arguments:
            return x.name
    return None


def combining(region: Region) -> Combine | None:
    known = _OF_BOOLS if region.arguments[0].dtype == "bool" else _COMBINING
    return known.get(sole_operation(region) or "")


def picking(region: Region, body: Body) -> Combine | None:
    """Whether it takes two values with their places, and keeps the first greatest or least.

    A region that only compares and selects can see nothing but how its arguments are ordered, and
    which are NaN. So trying each such case is a proof.
    """
    ordering = {x.name for x, _ in region.walk()} <= {"compare", "select", "and", "or", "call"}
    if not ordering or len(region.arguments) != 4 or kind_of(region.arguments[1].dtype) != "i":
        return None
    (dtype, index), total = (x.dtype for x in region.arguments[:2]), "TOTALORDER"
    if any(x.attributes.get("compare_type") == total for x, _ in region.walk()):
        return None
    values = [0, 1, *[np.nan] * (kind_of(dtype) == "f")]
    a, b, i = np.array(list(product(values, values, [0, 1]))).T
    arguments = constant(a, dtype), constant(i, index), constant(b, dtype), constant(1 - i, index)
    results = body(*arguments)
    if not all(x.is_constant for x in results):
        return None
    value, place = (x.broadcast(a.shape).array.astype(float) for x in results)
    for how, beats in ((Combine.MAX, a > b), (Combine.MIN, a < b)):
        first = beats | np.isnan(a) | (a == b) & (i == 0)
        right = np.array_equal(value, np.where(first, a, b), equal_nan=True)
        if right and (place == np.where(first, i, 1 - i)).all():
            return how
    return None
