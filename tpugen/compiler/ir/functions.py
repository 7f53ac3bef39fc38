"""Functions of values. Those of floats are the maths library's, and the rest are built here."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.ir.operations import Call, Combine, Op
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import Unsupported, kind_of
from tpugen.compiler.ir.value import Node, Value, apply, constant, filled


def call(function: Function, *operands: Any, accuracy: Accuracy = Accuracy.CLOSE) -> Value:
    """A later pass may find that it must be exact, unless the caller asks for it to be quick."""
    return apply(Call(function, accuracy), *operands)


def is_call(node: Node, function: Function) -> bool:
    return isinstance(node.op, Call) and node.op.function is function


def where(condition: Value, yes: Any, no: Any) -> Value:
    return apply(Op.SELECT, condition, yes, no)


def minimum(a: Value, b: Any) -> Value:
    return apply(Op.MIN, a, b)


def maximum(a: Value, b: Any) -> Value:
    return apply(Op.MAX, a, b)


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1 if x.dtype != "uint8" else 0, x))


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
        part, last = apply(Op.SHR, x, shift), shift + bits >= 32
        total = reduce(Combine.SUM, part if last else part & (1 << bits) - 1, axes) + carry
        digits.append(total if last else total & (1 << bits) - 1)
        carry = apply(Op.SHR, total, bits)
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
        part = divide(rest := apply(Op.SHL, rest, bits) + digit, count)
        floor, rest = apply(Op.SHL, floor, bits) + part, rest - part * count
    return (floor + (negative & (rest > 0)).astype("int32")).astype(x.dtype)


def softmax(x: Value, axis: int) -> Value:
    weights = quick_exp(x - reduce(Combine.MAX, x, [axis]))
    return divide(weights, reduce(Combine.SUM, weights, [axis]), Accuracy.QUICK)
