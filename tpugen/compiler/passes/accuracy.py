"""Decides how closely each function of the maths library is computed, by what reads it."""

import math

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.checker import ELEMENTWISE, FUNCTIONS
from tpugen.compiler.functions import call, where, whole_power
from tpugen.compiler.ir import Graph, Node, kind_of
from tpugen.compiler.passes.rewrite import rewrite
from tpugen.compiler.value import Value, apply, make

_ROUNDINGS = (Function.FLOOR, Function.CEIL, Function.NEAREST)
_EXACT_IF_ASKED = (Function.DIVIDE, Function.SQRT, Function.POWER)
_ODD = (Function.ERF, Function.TANH)  # to which a GELU adds 1
_LARGEST_DIVISOR = 2.0**126  # whose reciprocal is not subnormal
_MOST_MULTIPLIED = 64  # the highest constant power that is done by multiplying


def _decides(node: Node) -> bool:
    """Whether the last bit of a float operand can change its result by a whole step.

    A quantisation's ``round`` does not count, as a step of that is noise by design.
    """
    if not node.operands or kind_of(node.operands[0].dtype) != "f":
        return False
    if node.op in ("lt", "le", "eq"):  # but for the tests for NaN and infinity
        a, b = node.operands
        return a != b and all(math.isfinite(x.number or 0) for x in (a, b))
    return node.op in _ROUNDINGS or (node.op == "cast" and kind_of(node.dtype) != "f")


def _accuracies(graph: Graph, *, highest: bool) -> dict[Node, Accuracy]:
    sharp, chosen = set[Node](), dict[Node, Accuracy]()
    for node in reversed(graph.nodes):
        passes_on = node.op in ELEMENTWISE or node.op in ("mosaic", "gather")
        if _decides(node) or (node in sharp and passes_on):
            sharp.update(x.node for x in node.operands)
        if node.op not in FUNCTIONS or node.detail is not Accuracy.CLOSE:
            continue
        if node in sharp or (highest and node.op in _EXACT_IF_ASKED):
            chosen[node] = Accuracy.EXACT
        elif node.op in _ODD and not highest and all(_adds_one(x) for x, _ in graph.uses[node]):
            chosen[node] = Accuracy.QUICK
    return chosen


def _adds_one(node: Node | None) -> bool:
    return bool(node and node.op == "add" and any(x.number == 1 for x in node.operands))


def _simplified(node: Node) -> Value | None:
    """The same with less work, where that is as close as it has to be."""
    if node.op == Function.LOG and node.detail is not Accuracy.EXACT:
        return _log_of_sum(node.operands[0])
    if node.op == Function.POWER:
        return _power(node)
    if node.op != Function.DIVIDE or node.detail is Accuracy.EXACT:
        return None
    a, b = node.operands
    if b.node.op == Function.SQRT:
        return b.onto(apply("rsqrt", b.node.operands[0])) * a
    if a.number == 1 or (b.is_constant and not (np.abs(b.array) > _LARGEST_DIVISOR).any()):
        return apply("mul", *(apply("reciprocal", b), a)[:: 1 if a.number == 1 else -1])
    return None


def _power(node: Node) -> Value | None:
    x, y = node.operands
    if y.number == 0.5:
        return call(Function.SQRT, x, accuracy=node.detail)
    # Past a square, each product would round again.
    most = 2 if node.detail is Accuracy.EXACT else _MOST_MULTIPLIED
    return whole_power(x, int(y.number)) if y.number in range(1, most + 1) else None


def _log_of_sum(x: Value) -> Value | None:
    """A sum of powers that is mostly one term of 1, as in a log-softmax, keeps its other terms."""
    node = x.node
    if not (node.op == "reduce" and node.detail[0] == "sum" and node.operands[0].node.op == "exp"):
        return None
    ones = (terms := node.operands[0]).equals(1)
    rest, count = (
        x.onto(make("reduce", [y], node.detail))
        for y in (where(ones, 0, terms), ones.astype(x.dtype))
    )
    return where(count > 0, call(Function.LOG1P, rest + (count - 1)), call(Function.LOG, rest))


def choose_accuracies(graph: Graph, *, highest: bool, has_floats: bool) -> Graph:
    """A function is exact if a rounding or a comparison reads it through element-wise operations.

    At the ``highest`` precision, so is every quotient, root and power. A chip without floats has
    only fixed point and tables.
    """
    chosen = _accuracies(graph, highest=highest) if has_floats else {}
    return rewrite(graph, _simplified, details=chosen)
