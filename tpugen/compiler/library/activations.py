"""Activations, and the other element-wise functions that front ends share."""

import math
import operator

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.types import kind_of, limits_of
from tpugen.compiler.ir.value import Value, filled

_MOST_MULTIPLIED = 64  # the highest constant power of integers that is done by multiplying
_ERFC_VANISHES = 10  # from here on it is below any normal float32


def relu(x: Value) -> Value:
    return f.maximum(x, 0)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    if kind_of(x.dtype) == "f":
        return f.call(Function.LEAKY_RELU, x, slope)
    return f.where(x < 0, x * slope, x)


def sigmoid(x: Value) -> Value:
    return f.call(Function.SIGMOID, x)


def tanh(x: Value) -> Value:
    return f.call(Function.TANH, x)


def softplus(x: Value) -> Value:
    return f.call(Function.SOFTPLUS, x)


def softsign(x: Value) -> Value:
    return f.divide(x, abs(x) + 1)


def elu(x: Value, alpha: float) -> Value:
    return f.call(Function.ELU, x, alpha)


def hard_sigmoid(x: Value, slope: float, offset: float) -> Value:
    return clip(x * slope + offset, 0, 1)


def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return f.call(Function.GELU_TANH, x)
    return x * 0.5 * (f.call(Function.ERF, x * math.sqrt(0.5)) + 1)


def clip(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    x = x if low is None else f.maximum(x, low)
    return x if high is None else f.minimum(x, high)


def compare(relation: str, a: Value, b: Value) -> Value:
    """``relation`` is eq, ne, lt, le, gt or ge."""
    if relation in ("eq", "ne"):
        return a.equals(b) if relation == "eq" else ~a.equals(b)
    return getattr(operator, relation)(a, b)


def atan2(y: Value, x: Value) -> Value:
    """The signs of zeros count, as in C."""
    (left, below), rise, run = (z.bitcast("int32") < 0 for z in (x, y)), abs(y), abs(x)
    slope = f.where(rise.equals(run), f.sign(rise), f.divide(rise, run))
    angle = f.call(Function.ATAN, slope)
    angle = f.where(left, math.pi - angle, angle)
    return f.where(below, -angle, angle)


def erfc(x: Value) -> Value:
    """With a small relative error in its tail too, where ``1 - erf(x)`` has no digits left.

    For ``t = 2 / (2 + x)``, the logarithm of ``erfc(x) * exp(x * x) / t`` is nearly a polynomial.
    """
    points = np.linspace(0, _ERFC_VANISHES, 200)
    knots = 2 / (2 + points)
    logs = np.log([math.erfc(point) for point in points] / knots) + points**2
    t = f.reciprocal(abs(x) * 0.5 + 1)
    first, *others = np.polyfit(knots, logs, 9)
    total = filled(first, x.dtype, ())
    for coefficient in others:
        total = total * t + coefficient
    tail = f.call(Function.EXP, total - x * x) * t
    return f.where(x < 0, 2 - tail, tail)


def power(x: Value, y: Value, *, wraps: bool = False) -> Value:
    """It has the type of ``x``. With ``wraps``, one that overflows has the right low bits."""
    if kind_of(x.dtype) == "f":
        return f.call(Function.POWER, x, y.astype(x.dtype))
    if y.number in range(1, _MOST_MULTIPLIED):
        return f.whole_power(x, int(y.number)).broadcast(np.broadcast_shapes(x.shape, y.shape))
    if kind_of(y.dtype) == "f":
        return power(x.astype(y.dtype), y).astype(x.dtype)
    # Past the 63rd power, only the exponent's parity can matter to a result that fits. No square is
    # made that is not needed, as it could overflow.
    y, base, result = y.astype(x.dtype), x, filled(1, x.dtype, ())
    most = 63
    if wraps and not x.dtype.endswith("int64"):
        most = int(y.array.max(initial=most)) if y.is_constant else limits_of(y.dtype)[1]
    vanishes = (y < 0) & ((x > 1) | (x < (0 if x.dtype.startswith("u") else -1)))
    bits = f.where((y < 0) | (y > most), (y & 1) | f.where(vanishes, 0, filled(62, y.dtype, ())), y)
    for bit in range(most.bit_length()):
        base = f.whole_power(f.where(bits < 1 << bit, 1, base), 2) if bit else base
        result *= f.where((bits & 1 << bit).equals(0), 1, base)
    return f.where(vanishes, 0, result)


def exp2(x: Value) -> Value:
    return power(filled(2, x.dtype, ()), x)
