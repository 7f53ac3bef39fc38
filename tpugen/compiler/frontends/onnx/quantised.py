"""Quantisation. A QLinear operator is its float one, between dequantising and quantising.

Each dequantised value is noted in the context, where a product finds the integers behind it.
"""

from typing import Any

from tpugen.arch.functions import Accuracy
from tpugen.compiler.frontends.onnx.pointwise import converted
from tpugen.compiler.frontends.onnx.products import matmul, multiply_integers
from tpugen.compiler.frontends.onnx.registry import Context, Quantised, axis_of, dtype_of, operator
from tpugen.compiler.frontends.onnx.spatial import conv, conv_arrangement
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine, Op
from tpugen.compiler.ir.structure import reduce, take
from tpugen.compiler.ir.types import Unsupported, kind_of, limits_of
from tpugen.compiler.ir.value import Value, apply, filled, positions
from tpugen.compiler.library.products import matmul_arrangement


def _spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point for each element of ``x``."""
    if block:
        return take(parameter, positions(x.shape[axis]) // block, axis)
    if parameter.size == 1:
        parameter = parameter.reshape()
    elif parameter.rank == 1:
        parameter = parameter.reshape(parameter.size, *[1] * (x.rank - axis_of(x, axis) - 1))
    return parameter.broadcast(x.shape)


def _parts_of(
    x: Value, scale: Value | None, zero: Value | None, axis: int, block: int = 0
) -> Quantised:
    scale = scale and _spread(scale.astype("float32"), x, axis, block)
    scale = scale or filled(1, "float32", x.shape)
    zero = _spread(zero, x, axis, block) if zero else filled(0, x.dtype, x.shape)
    return Quantised(x, scale, zero)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantise(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    parts = _parts_of(x, scale, zero, axis, block_size)
    y = parts.floats().astype(dtype_of(output_dtype) if output_dtype else scale.dtype)
    c.quantised[y] = parts
    return y


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantise(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    offset = _spread(zero, x, axis, block_size) if zero else filled(0, dtype, ())
    accuracy = Accuracy.EXACT if c.options.exact else Accuracy.QUICK
    divisor = _spread(scale.astype("float32"), x, axis, block_size)
    steps = f.divide(x.astype("float32"), divisor, accuracy)
    if c.options.exact:
        steps = steps.astype(dtype_of(precision) if precision else scale.dtype).astype("float32")
    if kind_of(dtype) == "f":
        return converted(steps + offset.astype("float32"), dtype, saturate)
    if dtype.endswith(("32", "64")):
        raise Unsupported(f"to {dtype}")
    offset, (low, high) = offset.astype("int32"), limits_of(dtype)
    whole = f.minimum(f.maximum(apply(Op.ROUND, steps), low - offset), high - offset)
    return (whole + offset).astype(dtype)


@operator("DynamicQuantizeLinear")
def quantise_dynamically(c: Context, x: Value) -> list[Value]:
    low = f.minimum(reduce(Combine.MIN, x, range(x.rank)), 0).reshape()
    high = f.maximum(reduce(Combine.MAX, x, range(x.rank)), 0).reshape()
    scale = f.where(high.equals(low), 1, f.divide(high - low, 255, Accuracy.EXACT))
    zero = apply(Op.ROUND, f.minimum(f.divide(-low, scale, Accuracy.EXACT), 255)).astype("uint8")
    return [quantise(c, x, scale, zero), scale, zero]


@operator("MatMulInteger")
def matmul_integer(
    c: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    operands = _parts_of(a, None, a_zero, -2), _parts_of(b, None, b_zero, -1)
    return multiply_integers(c, matmul_arrangement(a, b), *operands)


@operator("ConvInteger")
def conv_integer(
    c: Context,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **settings: Any,
) -> Value:
    operands = _parts_of(x, None, x_zero, 1), _parts_of(w, None, w_zero, 0)
    return multiply_integers(c, conv_arrangement(x, w, **settings), *operands)


@operator("QLinearMatMul")
def qlinear_matmul(c: Context, *inputs: Value) -> Value:
    a, b = dequantise(c, *inputs[:3], axis=-2), dequantise(c, *inputs[3:6], axis=-1)
    return quantise(c, matmul(c, a, b), *inputs[6:], axis=-2)


def qlinear_bias(inputs: tuple[Value, ...], at: int) -> Value | None:
    """The input ``at``, if there is one. It is in steps of the product of the operands' scales."""
    bias = inputs[at] if at < len(inputs) else None
    return bias and bias.astype("float32") * (inputs[1].reshape() * inputs[4])


@operator("QLinearConv", "com.microsoft.QLinearConv")
def qlinear_conv(c: Context, *inputs: Value, channels_last: int = 0, **settings: Any) -> Value:
    channels = -1 if channels_last else 1
    x = dequantise(c, inputs[0].move(channels, 1), *inputs[1:3])
    w = dequantise(c, *inputs[3:6], axis=0)
    y = conv(c, x, w, qlinear_bias(inputs, 8), **settings)
    return quantise(c, y, *inputs[6:8]).move(1, channels)
