"""Functions of values. Those of floats are the maths library's, and the rest are built here."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.operations import Call, Cast, Combine, Op
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import INFINITY_BITS, SIGN_BIT, Unsupported, kind_of
from tpugen.compiler.ir.value import Node, Value, apply, constant, filled


def call(function: Function, *operands: Any, accuracy: Accuracy = Accuracy.CLOSE) -> Value:
    """A later pass may find that it must be exact, unless the caller asks for it to be quick."""
    return apply(Call(function, accuracy), *operands)


def is_call(node: Node, function: Function) -> bool:
    return isinstance(node.op, Call) and node.op.function is function


def unrounded(x: Value) -> Value:
    """A float32 as it was before the model rounded it to 16 bits, if it did."""
    if x.node.op != Cast("float32"):
        return x
    (short,) = x.node.operands
    if short.node.op not in (Cast("bf16"), Cast("float16")):
        return x
    return x.onto(short.onto(short.node.operands[0].astype("float32")))


def where(condition: Value, yes: Any, no: Any) -> Value:
    return apply(Op.SELECT, condition, yes, no)


def minimum(a: Value, b: Any) -> Value:
    return apply(Op.MIN, a, b)


def maximum(a: Value, b: Any) -> Value:
    return apply(Op.MAX, a, b)


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, 0 if x.dtype.startswith("u") else -1, x))


def is_nan(x: Value) -> Value:
    return ~x.equals(x)


def rsqrt(x: Value) -> Value:
    return apply(Op.RSQRT, x)


def sqrt(x: Value) -> Value:
    return call(Function.SQRT, x)


def log(x: Value) -> Value:
    return call(Function.LOG, x)


def quick_exp(x: Value) -> Value:
    return call(Function.EXP, x, accuracy=Accuracy.QUICK)


def divide(a: Value, b: Any, accuracy: Accuracy = Accuracy.CLOSE) -> Value:
    """Integers truncate."""
    if kind_of(a.dtype) == "f":
        return call(Function.DIVIDE, a, b, accuracy=accuracy)
    b = b if isinstance(b, Value) else constant(b, a.dtype)
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return constant((a.array - np.fmod(a.array, b.array)) // b.array)
    if a.dtype == "uint32":
        return _divide_unsigned(a, b)
    quotient = _divide_words(a.astype("int32"), b.astype("int32")).astype(a.dtype)
    if a.dtype != "int64" or b.number not in (None, -1):
        return quotient
    negated = b.equals(-1)  # which alone can overflow
    return where(negated, -where(negated, a, 0), quotient)


def _divide_words(a: Value, b: Value) -> Value:
    """Two estimates in floats come within one, and the remainder says which way."""
    inverse = apply(Op.RECIPROCAL, b.astype("float32"))
    near = (a.astype("float32") * inverse).astype("int32")
    near += ((a - near * b).astype("float32") * inverse).astype("int32")
    rest, step = a - near * b, sign(a) * sign(b)
    too_far, too_short = sign(rest) * sign(a) < 0, -abs(rest) <= -abs(b)
    return near + where(too_far, -step, where(too_short, step, 0))


def _divide_unsigned(a: Value, b: Value) -> Value:
    """Half of ``a`` fits an int32. So does ``b``, unless the quotient is at most 1."""
    halved = _divide_words((a >> 1).astype("int32"), b.astype("int32")).astype(a.dtype)
    near = where(b < 1 << 31, halved + halved, 0)
    return near + (a - near * b >= b).astype(a.dtype)


def reciprocal(x: Value) -> Value:
    return divide(filled(1, x.dtype, ()), x)


def remainder(a: Value, b: Value, *, sign_of_divisor: bool) -> Value:
    """It is exact. Its sign is that of ``a``, as in C, or else of ``b``, as in Python."""
    dtype = a.dtype
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return constant((np.mod if sign_of_divisor else np.fmod)(a.array, b.array), dtype)
    if kind_of(dtype) == "f":
        rest = _float_remainder(a, b)
    else:  # a remainder fits, though a quotient may wrap
        a, b = (x.astype("uint32" if dtype == "uint32" else "int32") for x in (a, b))
        rest = a - divide(a, b) * b
    if sign_of_divisor:
        rest = where(sign(rest) * sign(b) < 0, rest + b, rest)
    return rest.astype(dtype)


def _float_remainder(a: Value, b: Value) -> Value:
    """Long division of the significands, seven bits in each pass, for as long as any needs it."""
    x, y = (abs(z).bitcast("int32") for z in (a, b))
    (top, rest), (bottom, divisor) = ((z >> 23, z & 0x7F_FFFF | 1 << 23) for z in (x, y))
    invalid = (top > 254) | (bottom < 1) | (y > INFINITY_BITS)
    inverse = apply(Op.RECIPROCAL, divisor.astype("float32"))

    def shifted(step: Pass, rest: Value, left: Value) -> Outcome:
        bits = minimum(left, 7)
        rest <<= bits
        rest -= apply(Op.ROUND, rest.astype("float32") * inverse) * divisor
        left -= bits
        more = reduce(Combine.MAX, left, range(left.rank)) > 0
        return Outcome([where(rest < 0, rest + divisor, rest), left], again=more)

    left = where(invalid, 0, maximum(top - bottom, 0))
    rest, _ = repeat(shifted, [rest.broadcast(left.shape), left], most=37)
    unit = (y & INFINITY_BITS).bitcast("float32")
    size = (rest.astype("float32") * 2.0**-23 * unit).bitcast("int32")
    signed = (size | a.bitcast("int32") & SIGN_BIT).bitcast("float32")
    return where(invalid, np.nan, where(x < y, a, signed))


def whole_power(x: Value, exponent: int) -> Value:
    """For an exponent from 1 up."""
    if exponent == 1:
        return x
    square = whole_power(x * x, exponent // 2)
    return square * x if exponent % 2 else square


def wide_sum(x: Value, axes: Sequence[int]) -> tuple[list[Value], int]:
    """The sum of 32-bit integers, which cannot overflow: its digits, lowest first, and their bits.

    The last digit has the sign, and all that the others leave.
    """
    if (bits := 31 - prod(x.shape[axis] for axis in axes).bit_length()) < 1:
        raise Unsupported("of so many integers")
    x, digits, carry = x.astype("int32"), [], filled(0, "int32", ())
    for shift in range(0, 32, bits):
        part, last = x >> shift, shift + bits >= 32
        total = reduce(Combine.SUM, part if last else part & (1 << bits) - 1, axes) + carry
        digits.append(total if last else total & (1 << bits) - 1)
        carry = total >> bits
    return digits, bits


def mean(x: Value, axes: Iterable[int]) -> Value:
    """That of integers truncates."""
    axes = sorted({axis % x.rank for axis in axes})
    total, count = reduce(Combine.SUM, x, axes), prod(x.shape[axis] for axis in axes)
    if kind_of(x.dtype) == "f" or not x.size or count == 1:
        return divide(total, count) if total.size else total
    if x.is_constant:
        exact = x.array.astype(object).sum(tuple(axes), keepdims=True)
        return constant(np.sign(exact) * (abs(exact) // count), x.dtype)
    (*digits, rest), bits = wide_sum(x, axes)
    # Long division. The first digit is raised so that none is negative, and the floor is found.
    negative, raised = rest < 0, 1 << 31 - bits * len(digits)
    floor = divide(rest := rest + raised * count, count)
    floor, rest = floor - raised, rest - floor * count
    for digit in reversed(digits):
        part = divide(rest := (rest << bits) + digit, count)
        floor, rest = (floor << bits) + part, rest - part * count
    return (floor + (negative & (rest > 0)).astype("int32")).astype(x.dtype)


def softmax(x: Value, axis: int) -> Value:
    weights = quick_exp(x - reduce(Combine.MAX, x, [axis]))
    return divide(weights, reduce(Combine.SUM, weights, [axis]), Accuracy.QUICK)
