"""Gathers a convolution's patches in two steps, where their runs are too short for DMA.

DMA takes a cycle for each run, and the windows of neighbouring lines share most of theirs. So a
copy first lays out the taps of each line once. A patch is then one run of several such lines.
"""

from itertools import product
from math import prod

from tpugen.arch.chip import Chip
from tpugen.arch.formats import DTYPES
from tpugen.arch.timing import product_cycles, units_touched
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Contract
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.value import Node, Value, make
from tpugen.compiler.passes.precision import in_best_layout


def _sliding(a: Value, op: Contract) -> tuple[int, int, int] | None:
    """An axis of rows, an outer axis of K along which its windows overlap, and its step there."""
    depth = op.batch + op.rows
    for row, tap in product(range(op.batch, depth), range(depth, a.rank - 1)):
        step, rest = divmod(a.strides[row], a.strides[tap]) if a.strides[tap] else (0, 0)
        if not rest and 0 < step < a.shape[tap]:
            return row, tap, step
    return None


def gather_patches(graph: Graph, chip: Chip) -> Graph:
    def rule(node: Node) -> Value | None:
        if not isinstance(op := node.op, Contract):
            return None
        (a, b), depth = node.operands, op.batch + op.rows
        if not (b.is_constant and a.dtype in DTYPES and (sliding := _sliding(a, op))):
            return None
        (row, tap, step), format, axes = sliding, DTYPES[a.dtype].format, a.axes
        outer, inner = axes[:row] + axes[row + 1 : depth], axes[depth:tap] + axes[tap + 1 :]
        lines = (a.shape[row] - 1) * step + a.shape[tap], a.strides[tap]
        taps, k = a.with_axes([*outer, lines, *inner]), prod(a.shape[depth:])

        def moving(x: Value, run: int) -> float:
            each = format.element_bytes
            return x.size / run * units_touched(chip.port_bytes, run * each, each)

        run = a.runs[0][0] if a.runs[0][1] == 1 else 1
        least = product_cycles(chip, format, a.size // k, k, b.shape[op.batch], transposed=True)
        if moving(taps, run) + max(moving(a, k), least) > 0.8 * max(moving(a, run), least):
            return None
        laid_out = taps.dense()
        new, (_, line) = laid_out.axes, laid_out.axes[depth - 1]
        new[depth - 1] = a.shape[tap], line
        new.insert(row, (a.shape[row], step * line))
        b = b.move(tap - op.rows + 1, op.batch + 1)
        return make(op, [laid_out.with_axes(new), in_best_layout(chip, b, op.batch)])

    return rewrite(graph, rule)
