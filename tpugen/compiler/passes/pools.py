"""Takes the greatest or the least of small windows an axis at a time.

Windows that overlap share their lines' results. And a few taps are read as operands of one formula,
where a fold would load and store a running result for each.
"""

from functools import reduce

from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import COMBINING, PICKING, Op, Reduce
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.value import Node, Value, make

_MOST_TAPS = 4


def _picked(op: Op, x: Value, taps: list[int]) -> Value:
    if not taps:
        return x
    tap, *inner = taps
    for row in (axis for axis in range(x.rank - 1) if inner and axis not in taps):
        step, rest = divmod(x.strides[row], x.strides[tap])
        if not rest and 0 < step < x.shape[tap]:
            axes = x.axes
            axes[row] = (x.shape[row] - 1) * step + x.shape[tap], x.strides[tap]
            axes[tap] = 1, 0
            lines = _picked(op, x.with_axes(axes), inner)
            axes, line = lines.axes, lines.strides[row]
            axes[row], axes[tap] = (x.shape[row], step * line), (x.shape[tap], line)
            x = lines.with_axes(axes)
            break
    else:
        x = _picked(op, x, inner)
    slices = (x.along(tap, slice(n, n + 1)) for n in range(x.shape[tap]))
    return reduce(lambda a, b: make(op, [a, b]), slices)


def separate_pools(graph: Graph) -> Graph:
    def rule(node: Node) -> Value | None:
        if not (isinstance(node.op, Reduce) and node.op.how in PICKING):
            return None
        (x,) = node.operands
        taps = [axis for axis in node.op.axes if x.shape[axis] > 1]
        few = all(x.shape[axis] <= _MOST_TAPS and x.strides[axis] > 0 for axis in taps)
        if not (taps and few and x.strides[-1] == 1 and x.rank - 1 not in taps):
            return None
        return None if x.is_dense or x.dtype == "bool" else _picked(COMBINING[node.op.how], x, taps)

    return rewrite(graph, rule)
