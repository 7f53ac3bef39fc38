"""Element-wise functions that the maths library lacks."""

import math

import numpy as np

from tpugen.arch.functions import Function
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Op
from tpugen.compiler.ir.types import Unsupported, kind_of, numpy_type
from tpugen.compiler.ir.value import Value, apply, filled

_MOST_MULTIPLIED = 64  # the highest constant power of integers that is done by multiplying


def leaky_relu(x: Value, slope: Value | float) -> Value:
    if kind_of(x.dtype) == "f":
        return f.call(Function.LEAKY_RELU, x, slope)
    return f.where(x < 0, x * slope, x)


def sigmoid(x: Value) -> Value:
    return f.call(Function.SIGMOID, x)


def tanh(x: Value) -> Value:
    return f.call(Function.TANH, x)


def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return f.call(Function.GELU_TANH, x)
    return x * 0.5 * (f.call(Function.ERF, x * math.sqrt(0.5)) + 1)


def clip(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    x = x if low is None else f.maximum(x, low)
    return x if high is None else f.minimum(x, high)


def atan2(y: Value, x: Value) -> Value:
    """The signs of zeros count, as in C."""
    (left, below), rise, run = (z.bitcast("int32") < 0 for z in (x, y)), abs(y), abs(x)
    slope = f.where(rise.equals(run), f.sign(rise), f.divide(rise, run))
    angle = f.call(Function.ATAN, slope)
    angle = f.where(left, math.pi - angle, angle)
    return f.where(below, -angle, angle)


def power(x: Value, y: Value) -> Value:
    """It has the type of ``x``."""
    if kind_of(x.dtype) == "f":
        return f.call(Function.POWER, x, y.astype(x.dtype))
    if y.number in range(1, _MOST_MULTIPLIED):
        return f.whole_power(x, int(y.number)).broadcast(np.broadcast_shapes(x.shape, y.shape))
    if kind_of(y.dtype) == "f":
        return power(x.astype(y.dtype), y).astype(x.dtype)
    # Past the 63rd power, only the exponent's parity can matter. No square is made that is not
    # needed, as it could overflow.
    y, base, result = y.astype(x.dtype), x, filled(1, x.dtype, ())
    vanishes = (y < 0) & ((x > 1) | (x < -1))
    bits = f.where((y < 0) | (y > 63), (y & 1) | f.where(vanishes, 0, filled(62, y.dtype, ())), y)
    for bit in range(6):
        base = f.whole_power(f.where(bits < 1 << bit, 1, base), 2) if bit else base
        result *= f.where((bits & 1 << bit).equals(0), 1, base)
    return f.where(vanishes, 0, result)


def shifted(op: Op, x: Value, y: Value) -> Value:
    """A shift by the width or more leaves only the sign."""
    if x.dtype.endswith("int64") and not (x.is_constant and y.is_constant) and op is Op.SHL:
        raise Unsupported(f"of {x.dtype}")
    width = 8 * numpy_type(x.dtype).itemsize
    width = width if x.is_constant and y.is_constant else min(width, 32)
    if y.number in range(width):
        return apply(op, x, y)
    emptied = apply(op, apply(op, x, width - 1), 1)
    return f.where((y >= 0) & (y < width), apply(op, x, y), emptied)
