"""Operators that reduce or scan along axes, and the normalisations."""

from collections.abc import Callable, Iterable, Sequence
from math import prod

import numpy as np

from tpugen.compiler.frontends.onnx.registry import Context, axis_of, only_floats, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import pad, reduce
from tpugen.compiler.ir.types import Unsupported, kind_of
from tpugen.compiler.ir.value import Value, constant, filled, positions


def _log_sum_exp(x: Value, axes: Iterable[int]) -> Value:
    peak = reduce(Combine.MAX, only_floats(x), axes)
    peak = f.where(abs(peak) < np.inf, peak, 0)
    return f.log(reduce(Combine.SUM, f.quick_exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda x, axes: reduce(Combine.SUM, x, axes),
    "ReduceMean": f.mean,
    "ReduceProd": lambda x, axes: reduce(Combine.PRODUCT, x, axes),
    "ReduceMax": lambda x, axes: reduce(Combine.MAX, x, axes),
    "ReduceMin": lambda x, axes: reduce(Combine.MIN, x, axes),
    "ReduceL1": lambda x, axes: reduce(Combine.SUM, abs(x), axes),
    "ReduceL2": lambda x, axes: f.sqrt(reduce(Combine.SUM, only_floats(x) * x, axes)),
    "ReduceSumSquare": lambda x, axes: reduce(Combine.SUM, x * x, axes),
    "ReduceLogSum": lambda x, axes: f.log(reduce(Combine.SUM, only_floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _without(x: Value, axes: Sequence[int]) -> Value:
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in axes))


@operator(*_REDUCTIONS)
def reduction(
    c: Context,
    x: Value,
    axes: Value | Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [axis_of(x, axis) for axis in c.integers(axes)]
    chosen = chosen or list(range(0 if noop_with_empty_axes else x.rank))
    result = _REDUCTIONS[c.op](x, chosen)
    return result if keepdims else _without(result, chosen)


def _places(x: Value, axis: int) -> Value:
    return constant(positions(x.shape[axis]), "int32").reshape(
        x.shape[axis], *[1] * (x.rank - axis - 1)
    )


def _place_of(how: Combine, x: Value, axis: int, *, last: bool = False) -> Value:
    wins = x.equals(reduce(how, x, [axis]))
    wins = wins | ~x.equals(x) if kind_of(x.dtype) == "f" else wins
    places = f.where(wins, _places(x, axis), -1 if last else x.shape[axis])
    return reduce(Combine.MAX if last else Combine.MIN, places, [axis])


@operator("ArgMax", "ArgMin")
def arg_extreme(
    c: Context, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_of(x, axis)
    place = _place_of(Combine(c.op[3:].lower()), x, axis, last=bool(select_last_index)).astype(
        "int64"
    )
    return place if keepdims else _without(place, [axis])


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(c: Context, x: Value, axis: int | None = None) -> Value:
    shape, older = x.shape, c.opset < 13  # which takes all later axes too
    axis = axis_of(x, (1 if older else -1) if axis is None else axis)
    x = x.reshape(*shape[:axis], prod(shape[axis:])) if older else x
    if c.op == "Hardmax":
        return (
            _places(x, axis).equals(_place_of(Combine.MAX, x, axis)).astype(x.dtype).reshape(*shape)
        )
    if c.op == "Softmax":
        return f.softmax(x, axis).reshape(*shape)
    x -= reduce(Combine.MAX, x, [axis])
    return (x - f.log(reduce(Combine.SUM, f.quick_exp(x), [axis]))).reshape(*shape)


@operator("CumSum", "CumProd")
def cumulative(c: Context, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    """In as many steps as the axis's length has bits."""
    at, way = axis_of(x, c.static(axis).item()), slice(None, None, -1 if reverse else 1)

    def shifted(y: Value, by: int) -> Value:
        widths = [(by, -by) if other == at else (0, 0) for other in range(y.rank)]
        return pad(y, widths, filled(c.op == "CumProd", y.dtype, ()))

    x = shifted(x.along(at, way), exclusive) if x.size else x
    for bit in range(max(x.shape[at] - 1, 0).bit_length()):
        x = x * shifted(x, 1 << bit) if c.op == "CumProd" else x + shifted(x, 1 << bit)
    return x.along(at, way)


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean, and one over the deviation."""
    centred = x - (mean := f.mean(x, axes))
    inverse = f.rsqrt(f.mean(centred * centred, axes) + epsilon)
    return centred * inverse, mean, inverse


def _by_channel(x: Value, like: Value) -> Value:
    return x.reshape(x.size, *[1] * (like.rank - 2))


@operator("LayerNormalization")
def layer_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y, *statistics = _standardised(x, range(axis_of(x, axis), x.rank), epsilon)
    return [y * scale + (bias or 0), *statistics]


@operator("InstanceNormalization")
def instance_norm(c: Context, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    y = _standardised(x, range(2, x.rank), epsilon)[0]
    return y * _by_channel(scale, x) + _by_channel(bias, x)


@operator("BatchNormalization")
def batch_norm(
    c: Context,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise Unsupported("in training")
    scale, bias, mean, variance = (_by_channel(each, x) for each in parameters)
    gain = f.divide(scale, f.sqrt(variance + epsilon))
    return x * gain + (bias - mean * gain)


@operator("MeanVarianceNormalization")
def mean_variance_norm(c: Context, x: Value, axes: Sequence[int] = (0, 2, 3)) -> Value:
    centred = x - f.mean(x, axes := [axis_of(x, axis) for axis in axes])
    return f.divide(centred, f.sqrt(f.mean(centred * centred, axes)) + 1e-9)


@operator("LpNormalization")
def lp_norm(c: Context, x: Value, axis: int = -1, p: int = 2) -> Value:
    norm = _REDUCTIONS[f"ReduceL{p}"](x, [axis_of(x, axis)])
    return f.where(norm.equals(0), 0, f.divide(x, norm))
