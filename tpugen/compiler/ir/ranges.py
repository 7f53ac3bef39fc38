"""The least and the greatest that an integer can be, from the last few steps that made it."""

from tpugen.compiler.ir.operations import Cast, Op
from tpugen.compiler.ir.types import kind_of, limits_of
from tpugen.compiler.ir.value import Value

_STEPS = 6


def range_of(x: Value, steps: int = _STEPS) -> tuple[int, int]:
    if x.number is not None:
        return int(x.number), int(x.number)
    node, limits = x.node, limits_of(x.dtype)
    if not steps or not node.operands or kind_of(node.operands[0].dtype) != "i":
        return limits
    if not (isinstance(node.op, Cast) or node.op in (Op.ADD, Op.MIN, Op.MAX)):
        return limits
    combine = min if node.op is Op.MIN else max if node.op is Op.MAX else sum
    low, high = map(combine, zip(*(range_of(y, steps - 1) for y in node.operands), strict=True))
    return (low, high) if limits[0] <= low and high <= limits[1] else limits


def fits(x: Value, dtype: str) -> bool:
    """Whether ``x`` is an integer that a cast to the integers of ``dtype`` leaves as it is."""
    if kind_of(x.dtype) != "i" or kind_of(dtype) != "i":
        return False
    (low, high), (least, most) = range_of(x), limits_of(dtype)
    return least <= low and high <= most
