"""Decides how closely each function of the maths library is computed, by what reads it."""

import math
from collections.abc import Sequence

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.ir.control import sources_of
from tpugen.compiler.ir.functions import call, is_call, unrounded, where, whole_power
from tpugen.compiler.ir.graph import Graph, needed_by
from tpugen.compiler.ir.operations import (
    Call,
    Captured,
    Cast,
    Combine,
    Concatenate,
    Elementwise,
    Gather,
    Op,
    Operation,
    Reduce,
    Scatter,
)
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import kind_of
from tpugen.compiler.ir.value import Node, Value, apply, make
from tpugen.kernels.lang.maths import EXACT_IF_ASKED, ROUNDINGS
from tpugen.kernels.lang.maths.elementary import LARGEST_DIVISOR

_ODD = (Function.ERF, Function.TANH)  # to which a GELU adds 1
_MOST_MULTIPLIED = 64  # the highest constant power that is done by multiplying


def _decides(node: Node) -> bool:
    """Whether the last bit of a float operand can change its result by a whole step.

    A quantisation's ``round`` does not count, as a step of that is noise by design.
    """
    if not node.operands or kind_of(node.operands[0].dtype) != "f":
        return False
    if node.op in (Op.LT, Op.LE, Op.EQ):  # but for the tests for NaN and infinity
        a, b = node.operands
        return a != b and all(math.isfinite(x.number or 0) for x in (a, b))
    rounds = isinstance(node.op, Call) and node.op.function in ROUNDINGS
    return rounds or (isinstance(node.op, Cast) and kind_of(node.dtype) != "f")


def _sharp(graph: Graph) -> set[Node]:
    """The nodes whose last bits may decide something."""
    sources = sources_of(graph.nodes)

    def passed_on(node: Node) -> Sequence[Value]:
        plain = isinstance(node.op, Elementwise | Concatenate | Gather | Scatter | Captured)
        return node.operands if plain else sources.get(node, ())

    deciding = [x.node for node in graph.nodes if _decides(node) for x in node.operands]
    return set(needed_by(deciding, passed_on))


def _chosen(graph: Graph, *, highest: bool) -> dict[Node, Operation]:
    def may_be_quick(node: Node, function: Function) -> bool:
        if function in _ODD:
            return not highest and all(_adds_one(x) for x, _ in graph.uses[node])
        return function is Function.DIVIDE and _is_moderate(node.operands[1])

    sharp, chosen = _sharp(graph), dict[Node, Operation]()
    for node in graph.nodes:
        match node.op:
            case Call(function, Accuracy.CLOSE):
                if node in sharp or (highest and function in EXACT_IF_ASKED):
                    chosen[node] = Call(function, Accuracy.EXACT)
                elif may_be_quick(node, function):
                    chosen[node] = Call(function, Accuracy.QUICK)
    return chosen


def _adds_one(node: Node | None) -> bool:
    return bool(node and node.op is Op.ADD and any(x.number == 1 for x in node.operands))


def _simplified(node: Node) -> Value | None:
    """The same with less work, where that is as close as it has to be."""
    match node.op:
        case Call(Function.LOG, Accuracy.CLOSE):
            return _log_of_sum(unrounded(*node.operands))
        case Call(Function.POWER, accuracy):
            return _power(accuracy, *node.operands)
        case Call(Function.DIVIDE, Accuracy.CLOSE | Accuracy.QUICK):
            return _quotient(*node.operands)
    return None


def _quotient(a: Value, b: Value) -> Value | None:
    if is_call(b.node, Function.SQRT):
        return b.onto(apply(Op.RSQRT, b.node.operands[0])) * a
    if a.number == 1:
        return apply(Op.RECIPROCAL, b)
    if b.is_constant and not (np.abs(b.array) > LARGEST_DIVISOR).any():
        return a * apply(Op.RECIPROCAL, b)
    return None


def _is_moderate(x: Value) -> bool:
    """Whether it is sure to lie far below the largest divisor, unless it is infinite: a root plus
    a small number, or the sum of a softmax."""
    node = unrounded(x).node
    if node.op is Op.ADD:
        root, small = sorted(node.operands, key=lambda y: y.is_constant)
        return is_call(root.node, Function.SQRT) and abs(small.number or math.inf) < 2.0**64
    if not (isinstance(node.op, Reduce) and is_call(node.operands[0].node, Function.EXP)):
        return False
    below = node.operands[0].node.operands[0].node
    logits, peak = below.operands if below.op is Op.SUB else (x, x)
    return peak.node.op == Reduce(Combine.MAX, node.op.axes) and peak.node.operands == (logits,)


def _power(accuracy: Accuracy, x: Value, y: Value) -> Value | None:
    if y.number == 0.5:
        return call(Function.SQRT, x, accuracy=accuracy)
    # Past a square, each product would round again.
    most = 2 if accuracy is Accuracy.EXACT else _MOST_MULTIPLIED
    return whole_power(x, int(y.number)) if y.number in range(1, most + 1) else None


def _log_of_sum(x: Value) -> Value | None:
    """A sum of powers that is mostly one term of 1, as in a log-softmax, keeps its other terms."""
    node, sums = x.node, isinstance(x.node.op, Reduce) and x.node.op.how is Combine.SUM
    if not (sums and is_call((terms := unrounded(node.operands[0])).node, Function.EXP)):
        return None
    ones = terms.equals(1)
    rest, count = (
        x.onto(make(node.op, [y])) for y in (where(ones, 0, terms), ones.astype(x.dtype))
    )
    return where(count > 0, call(Function.LOG1P, rest + (count - 1)), call(Function.LOG, rest))


def choose_accuracies(graph: Graph, *, highest: bool, has_floats: bool) -> Graph:
    """A function is exact if a rounding or a comparison reads it through element-wise operations.

    At the ``highest`` precision, so is every quotient, root and power. A chip without floats has
    only fixed point and tables.
    """
    if has_floats:
        return rewrite(graph, _simplified, _chosen(graph, highest=highest))
    return rewrite(graph, lambda node: None if is_call(node, Function.LOG) else _simplified(node))
