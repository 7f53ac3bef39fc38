"""What each operation gives, in NumPy, for operands that are known when a model is compiled."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.functions import Function
from tpugen.compiler.ir.operations import (
    COMBINING,
    Bitcast,
    Call,
    Cast,
    Combine,
    Concatenate,
    Contract,
    Gather,
    Lookup,
    Op,
    Operation,
    Reduce,
    Scatter,
    name_of,
)
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import HELD_AS, Unsupported, numpy_type
from tpugen.models.numbers import to_bf16, to_fp8

_INT32 = np.iinfo(np.int32)


def _to_int32(x: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(x.astype(np.float64))).clip(_INT32.min, _INT32.max)


_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.RECIPROCAL: np.reciprocal,
    Op.RSQRT: lambda x: 1 / np.sqrt(x),
    Op.ROUND: _to_int32,
    Op.REQUANTIZE: lambda x, multiplier, shift: _to_int32(x * 1.0 * multiplier / 2.0**shift),
    Op.SELECT: np.where,
    Op.COPY: lambda x: x,
}
_FUNCTIONS: dict[Function, Callable[..., Any]] = {
    **{x: getattr(np, x) for x in Function if hasattr(np, x)},
    Function.NEAREST: np.rint,
    Function.ERF: np.vectorize(math.erf, otypes=[float]),
    Function.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Function.SOFTPLUS: lambda x: np.logaddexp(x, 0),
    Function.GELU_TANH: lambda x: x / (1 + np.exp(math.sqrt(8 / math.pi) * -(x + 0.044715 * x**3))),
    Function.GELU_BF16: np.vectorize(lambda x: x * math.erfc(-x / 2**0.5) / 2, otypes=[float]),
    Function.LEAKY_RELU: lambda x, slope: np.where(x < 0, x * slope, x),
    Function.ELU: lambda x, alpha: np.where(x < 0, np.expm1(x) * alpha, x),
}
_REDUCTIONS = {
    Combine.SUM: np.sum,
    Combine.PRODUCT: np.prod,
    Combine.MAX: np.max,
    Combine.MIN: np.min,
}


def fold(op: Operation, arrays: Sequence[np.ndarray], dtype: str, shape: Shape) -> np.ndarray:
    # NumPy does little with integers of under a byte.
    arrays = [x.astype(np.int8) if HELD_AS.get(x.dtype.name) == "int8" else x for x in arrays]
    with np.errstate(all="ignore"):
        result = np.asarray(_compute(op, arrays, shape))
        return np.asarray(result.astype(numpy_type(dtype), copy=False), order="C")


def _compute(op: Operation, arrays: Sequence[np.ndarray], shape: Shape) -> Any:
    x = arrays[0]
    match op:
        case Op():
            return _ELEMENTWISE[op](*arrays)
        case Call(function):  # in float64, so that the result is rounded once
            return _FUNCTIONS[function](*(x.astype(np.float64) for x in arrays))
        case Cast("bf16"):
            return to_bf16(x)
        case Cast(dtype, saturate) if "8_" in dtype or "4_" in dtype:
            return to_fp8(x, numpy_type(dtype), saturate=saturate)
        case Cast():
            return x
        case Bitcast(dtype):
            return x.view(numpy_type(dtype))
        case Reduce(how, axes):
            return _REDUCTIONS[how](x, axis=axes, keepdims=True)
        case Contract(batch, rows):
            a = x.reshape(*x.shape[:batch], int(np.prod(x.shape[batch : batch + rows])), -1)
            b = arrays[1].reshape(*arrays[1].shape[: batch + 1], -1).swapaxes(-1, -2)
            wide = np.int64 if x.dtype.kind in "iu" else np.float64
            return (a.astype(wide) @ b.astype(wide)).reshape(shape)
        case Concatenate(_, corners):
            whole = np.empty(shape, x.dtype)
            for piece, corner in zip(arrays, corners, strict=True):
                whole[tuple(slice(i, i + n) for i, n in zip(corner, piece.shape, strict=True))] = (
                    piece
                )
            return whole
        case Gather():
            check_indices(arrays[1], x.shape[1])
            return x[:, arrays[1]]
        case Scatter(how):
            check_indices(arrays[1], x.shape[1])
            whole, places = x.copy(), (slice(None), arrays[1])
            if how:
                _ELEMENTWISE[COMBINING[how]].at(whole, places, arrays[2])  # pyright: ignore[reportFunctionMemberAccess]
            else:
                whole[places] = arrays[2]
            return whole
        case Lookup(table):
            return table[x.astype(np.uint8)]
    raise Unsupported(f"{name_of(op)} of constants")


def check_indices(ids: np.ndarray, extent: int) -> None:
    if (outside := ids[(ids < 0) | (ids >= extent)]).size:
        raise InputError(f"an index is out of range for an axis of {extent}: {outside[0]}")
