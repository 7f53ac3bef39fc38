"""Rounds the operands of products to the type that the MXUs take, where they are made.

So a tensor that only feeds products is stored narrow, and one that feeds several is rounded once.
"""

from collections.abc import Callable

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.compiler.ir.functions import maximum, unrounded
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    PICKING,
    Attention,
    Cast,
    Collective,
    Combine,
    Concatenate,
    Contract,
    Input,
    Op,
    Operation,
    Reduce,
    Scatter,
)
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import numpy_type
from tpugen.compiler.ir.value import Node, Value, apply, in_layer, make

_FP8, _FP8_LARGEST = "fp8_e4m3", 448.0
_TINY = float(np.finfo(np.float32).tiny) * 1024


def at_the_source(x: Value, change: Callable[[Value], Value], *, waste: int = 4) -> Value:
    """``change`` of ``x``, made beneath its view and its padding.

    That is unless the view leaves out so much that the work would be ``waste`` times as great.
    """
    node = x.node
    if x.is_constant or node.size >= waste * x.compact().size:
        return change(x)
    if isinstance(node.op, Concatenate) and sum(not y.is_constant for y in node.operands) == 1:
        pieces = [at_the_source(piece, change, waste=waste) for piece in node.operands]
        return x.onto(make(node.op, pieces))
    return x.onto(change(Value.of(node)))


def _to_bf16(x: Value) -> Value:
    """What other chips send is rounded before they do."""
    if x.dtype == "float32" and isinstance(op := x.node.op, Collective) and not op.how:
        with in_layer(x.node.layer):
            return x.onto(make(op, [_to_bf16(*x.node.operands).dense()]))
    return at_the_source(x, lambda y: y.astype("bf16"))


def _is_cache(x: Value) -> bool:
    """No kernel makes it that could round it too. A few queries had better do that as they read."""
    stored = isinstance(x.node.op, Input | Scatter | Concatenate)
    return stored and x.dtype == "float32" and x.strides[-1] == 1


def _to_fp8(x: Value, peak: Value) -> tuple[Value, Value]:
    """Scaled so that ``peak`` fills the range, and the scale that undoes that."""
    scale = maximum(peak, _TINY) * (1 / _FP8_LARGEST)
    return apply(Cast(_FP8, saturate=True), x * apply(Op.RECIPROCAL, scale)), scale


def in_best_layout(chip: Chip, weights: Value, batch: int) -> Value:
    """A constant as it moves fastest. The MXUs take a row of VMEM a cycle if it holds columns.

    Where their columns would not fill one, each column's K lie side by side instead, for DMA.
    """
    if not weights.is_constant:
        return weights
    each, x = numpy_type(weights.dtype).itemsize, weights.compact()
    if all(n * each % chip.row_bytes == 0 for n in (x.shape[batch], chip.columns)):
        return x.move(batch, -1).dense().move(-1, batch).broadcast(weights.shape)
    return x.dense().broadcast(weights.shape)


def skip_roundings(graph: Graph) -> Graph:
    """Drops a model's own rounding of a product's operand to 16 bits, as the product has one."""

    def rule(node: Node) -> Value | None:
        is_product = isinstance(node.op, Contract) and not node.op.exact
        return make(node.op, [*map(unrounded, node.operands)]) if is_product else None

    wanted = any(x.dtype in ("bf16", "float16") for x in graph.nodes)
    return rewrite(graph, rule) if wanted else graph


def narrow_products(graph: Graph, chip: Chip, dtype: str) -> Graph:
    """``dtype`` is "bf16", "fp8_e4m3", or "float32" for several passes on bf16 pieces.

    FP8 is for products with constant weights, which get a scale for each column. The activations'
    one scale comes from their largest value, which the chip finds.
    """

    def rule(node: Node) -> Value | None:
        if isinstance(node.op, Attention):
            q, k, v, *masks = node.operands
            k, v = (x if q.shape[-2] <= chip.size and _is_cache(x) else _to_bf16(x) for x in (k, v))
            return make(node.op, [_to_bf16(q), k, v, *masks])
        if not isinstance(node.op, Contract):
            return None
        (a, b), batch, rows = node.operands, node.op.batch, node.op.rows
        if a.dtype != "float32" or dtype == "float32" or node.op.exact:
            return make(node.op, [a, in_best_layout(chip, b, batch)])
        if dtype == "bf16" or not b.is_constant:
            return make(node.op, [_to_bf16(a), in_best_layout(chip, _to_bf16(b), batch)])
        overlapping = a.size > a.node.size  # as patches are, which then read all of their image
        whole = Value.of(a.node) if overlapping else a
        whole, a_scale = _to_fp8(whole, reduce(Combine.MAX, abs(whole), range(whole.rank)))
        b, b_scale = _to_fp8(b, reduce(Combine.MAX, abs(b), range(batch + 1, b.rank)))
        b_scale = b_scale.reshape(*b.shape[:batch], *[1] * rows, b.shape[batch])
        sums = make(
            node.op, [a.onto(whole) if overlapping else whole, in_best_layout(chip, b, batch)]
        )
        return sums * b_scale * a_scale.reshape()

    return _round_before_pooling(rewrite(rewrite(graph, rule)))


class _Early(Cast):
    """Marks a rounding that is all that reads a maximum or a minimum."""


def _round_before_pooling(graph: Graph) -> Graph:
    """Rounding keeps the order of numbers, so a pool that picks one may read half the bytes."""

    def pools(node: Node) -> bool:
        picks = isinstance(op := node.op, Reduce) and op.how in PICKING
        return picks and not node.operands[0].is_dense and len(graph.uses[node]) == 1

    def rule(node: Node) -> Value | None:
        if not isinstance(node.op, _Early):
            return None
        (x,) = node.operands
        with in_layer(x.node.layer):
            return x.onto(make(x.node.op, [_to_bf16(*x.node.operands)]))

    casts = (x for x in graph.nodes if x.op == Cast("bf16") and pools(x.operands[0].node))
    marked: dict[Node, Operation] = {node: _Early("bf16") for node in casts}
    return rewrite(rewrite(graph, rule, marked)) if marked else graph
