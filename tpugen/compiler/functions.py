"""Mathematical functions, built from the few that the vector unit has.

Each is within a few parts in a million. Of a constant, it is NumPy's own.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import product
from typing import Any

import numpy as np

from tpugen.compiler.ir import kind_of
from tpugen.compiler.structure import reduce
from tpugen.compiler.value import Value, apply, constant, make

LOG2_E = 1 / math.log(2)
_Unary = Callable[[Value], Value]

# Minimax fits of log2(erfc(x)) / x up to 4. Both give erf within 7e-7, and the second its tails.
_ERFC = (-1.62788901, -0.918509364, -0.148665631, 0.0295900434, -0.00294415812)
_CLOSER_ERFC = (-1.6279466, -0.91794052, -0.15041135, 0.031821381, -0.0041813427, 0.00024444178)
# They add up to pi. The first two have so few bits that their multiples are exact.
_PI_PARTS = (3.140625, 0.0009670257568359375, 6.278329573e-07)
_MOST_HALF_TURNS = 1 << 14


def _or_numpy(function: Callable[[np.ndarray], Any]) -> Callable[[_Unary], _Unary]:
    def decorate(on_the_chip: _Unary) -> _Unary:
        @wraps(on_the_chip)
        def either(x: Value) -> Value:
            if not x.is_constant:
                return on_the_chip(x)
            with np.errstate(all="ignore"):
                return constant(function(x.compact().array), x.dtype).broadcast(x.shape)

        return either

    return decorate


def where(condition: Value, yes: Any, no: Any) -> Value:
    return apply("select", condition, yes, no)


def minimum(a: Value, b: Any) -> Value:
    return apply("min", a, b)


def maximum(a: Value, b: Any) -> Value:
    return apply("max", a, b)


def _bits(x: Value) -> Value:
    return apply("bitcast", x, detail="int32")


def _from_bits(x: Value) -> Value:
    return apply("bitcast", x, detail="float32")


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """Lowest power first. Estrin's scheme keeps both ALUs busy."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [x * high + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1 if x.dtype != "uint8" else 0, x))


@_or_numpy(np.rint)
def rint(x: Value) -> Value:
    return where(abs(x) < 2**23, apply("round", x).astype(x.dtype), x)


def floor(x: Value) -> Value:
    return (near := rint(x)) - (near > x).astype(x.dtype)


def ceil(x: Value) -> Value:
    return (near := rint(x)) + (near < x).astype(x.dtype)


def reciprocal(x: Value) -> Value:
    if x.node.op == "reciprocal":
        return x.onto(x.node.operands[0])
    return apply("reciprocal", x)


def _less_product(total: Value, a: Value, b: Value) -> Value:
    """``total - a * b`` where they nearly cancel. Halves of 12 bits have exact products."""

    def halves(x: Value) -> tuple[Value, Value]:
        high = _from_bits(_bits(x) & -4096)
        return high, x - high

    for x, y in product(halves(a), halves(b)):
        total -= x * y
    return total


def _refined(near: Value, correction: Value) -> Value:
    return where(abs(correction) < abs(near), near + correction, near)


def divide(a: Value, b: Any, *, exact: bool = False) -> Value:
    """Integers truncate. An ``exact`` float is rounded as IEEE 754 would, at ten times the work."""
    b = b if isinstance(b, Value) else constant(b, a.dtype)
    if kind_of(a.dtype) != "f":
        return _divide_integers(a, b)
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return constant(a.array / b.array)
    if exact:  # the largest floats have no reciprocal, as subnormals are flushed
        shrink = where(abs(b) > 2.0**120, 2.0**-16, constant(1, a.dtype))
        a, b = a * shrink, b * shrink
    near = a * (inverse := reciprocal(b))
    return _refined(near, _less_product(a, near, b) * inverse) if exact else near


def _divide_integers(a: Value, b: Value) -> Value:
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return constant((a.array - np.fmod(a.array, b.array)) // b.array)
    dtype, a, b = a.dtype, a.astype("int32"), b.astype("int32")
    # Two estimates in floats come within one, and the remainder says which way.
    inverse = reciprocal(b.astype("float32"))
    near = (a.astype("float32") * inverse).astype("int32")
    near += ((a - near * b).astype("float32") * inverse).astype("int32")
    rest, step = a - near * b, sign(a) * sign(b)
    too_far, too_short = sign(rest) * sign(a) < 0, -abs(rest) <= -abs(b)
    return (near + where(too_far, -step, where(too_short, step, 0))).astype(dtype)


@_or_numpy(np.sqrt)
def sqrt(x: Value) -> Value:
    return reciprocal(apply("rsqrt", x))


@_or_numpy(np.sqrt)
def exact_sqrt(x: Value) -> Value:
    near = reciprocal(inverse := apply("rsqrt", x))
    return _refined(near, _less_product(x, near, near) * inverse * 0.5)


@_or_numpy(np.exp)
def exp(x: Value) -> Value:
    return apply("exp2", x * LOG2_E)


def expm1(x: Value) -> Value:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 7)])
    return where(abs(x) < 0.25, series, exp(x) - 1)


def _log(x: Value, less_one: Value) -> Value:
    series = less_one * polynomial(less_one, [(-1) ** n / (n + 1) for n in range(6)])
    return where(abs(less_one) < 0.125, series, apply("log2", x) * math.log(2))


@_or_numpy(np.log)
def log(x: Value) -> Value:
    """A sum of powers that is mostly one term of 1, as in a log-softmax, keeps its other terms."""
    node = x.node
    if not (node.op == "reduce" and node.detail[0] == "sum" and node.operands[0].node.op == "exp2"):
        return _log(x, x - 1)
    ones = (terms := node.operands[0]).equals(1)
    rest, count = (
        make("reduce", [y], node.detail) for y in (where(ones, 0, terms), ones.astype(x.dtype))
    )
    return _log(x, x.onto(rest + (count - 1)))


def log1p(x: Value) -> Value:
    return _log(x + 1, x)


def power(x: Value, y: Value) -> Value:
    """Of floats."""
    if x.is_constant and y.is_constant:
        with np.errstate(all="ignore"):
            return constant(np.power(x.array, y.array))
    magnitude, half = apply("exp2", y * apply("log2", abs(x))), y * 0.5
    negative = where(
        rint(y).equals(y), where(rint(half).equals(half), magnitude, -magnitude), np.nan
    )
    return where(y.equals(0) | x.equals(1), 1, where(x < 0, negative, magnitude))


def whole_power(x: Value, exponent: int) -> Value:
    """For an exponent from 1 up."""
    if exponent == 1:
        return x
    square = whole_power(x * x, exponent // 2)
    return square * x if exponent % 2 else square


def sigmoid(x: Value) -> Value:
    return reciprocal(apply("exp2", x * -LOG2_E) + 1)


def tanh(x: Value) -> Value:
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15])
    return where(abs(x) < 0.125, series, 1 - reciprocal(apply("exp2", x * (2 * LOG2_E)) + 1) * 2)


def erf(x: Value, *, exact: bool = False) -> Value:
    """Unless it is ``exact``, its error near 0 is absolute, which is all that a GELU needs."""
    size = minimum(abs(x), 4)
    magnitude = 1 - apply("exp2", polynomial(size, [0, *(_CLOSER_ERFC if exact else _ERFC)]))
    if exact:
        series = size * (size * size * (-2 / 3 / math.sqrt(math.pi)) + 2 / math.sqrt(math.pi))
        magnitude = where(size < 0.08, series, magnitude)
    return _from_bits(_bits(magnitude) ^ _bits(x) & -(1 << 31))


def _sine(x: Value, phase: float) -> Value:
    """Of ``x + phase * pi``. Where fp32 has too few bits to find the angle, it is NaN."""
    count = apply("round", x * (1 / math.pi) + phase)
    turns = count.astype(x.dtype) - phase
    for part in _PI_PARTS:
        x -= turns * part
    y = x * polynomial(x * x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    return where(abs(turns) < _MOST_HALF_TURNS, where((count & 1).equals(0), y, -y), np.nan)


@_or_numpy(np.sin)
def sin(x: Value) -> Value:
    return _sine(x, 0)


@_or_numpy(np.cos)
def cos(x: Value) -> Value:
    return _sine(x, 0.5)


def atan(x: Value) -> Value:
    small = minimum(abs(x), reciprocal(abs(x)))
    half = divide(small, sqrt(small * small + 1) + 1)  # the tangent of half the angle
    angle = half * polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(8)])
    return where(abs(x) > 1, math.pi / 2 - angle, angle) * sign(x)


def mean(x: Value, axes: Iterable[int], *, exact: bool = False) -> Value:
    total = reduce("sum", x, axes)
    return divide(total, x.size // total.size, exact=exact) if total.size else total


def softmax(x: Value, axis: int) -> Value:
    weights = exp(x - reduce("max", x, [axis]))
    return divide(weights, reduce("sum", weights, [axis]))
