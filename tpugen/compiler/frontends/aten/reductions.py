"""Operators that reduce, scan or sort along axes, and the normalisations."""

from collections.abc import Sequence
from math import prod
from typing import Any

from tpugen.compiler.frontends.aten.registry import (
    Context,
    axes_of,
    axis_of,
    operator,
    with_an_axis,
)
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Value, constant
from tpugen.compiler.library.activations import power
from tpugen.compiler.library.axes import (
    by_channel,
    cumulative,
    log_softmax,
    moments,
    standardised,
    without,
)
from tpugen.compiler.library.sorting import place_of, sort

_Dims = Sequence[int] | int | None
_Optional = Value | None
_COMBINES = {
    **dict.fromkeys(("sum", "cumsum"), Combine.SUM),
    **dict.fromkeys(("prod", "cumprod"), Combine.PRODUCT),
    **dict.fromkeys(("amax", "any", "max", "argmax"), Combine.MAX),
    **dict.fromkeys(("amin", "all", "min", "argmin"), Combine.MIN),
}


def _kept(x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return x if keepdim else without(x, axes)


@operator("sum prod amax amin any all mean")
def reduction(
    c: Context, x: Value, dim: _Dims = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    logical = c.op in ("any", "all")  # only these take an empty list for no axis
    x = x.astype("bool" if logical else c.dtype)
    axes = [] if logical and dim in ([], ()) else axes_of(x, dim)
    total = f.mean(x, axes) if c.op == "mean" else reduce(_COMBINES[c.op], x, axes)
    return _kept(total, axes, keepdim)


@operator("max min")
def extreme(c: Context, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    value = reduction(c, x, dim, keepdim)
    return value if dim is None else [value, arg_extreme(c, x, dim, keepdim)]


@operator("argmax argmin")
def arg_extreme(c: Context, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    x = x.astype("int32") if x.dtype == "bool" else x
    if dim is None or not x.rank:
        return place_of(_COMBINES[c.op], x.reshape(x.size), 0).reshape(*[1] * x.rank * keepdim)
    return _kept(place_of(_COMBINES[c.op], x, dim), [axis_of(x, dim)], keepdim)


@operator("var var_mean")
def variance(
    c: Context, x: Value, dim: _Dims = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    _, mean, spread = moments(x, axes := axes_of(x, dim))
    count = prod(x.shape[axis] for axis in axes)
    left = max(count - (1 if correction is None else correction), 0)
    spread = _kept(spread * (count / left if left else float("inf")), axes, keepdim)
    return spread if c.op == "var" else [spread, _kept(mean, axes, keepdim)]


@operator("linalg_vector_norm")
def norm(
    c: Context,
    x: Value,
    ord: float = 2,
    dim: _Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Value:
    x, axes = abs(x), axes_of(x, dim)
    if abs(ord) == float("inf"):
        total = reduce(Combine.MAX if ord > 0 else Combine.MIN, x, axes)
    elif ord:
        total = reduce(Combine.SUM, power(x, c.promoted(ord)), axes)
        total = power(total, c.promoted(1 / ord))
    else:
        total = reduce(Combine.SUM, f.where(x.equals(0), x, 1), axes)
    return _kept(total, axes, keepdim)


@operator("cumsum cumprod")
def running(c: Context, x: Value, dim: int, dtype: Any = None) -> Value:
    x = c.promoted(x)
    return cumulative(_COMBINES[c.op], x, axis_of(x, dim)) if x.rank else x


@operator("sort")
@with_an_axis
def sort_(c: Context, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return sort(x, axis_of(x, dim), descending=descending)


@operator("topk")
@with_an_axis
def top_k(
    c: Context, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return sort(x, axis_of(x, dim), descending=largest, count=k)


@operator("_softmax _log_softmax")
@with_an_axis
def softmax(c: Context, x: Value, dim: int, half_to_float: bool) -> Value:
    return (f.softmax if c.op == "_softmax" else log_softmax)(x, dim)


def _affine(x: Value, weight: _Optional, bias: _Optional) -> Value:
    return x * (weight or 1) + (bias or 0)


@operator("native_layer_norm")
def layer_norm(
    c: Context, x: Value, shape: Sequence[int], weight: _Optional, bias: _Optional, eps: float
) -> list[Value]:
    y, *statistics = standardised(x, range(x.rank - len(shape), x.rank), eps)
    return [_affine(y, weight, bias), *statistics]


@operator("native_group_norm")
def group_norm(
    c: Context, x: Value, weight: _Optional, bias: _Optional, *sizes: Any
) -> list[Value]:
    *_, groups, eps = sizes
    each = prod(x.shape[1:]) // groups
    y, *statistics = standardised(x.reshape(x.shape[0], groups, each), [2], eps)
    weight, bias = (z and by_channel(z, x) for z in (weight, bias))
    return [_affine(y.reshape(*x.shape), weight, bias), *(z[..., 0] for z in statistics)]


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    c: Context, x: Value, weight: _Optional, bias: _Optional, *others: Any
) -> list[Value]:
    mean, variance, _, eps = others
    gain, none = f.rsqrt(variance + eps) * (weight or 1), constant([], "float32")
    return [x * by_channel(gain, x) + by_channel(-mean * gain + (bias or 0), x), none, none]
