"""Element-wise primitives, and reductions."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from tpugen.arch.errors import InputError
from tpugen.arch.functions import Accuracy, Function
from tpugen.arch.vector import Op
from tpugen.compiler.frontends.pallas import scalars, tiles
from tpugen.compiler.frontends.pallas.syntax import Equation, Name
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.ir.types import INFINITY_BITS, kind_of, numpy_type
from tpugen.kernels import lang as tl
from tpugen.kernels.lang.arrays import SIGN, Array, Call, apply, lift, promote, sharpened
from tpugen.kernels.lang.maths import EXACT_IF_ASKED, ROUNDINGS

_FUNCTIONS = {x.value: x for x in Function if x.operands == 1}
_FUNCTIONS |= {"logistic": Function.SIGMOID, "pow": Function.POWER, "div": Function.DIVIDE}
_SMALLEST, _ONE = 0x0080_0000, 0x3F80_0000  # the bits of the least normal float32, and of 1


def _logical_shift(x: Array, by: Array) -> Array:
    return tl.where((by & ~31) == 0, x >> by & ~(lift(SIGN) >> by << 1), 0)


def _power(x: Array, exponent: int) -> Array:
    if exponent < 0:
        return 1.0 / _power(x, -exponent)
    if exponent < 2:
        return x if exponent else lift(1, kind_of(x.dtype) == "f")
    half = _power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def _select(which: Array, first: Array, *others: Array) -> Array:
    for number, x in enumerate(others, 1):
        first = tl.where(which if which.dtype == "bool" else which == number, x, first)
    return first


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{x: getattr(operator, x) for x in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{x: getattr(operator, x) for x in ("lt", "le", "gt", "ge", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda x: ~x,
    "min": tl.minimum,
    "max": tl.maximum,
    "clamp": lambda low, x, high: tl.clip(x, low, high),
    "select_n": _select,
    "square": lambda x: x * x,
    "sign": lambda x: tl.where(x > 0, 1, tl.where(x < 0, -1, x)),
    "is_finite": lambda x: abs(x) < float("inf"),
    "shift_left": lambda x, by: tl.where((by & ~31) == 0, x << by, 0),
    "shift_right_arithmetic": lambda x, by: x >> tl.where((by & ~31) == 0, by, 31),
    "shift_right_logical": _logical_shift,
    "exp2": tl.exp2,
    "rsqrt": tl.rsqrt,
    "reciprocal": tl.reciprocal,
}


def typed(x: Array, dtype: str) -> Array:
    if dtype == "bool":
        return x if x.dtype == "bool" else x != 0
    return x.astype(dtype)


def _called(t: Tracer, function: Function, *operands: Array) -> Array:
    if function is Function.DIVIDE and not t.exact:
        x, y = operands
        if tiles.bits_of(x) == _ONE:
            return tl.reciprocal(y)
        if x.columns.most > 1 == y.columns.most:  # as a TPU divides, and once for each row
            return x * tl.reciprocal(y)
    exact = t.exact and function in EXACT_IF_ASKED
    call = Call(function, Accuracy.EXACT if exact else Accuracy.CLOSE)
    operands = sharpened(*operands) if function in ROUNDINGS else operands
    return apply(call, "float32", *promote(*operands, as_float=True)[0])


def _quotient(t: Tracer, e: Equation, x: Array, y: Array) -> Array:
    """Of integers. The vector unit has no divider, so it takes only a power of two."""
    if (divisor := tiles.bits_of(y) or 0).bit_count() != 1 or divisor == SIGN:
        raise InputError("an array of integers can be divided only by a constant power of two")
    quotient = x + (x >> 31 & divisor - 1) >> divisor.bit_length() - 1
    return quotient if e.name == "div" else x - quotient * y


def _formula(t: Tracer, e: Equation) -> Callable[..., Array]:
    match e.name:
        case "div" | "rem" if kind_of(e.results[0].dtype) == "i":
            return partial(_quotient, t, e)
        case "integer_pow":
            return lambda x: _power(x, e.settings["y"])
        case "round" if e.settings["rounding_method"].name == "TO_NEAREST_EVEN":
            return partial(_called, t, Function.NEAREST)
        case name if name in _FUNCTIONS:
            return partial(_called, t, _FUNCTIONS[name])
        case name if name in _OPERATIONS:
            return _OPERATIONS[name]
    raise InputError("it is not supported for floats, or with that rounding")


def _wrapped(x: Any, dtype: str) -> Any:
    if isinstance(x, Tile):
        return x.with_array(x.array.astype(dtype))
    return scalars.narrowed(x, dtype)


# A byte lies in a word, whose upper bits must be those that the shift brings in.
_BYTES_SHIFTED_AS = {
    ("shift_right_logical", "int8"): "uint8",
    ("shift_right_arithmetic", "uint8"): "int8",
}
ELEMENTWISE = {*_OPERATIONS, *_FUNCTIONS, *scalars.OPERATIONS, "integer_pow", "round"}


@rule(" ".join(ELEMENTWISE))
def elementwise(t: Tracer, e: Equation, *operands: Any) -> Any:
    (result,) = e.results
    if as_type := _BYTES_SHIFTED_AS.get((e.name, result.dtype)):
        operands = _wrapped(operands[0], as_type), operands[1]
    divides = e.name in ("div", "rem") and not result.shape and kind_of(result.dtype) == "i"
    if divides or (e.name in scalars.OPERATIONS and not any(isinstance(x, Tile) for x in operands)):
        if result.dtype == "bool" and e.name == "not":
            return operands[0] ^ 1
        value = scalars.OPERATIONS[e.name](*map(t.scalar, operands))
        return scalars.narrowed(value, result.dtype)
    given = [tiles.broadcast(x, result.shape) for x in map(t.tile, operands, e.operands)]
    upright = all(x.upright or x.is_uniform for x in given) and any(x.upright for x in given)
    arrays = (x.array if upright else tiles.flat(x).array for x in given)
    return Tile(typed(_formula(t, e)(*arrays), result.dtype), result.shape, upright)


@rule("constant")
def constant(t: Tracer, e: Equation) -> Any:
    value = e.settings["value"]
    return Tile(lift(float(value)), ()) if kind_of(e.results[0].dtype) == "f" else int(value)


@rule("convert_element_type")
def convert(t: Tracer, e: Equation, x: Any) -> Any:
    (source,), (result,) = e.operands, e.results
    if source.dtype == result.dtype:
        return x
    if not isinstance(x, Tile) and kind_of(result.dtype) != "f":
        return scalars.differ(x, 0) if result.dtype == "bool" else scalars.narrowed(x, result.dtype)
    if (x := t.tile(x, source)).rounded is not None and result.dtype == "bf16":
        return x.with_array(x.rounded)
    if kind_of(source.dtype) == "f" and kind_of(result.dtype) == "i":
        return x.with_array(x.array.astype(result.dtype, saturate=True))
    return x.with_array(typed(x.array, result.dtype))


@rule("bitcast_convert_type bitcast")
def bitcast(t: Tracer, e: Equation, x: Any) -> Tile:
    if not {e.operands[0].dtype, e.results[0].dtype} <= {"float32", "int32"}:
        raise InputError("only float32 and int32 can be read as each other")
    x = t.tile(x, e.operands[0])
    return x.with_array(x.array.bitcast(e.results[0].dtype))


@rule("multiple_of")
def multiple_of(t: Tracer, e: Equation, x: Any) -> Any:
    """It tells the engines that they may use a slice where it lies."""
    (factor, *_) = e.settings["values"]
    shift = (factor & -factor).bit_length() - 1
    return x if isinstance(x, Tile | int) or not shift else t.scalar(x) >> shift << shift


def _feeds_products(name: Name, readers: list[Equation]) -> bool:
    return name.dtype == "float32" and all(
        x.name == "dot_general" or x.settings.get("new_dtype") == numpy_type("bf16")
        for x in readers
    )


def keep_for_later(t: Tracer, e: Equation, name: Name, x: Array) -> None:
    """``e`` is about to compute an operand. If others need that too, the same pass stores it."""
    later = name.readers[name.readers.index(e) + 1 :]
    if not later or t.is_cheap(x):
        return
    if not _feeds_products(name, later) or t.exact:
        t.lowering.keep(x)
    else:
        t.lowering.keep(rounded := x.astype("bf16"))
        t.values[name] = replace(t.values[name], rounded=rounded)


_REDUCTIONS = {"sum": "sum", "max": "max", "min": "min", "or": "max", "and": "min"}


def _without_gain(t: Tracer, x: Array) -> tuple[Array, Array | None]:
    """A positive factor keeps the order of numbers, so it can wait until the highest is found."""
    if x.kind is Op.FMUL and not t.lowering.stored(x):
        for term, gain in (x.operands, x.operands[::-1]):
            if _SMALLEST <= (tiles.bits_of(gain) or 0) < INFINITY_BITS:
                return term, gain
    return x, None


def _reduced(x: Tile, axes: list[int], how: str) -> Tile:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, count = tuple(x.shape[n] for n in kept), prod(x.shape[n] for n in axes)
    if count == 1:
        return tiles.reshaped(x, shape)
    if not kept:
        by_row = getattr(tiles.whole(x), how)(1)
        return Tile(getattr(by_row, how)(0), ())
    if kept == [len(x.shape) - 1]:
        return Tile(getattr(tiles.whole(tiles.flat(x)), how)(0), shape)
    rows = tiles.reshaped(tiles.transposed(x, [*kept, *axes]), (prod(shape), count))
    return Tile(getattr(tiles.whole(tiles.flat(rows)), how)(1), shape, upright=True)


@rule(" ".join(f"reduce_{how}" for how in _REDUCTIONS))
def reduction(t: Tracer, e: Equation, x: Any) -> Tile:
    if e.name in ("reduce_or", "reduce_and") and e.results[0].dtype != "bool":
        raise InputError("it is supported only for bools")
    x, how = t.tile(x, e.operands[0]), _REDUCTIONS[e.name.removeprefix("reduce_")]
    term, gain = _without_gain(t, x.array) if how != "sum" else (x.array, None)
    total = _reduced(x.with_array(term), sorted(e.settings["axes"]), how)
    keep_for_later(t, e, e.operands[0], x.array)
    array = total.array if gain is None else total.array * gain
    return total.with_array(typed(array, e.results[0].dtype))
