"""Operators that reduce or scan along axes, and the normalisations."""

from collections.abc import Callable, Sequence
from math import prod

from tpugen.compiler.frontends.onnx.registry import Context, axis_of, only_floats, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.value import Value
from tpugen.compiler.library.axes import (
    by_channel,
    cumulative,
    log_softmax,
    log_sum_exp,
    moments,
    standardised,
    without,
)
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.sorting import place_of, sort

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
    "ReduceLogSumExp": lambda x, axes: log_sum_exp(only_floats(x), axes),
}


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
    return result if keepdims else without(result, chosen)


@operator("ArgMax", "ArgMin")
def arg_extreme(
    c: Context, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_of(x, axis)
    how = Combine.MAX if c.op == "ArgMax" else Combine.MIN
    place = place_of(how, x, axis, last=bool(select_last_index)).astype("int64")
    return place if keepdims else without(place, [axis])


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(c: Context, x: Value, axis: int | None = None) -> Value:
    shape, older = x.shape, c.opset < 13  # which takes all later axes too
    axis = axis_of(x, (1 if older else -1) if axis is None else axis)
    x = x.reshape(*shape[:axis], prod(shape[axis:])) if older else x
    if c.op == "Hardmax":
        y = iota(x.shape, axis).equals(place_of(Combine.MAX, x, axis)).astype(x.dtype)
    else:
        y = f.softmax(x, axis) if c.op == "Softmax" else log_softmax(x, axis)
    return y.reshape(*shape)


@operator("TopK")
def top_k(
    c: Context, x: Value, k: Value | int, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    count = k if isinstance(k, int) else c.static(k).item()
    values, places = sort(x, axis_of(x, axis), descending=bool(largest), count=count)
    return [values, places.astype("int64")]


@operator("CumSum", "CumProd")
def running(c: Context, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    at, way = axis_of(x, c.static(axis).item()), slice(None, None, -1 if reverse else 1)
    how = Combine.SUM if c.op == "CumSum" else Combine.PRODUCT
    return cumulative(how, x.along(at, way), at, exclusive=bool(exclusive)).along(at, way)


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
    y, *statistics = standardised(x, range(axis_of(x, axis), x.rank), epsilon)
    return [y * scale + (bias or 0), *statistics]


@operator("InstanceNormalization")
def instance_norm(c: Context, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    y = standardised(x, range(2, x.rank), epsilon)[0]
    return y * by_channel(scale, x) + by_channel(bias, x)


@operator("BatchNormalization")
def batch_norm(
    c: Context,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    scale, bias, mean, variance = (by_channel(each, x) if spatial else each for each in parameters)
    running_moments = []
    if training_mode:
        old, (_, mean, variance) = (mean, variance), moments(x, [0, *range(2, x.rank)])
        pairs = zip(old, (mean, variance), strict=True)
        running_moments = [(a * momentum + b * (1 - momentum)).reshape(a.size) for a, b in pairs]
    gain = f.divide(scale, f.sqrt(variance + epsilon))
    return [x * gain + (bias - mean * gain), *running_moments]


@operator("MeanVarianceNormalization")
def mean_variance_norm(
    c: Context, x: Value, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    centred, _, variance = moments(x, [axis_of(x, axis) for axis in axes])
    return f.divide(centred, f.sqrt(variance) + epsilon)


@operator("LpNormalization")
def lp_norm(c: Context, x: Value, axis: int = -1, p: int = 2) -> Value:
    norm = _REDUCTIONS[f"ReduceL{p}"](x, [axis_of(x, axis)])
    return f.where(norm.equals(0), 0, f.divide(x, norm))
