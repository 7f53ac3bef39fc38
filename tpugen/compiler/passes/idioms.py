"""Finds what exporters spell out at length, and says it in less work for the vector unit."""

import math

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.ir.functions import call, is_call
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Cast, Concatenate, Op
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.value import Node, Value, constant, make


def _factors(x: Value, depth: int = 2) -> tuple[float, list[Value]]:
    """``x`` as a number times other values."""
    if x.number is not None:
        return x.number, []
    if not (depth and x.is_whole and x.node.op is Op.MUL):
        return 1, [x]
    (a, left), (b, right) = (_factors(y, depth - 1) for y in x.node.operands)
    return a * b, left + right


def _is_scaled(x: Value, y: Value, number: float) -> bool:
    """Whether ``x`` is ``y`` times the ``number``."""
    if not (x.is_whole and x.node.op is Op.MUL):
        return False
    a, b = x.node.operands
    return any(
        z == y and math.isclose(c.number or 0, number, rel_tol=1e-6) for z, c in ((a, b), (b, a))
    )


def _gelu(node: Node) -> Value | None:
    """``x * (1 + erf(x / sqrt(2))) / 2``, in any order, where it is rounded to bf16."""
    if node.op != Cast("bf16"):
        return None
    half, factors = _factors(node.operands[0])
    if half != 0.5 or len(factors) != 2:
        return None
    for x, total in (factors, factors[::-1]):
        if total.is_whole and total.node.op is Op.ADD:
            erf, one = sorted(total.node.operands, key=lambda y: y.is_constant)
            found = one.number == 1 and erf.is_whole and is_call(erf.node, Function.ERF)
            if found and _is_scaled(erf.node.operands[0], x, math.sqrt(0.5)):
                return call(Function.GELU_BF16, x).astype("bf16")
    return None


def _halves_swapped(x: Value) -> tuple[Value, np.ndarray] | None:
    """``x`` as a view with the halves of its rows swapped, and the sign of each column."""
    op, node = x.node.op, x.node
    if not (isinstance(op, Concatenate) and len(op.corners) == 2 and node.dtype == "float32"):
        return None
    half = node.shape[-1] // 2
    if x.shape[-1] != 2 * half or x.strides[-1] != 1 or op.corners[1][-1] != half:
        return None
    negated = [y.node.op is Op.NEG for y in node.operands]
    first, second = (
        _operand_through(y) if sign else y for y, sign in zip(node.operands, negated, strict=True)
    )
    if not (first and second and first.node is second.node and first.axes == second.axes):
        return None
    *outer, inner = first.axes
    view = first.with_axes([*outer, (2, second.offset - first.offset), inner])
    return view, np.repeat(np.where(negated, -1, 1), half)


def _operand_through(x: Value) -> Value | None:
    """The operand of the node of ``x``, in the same order of axes, if ``x`` has all of it."""
    whole = x.transpose(*x.order)
    operand = x.node.operands[0].restride(whole.shape) if whole.covers_node else None
    return operand and operand.transpose(*inverse(x.order))


def _rotation(node: Node) -> Value | None:
    """``concat(-high, low) * sines``, of rotary positions. DMA swaps, and the sines get signs."""
    if node.op is not Op.MUL:
        return None
    for turned, sines in (node.operands, node.operands[::-1]):
        if turned.covers_node and (found := _halves_swapped(turned)):
            swapped, signs = found
            signed = (sines * constant(signs, "float32")).broadcast(node.shape)
            return make(Op.MUL, [swapped.dense().reshape(*turned.shape), signed.compact()])
    return None


def shorten_rotations(graph: Graph) -> Graph:
    return rewrite(graph, _rotation)


def shorten_gelus(graph: Graph) -> Graph:
    return rewrite(graph, _gelu)
