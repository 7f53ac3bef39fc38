"""What each operation gives, in NumPy, for operands that are known when a model is compiled."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.functions import Function
from tpugen.compiler.ir import numpy_type
from tpugen.compiler.strides import Shape
from tpugen.models.numbers import to_bf16, to_fp8

_INT32 = np.iinfo(np.int32)


def _to_int32(x: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(x.astype(np.float64))).clip(_INT32.min, _INT32.max)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "exp2": np.exp2,
    "log2": np.log2,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": _to_int32,
    "requantize": lambda x, multiplier, shift: _to_int32(x * 1.0 * multiplier / 2.0**shift),
    "select": np.where,
    "copy": lambda x: x,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x: getattr(np, x) for x in Function if hasattr(np, x)},
    Function.NEAREST: np.rint,
    Function.ERF: np.vectorize(math.erf, otypes=[float]),
    Function.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Function.SOFTPLUS: lambda x: np.logaddexp(x, 0),
    Function.GELU_TANH: lambda x: x / (1 + np.exp(math.sqrt(8 / math.pi) * -(x + 0.044715 * x**3))),
    Function.LEAKY_RELU: lambda x, slope: np.where(x < 0, x * slope, x),
    Function.ELU: lambda x, alpha: np.where(x < 0, np.expm1(x) * alpha, x),
}
_REDUCTIONS = {"sum": np.sum, "product": np.prod, "max": np.max, "min": np.min}


def fold(
    op: str, arrays: Sequence[np.ndarray], detail: Any, dtype: str, shape: Shape
) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = np.asarray(_compute(op, arrays, detail, shape))
        return np.asarray(result.astype(numpy_type(dtype), copy=False), order="C")


def _compute(op: str, arrays: Sequence[np.ndarray], detail: Any, shape: Shape) -> Any:
    x = arrays[0]
    match op:
        case "cast" if detail == "bf16":
            return to_bf16(x)
        case "cast":
            return to_fp8(x, ml_dtypes.float8_e4m3fn, saturate=True) if detail == "fp8_e4m3" else x
        case "bitcast":
            return x.view(numpy_type(detail))
        case "reduce":
            return _REDUCTIONS[detail[0]](x, axis=detail[1], keepdims=True)
        case "contract":
            batch, rows = detail
            a = x.reshape(*x.shape[:batch], int(np.prod(x.shape[batch : batch + rows])), -1)
            b = arrays[1].reshape(*arrays[1].shape[: batch + 1], -1).swapaxes(-1, -2)
            wide = np.int64 if x.dtype.kind in "iu" else np.float64
            return (a.astype(wide) @ b.astype(wide)).reshape(shape)
        case "mosaic":
            whole = np.empty(shape, x.dtype)
            for piece, corner in zip(arrays, detail[1], strict=True):
                whole[tuple(slice(i, i + n) for i, n in zip(corner, piece.shape, strict=True))] = (
                    piece
                )
            return whole
        case "gather":
            check_indices(arrays[1], x.shape[1])
            return x[:, arrays[1]]
        case "lookup":
            return detail[x.astype(np.uint8)]
    if op in _FUNCTIONS:  # in float64, so that the result is rounded once
        return _FUNCTIONS[op](*(x.astype(np.float64) for x in arrays))
    return _ELEMENTWISE[op](*arrays)


def check_indices(ids: np.ndarray, extent: int) -> None:
    if (outside := ids[(ids < 0) | (ids >= extent)]).size:
        raise InputError(f"an index is out of range for an axis of {extent}: {outside[0]}")
