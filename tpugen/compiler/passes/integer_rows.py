"""Softmax and normalisation in fixed point.

Both divide by a sum whose size only the chip knows. So that is split into a mantissa and an
exponent, and a polynomial takes the mantissa. They are as close as float32 would be, or nearly.
"""

from collections.abc import Callable
from dataclasses import replace
from math import log, log2, prod, sqrt

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.ir.functions import is_call, maximum, minimum, where
from tpugen.compiler.ir.operations import Combine, Op, Reduce
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Node, Value, apply, filled, make
from tpugen.compiler.passes.fixed_point import Fixed, unit_for

# Gives the fixed point for a float of the old graph, if there is any.
Seen = Callable[[Value], object]
_POINT = 29  # the bits after it, in mantissas, polynomials and results
_ONE = 1 << _POINT
_DEGREE = 7
_MOST_BITS = 15  # of the count of a sum's terms, whose low parts must fit a word together
_ERROR = 2.0**-19  # of a result, relative to its largest


def _times(a: Value, b: Value | int, shift: Value | int = _POINT) -> Value:
    return apply(Op.REQUANTIZE, a, b, shift)


def _polynomial(function: Callable[[np.ndarray], np.ndarray], x: Value) -> Value:
    """For ``x`` from 0 to 1."""
    fitted = np.polynomial.Chebyshev.interpolate(function, _DEGREE, [0, 1])
    *others, highest = np.rint(
        np.multiply(fitted.convert(kind=np.polynomial.Polynomial).coef, _ONE)
    )
    total = filled(highest, "int32", ())
    for coefficient in reversed(others):
        total = _times(x, total) + int(coefficient)
    return total


def _leading_zeros(x: Value) -> Value:
    """How far a positive integer below 2^30 may be shifted up and stay so."""
    count = filled(0, "int32", ())
    for bits in (16, 8, 4, 2, 1):
        count += where((x << count) < 1 << 30 - bits, filled(bits, "int32", ()), 0)
    return count


def _fraction_and_count(x: Value) -> tuple[Value, Value]:
    """A fraction and a count: ``x`` is 1 plus that fraction, over two to that count."""
    count = _leading_zeros(x)
    return (x << count) - _ONE, count


def _total(op: Reduce, terms: Value) -> tuple[Value, int]:
    """The sum of fractions from 0 to 1, over two to the power that is given beside it."""
    bits = (prod(terms.shape[axis] for axis in op.axes) - 1).bit_length()
    if bits > _MOST_BITS:
        raise Unsupported(f"a chip without floats normalises at most {1 << _MOST_BITS:,} at a time")
    parts = terms >> bits, terms & (1 << bits) - 1
    high, low = (make(op, [x.broadcast(terms.shape)]) for x in parts)
    return high + (low >> bits), bits


def _is_own(x: Value, total: Value, terms: Value, reduction: Node) -> bool:
    """Whether each element of ``x`` meets, in ``total``, the reduction that it is a term of."""
    numbers, groups = np.arange(x.node.size), np.arange(reduction.size).reshape(reduction.shape)
    owners = np.full(x.node.size, -1)
    owners[terms.of_array(numbers)] = groups
    return bool((owners[x.of_array(numbers)] == total.of_array(groups)).all())


def _reduction(x: Value, how: Combine) -> Reduce | None:
    return op if isinstance(op := x.node.op, Reduce) and op.how is how else None


def _reduces(total: Value, x: Value, how: Combine) -> bool:
    terms = total.node.operands[0] if _reduction(total, how) else None
    return bool(terms and terms.node is x.node and _is_own(x, total, terms, total.node))


def _powers(node: Node, seen: Seen) -> tuple[Value, float] | None:
    """Those of ``exp(x - max(x))``, and their relative error."""
    if not is_call(node, Function.EXP) or (below := node.operands[0].node).op is not Op.SUB:
        return None
    x = seen(node.operands[0])
    logits, peak = below.operands
    if not (_reduces(peak, logits, Combine.MAX) and isinstance(x, Fixed)) or x.padded:
        return None
    x = x.scaled(np.asarray(-log2(np.e)))
    if (point := min(-int(log2(unit_for(x.bound))), 25)) < 12:
        return None
    depth = minimum(maximum(x.in_units(2.0**-point), 0), 31 << point)
    fraction = (depth & (1 << point) - 1) << (_POINT - point)
    powers = _polynomial(lambda y: 2**-y, fraction) >> (depth >> point)
    return powers.broadcast(node.shape), x.error + 2.0 ** (1 - point)


def _result(whole: Value, node: Node, most: float, unit: float, error: float) -> Fixed:
    """As an output, it may be as far off as a step of an int8 would be."""
    fixed = Fixed.of(whole.broadcast(node.shape), most / unit, unit)
    return replace(fixed, error=error, step=most / 256)


def _softmax(node: Node, seen: Seen) -> Fixed | None:
    """A power over the sum of its like, or the logarithm of that sum."""
    total, op = node.operands[-1], _reduction(node.operands[-1], Combine.SUM)
    if not (op and (found := _powers((terms := total.node.operands[0]).node, seen))):
        return None
    (powers, error), peak = found, terms.node.operands[0].node.operands[1].node
    if not terms.covers_node or peak.size != total.node.size:  # so that each sum has a 1 in it
        return None
    whole, bits = _total(op, terms.onto(powers))
    fraction, count = _fraction_and_count(whole)
    if is_call(node, Function.LOG):
        twos = (bits - count) << 24
        twos += _times(_polynomial(lambda y: np.log2(1 + y), fraction), 1, _POINT - 24)
        most, unit = (bits + 1) * log(2), log(2) / (1 << 24)
        return _result(total.onto(twos), node, most, unit, error + _ERROR)
    if not _reduces(total, node.operands[0], Combine.SUM):
        return None
    inverse, shift = _polynomial(lambda y: 1 / (1 + y), fraction), _POINT + bits - count
    shares = _times(node.operands[0].onto(powers), total.onto(inverse), total.onto(shift))
    return _result(shares, node, 1.001, 1 / _ONE, error + _ERROR)


def _with_number(x: Value, op: Op, default: float) -> tuple[Value, float]:
    """``x`` as another value and the number that ``op`` joins it with."""
    if x.covers_node and x.node.op is op:
        for y, z in (x.node.operands, x.node.operands[::-1]):
            if z.number is not None and y.covers_node:
                return y, z.number
    return x, default


def _normalised(node: Node, x: Value, root: Value, seen: Seen) -> Fixed | None:
    """``x * rsqrt(sum(x * x) * share + epsilon)``."""
    mean, epsilon = _with_number(root.node.operands[0], Op.ADD, 0)
    total, share = _with_number(mean, Op.MUL, 1)
    if (
        not (total.covers_node and (op := _reduction(total, Combine.SUM)))
        or min(epsilon, share) < 0
    ):
        return None
    (terms,), fixed = total.node.operands, seen(Value.of(x.node))
    factors = terms.node.operands if terms.node.op is Op.MUL else ()
    squares = factors and all(y.node is x.node and y.covers_node for y in factors)
    if not (squares and _is_own(x, root, terms, total.node) and isinstance(fixed, Fixed)):
        return None

    # Each row is scaled up until its largest element, or the root of epsilon, fills the word.
    floor = sqrt(epsilon / share)
    unit = unit_for(max(fixed.bound, floor))
    whole, least = fixed.in_units(unit), filled(max(round(floor / unit), 1), "int32", ())
    peak = make(replace(op, how=Combine.MAX), [abs(terms.onto(whole)).broadcast(terms.shape)])
    up = _leading_zeros(maximum(peak, least))
    rows, least = terms.onto(whole) << up, least << up
    sums, bits = _total(op, _times(rows, rows, 31).broadcast(terms.shape))
    fraction, count = _fraction_and_count(maximum(sums + _times(least, least, 31 + bits), 1))
    twos = 31 + _POINT + bits - count  # the sum of the squares is about two to this
    inverse = _polynomial(lambda y: (1 + y) ** -0.5, fraction)
    inverse = where((twos & 1).equals(0), inverse, _times(inverse, round(_ONE / sqrt(2))))
    shift = (twos >> 1) - up
    result = _times(x.onto(whole), root.onto(inverse), root.onto(shift))
    # A row that is not constant spreads at least as far as one step of its quantisation.
    most, error = share**-0.5, (fixed.error + unit) / max(floor, fixed.step)
    return _result(result, node, 1.001 * most, most / _ONE, most * (error + _ERROR))


def over_rows(node: Node, seen: Seen) -> Fixed | None:
    """If ``node`` is the last step of a softmax, of its logarithm or of a normalisation."""
    if is_call(node, Function.DIVIDE) or is_call(node, Function.LOG):
        return _softmax(node, seen)
    for x, root in (node.operands, node.operands[::-1]) if node.op is Op.MUL else ():
        if root.node.op is Op.RSQRT:
            return _normalised(node, x, root, seen)
    return None
