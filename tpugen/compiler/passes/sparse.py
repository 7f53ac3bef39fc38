"""Gives the SparseCores the sums of rows that they can do, and spells out the others."""

from tpugen.arch.chip import Chip
from tpugen.arch.sparse import ROW_VECTORS
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Bags, Combine, Op, Scatter, Spread
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.structure import pad, replaced, take
from tpugen.compiler.ir.value import Node, Value, constant, filled, make, positions
from tpugen.compiler.library.bags import bag_of_each, bag_sizes

_MOST_COMMANDS = 128  # for one table, each for a block of columns
_ROWS_FOR_AN_ID = 64  # that may be copied, to pad a table, in the time that DMA takes for one


def _spelt_out(op: Bags | Spread, table: Value, ids: Value, starts: Value, *others: Value) -> Value:
    bags, scale = bag_of_each(starts, ids.size), filled(1, "float32", [1])
    if len(others) > isinstance(op, Spread):
        scale = others[-1]
    share = f.reciprocal(f.maximum(bag_sizes(starts, ids.size), 1).astype("float32"))
    share = share[:, None] if op.mean else 1
    if isinstance(op, Spread):
        rows = take(others[0] * share, bags, 0) * scale[:, None]
        return replaced(table, ids, rows, 0, Combine.SUM)
    rows = take(table, ids, 0) * scale[:, None]
    if starts.is_constant and starts.array.tolist() == list(range(ids.size)):
        return rows
    zeros = filled(0, "float32", (starts.size, rows.shape[1]))
    return replaced(zeros, bags, rows, 0, Combine.SUM) * share


def _aligned(x: Value, lanes: int) -> Value:
    """With rows of whole vectors, in a place of its own."""
    x = pad(x, [(0, 0), (0, -x.shape[1] % lanes)], filled(0, x.dtype, ())).dense()
    return x if x.offset % lanes == 0 else make(Op.COPY, [x])


def use_sparsecores(graph: Graph, chip: Chip) -> Graph:
    lanes = chip.sparse_lanes

    def suits(table: Value, ids: Value) -> bool:
        rows, width = table.shape
        cheap = width % lanes == 0 or table.is_constant or rows <= _ROWS_FOR_AN_ID * ids.size
        return bool(chip.sparsecores) and cheap and width <= _MOST_COMMANDS * ROW_VECTORS * lanes

    def on_sparsecores(op: Bags | Spread, table: Value, *others: Value) -> Value:
        operands = [_aligned(x, lanes) if x.rank == 2 else x for x in (table, *others)]
        return make(op, operands)[:, : table.shape[1]]

    def rule(node: Node) -> Value | None:
        if isinstance(node.op, Bags | Spread):
            method = on_sparsecores if suits(*node.operands[:2]) else _spelt_out
            return method(node.op, *node.operands)
        if node.op != Scatter(Combine.SUM) or (node.dtype, node.shape[0]) != ("float32", 1):
            return None
        table, ids, slices = node.operands
        if not suits(table[0], ids):
            return None
        return on_sparsecores(Spread(), table[0], ids, constant(positions(ids.size)), slices[0])

    wanted = any(isinstance(node.op, Bags | Spread | Scatter) for node in graph.nodes)
    return rewrite(graph, rule) if wanted else graph
