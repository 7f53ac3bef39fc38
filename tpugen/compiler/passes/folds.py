"""Splits a long reduction that has few results, such as a global pool, into short ones.

Over any axis but the last, a reduction takes a step for each slice. If a slice has only a few
vectors, the scalar unit's share of that step is nearly all of it. In stages, the first takes many
slices in each step, and the rest have little left to do.
"""

from math import isqrt

from tpugen.arch.chip import Chip
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Combine, Op, Reduce
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Node, Value, apply

_MOST_STEPS = 128
_FEW_VECTORS = 16  # in a slice; no width of the chip counts, as the order of a sum decides its bits
_JOINS = {Combine.SUM: Op.ADD, Combine.PRODUCT: Op.MUL, Combine.MAX: Op.MAX, Combine.MIN: Op.MIN}


def _in_stages(how: Combine, x: Value, axis: int) -> Value:
    if (shape := x.shape)[axis] <= _MOST_STEPS:
        return reduce(how, x, [axis])
    slices = isqrt(shape[axis])
    steps, left = divmod(shape[axis], slices)
    grouped = x.along(axis, slice(steps * slices))
    grouped = grouped.reshape(*shape[:axis], steps, slices, *shape[axis + 1 :])
    parts = reduce(how, grouped, [axis]).reshape(*shape[:axis], slices, *shape[axis + 1 :])
    total = reduce(how, parts, [axis])
    if not left:
        return total
    return apply(_JOINS[how], total, reduce(how, x.along(axis, slice(-left, None)), [axis]))


def stage_folds(graph: Graph, chip: Chip) -> Graph:
    def rule(node: Node) -> Value | None:
        if not isinstance(node.op, Reduce) or node.size > _FEW_VECTORS * chip.size:
            return None
        (x,) = node.operands
        if x.rank - 1 in node.op.axes or x.size <= _MOST_STEPS * node.size:
            return None
        for axis in sorted(node.op.axes, key=x.order.index):
            x = _in_stages(node.op.how, x, axis)
        return x

    return rewrite(graph, rule)
