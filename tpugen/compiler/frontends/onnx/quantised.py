"""Quantisation. A QLinear operator is its float one, between dequantising and quantising.

Each dequantised value is noted in the context, where a product finds the integers behind it.
"""

from typing import Any

import numpy as np

from tpugen.arch.functions import Accuracy, Function
from tpugen.compiler.frontends.onnx.products import (
    gemm,
    matmul,
    matmul_arrangement,
    multiply_integers,
)
from tpugen.compiler.frontends.onnx.registry import Context, Quantised, axis_of, dtype_of, operator
from tpugen.compiler.frontends.onnx.spatial import conv, conv_arrangement
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine, Op
from tpugen.compiler.ir.structure import concatenate, reduce, take
from tpugen.compiler.ir.types import Unsupported, numpy_type
from tpugen.compiler.ir.value import Value, apply, filled, positions


def _spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point for each element of ``x``."""
    if block:
        return take(parameter, positions(x.shape[axis]) // block, axis)
    if parameter.size == 1:
        parameter = parameter.reshape()
    elif parameter.rank == 1:
        parameter = parameter.reshape(parameter.size, *[1] * (x.rank - axis_of(x, axis) - 1))
    return parameter.broadcast(x.shape)


def _parts(
    x: Value, scale: Value | None, zero: Value | None, axis: int, block: int = 0
) -> Quantised:
    scale = _spread(scale, x, axis, block) if scale else filled(1, "float32", x.shape)
    return Quantised(
        x, scale, _spread(zero, x, axis, block) if zero else filled(0, x.dtype, x.shape)
    )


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
    parts = _parts(x, scale, zero, axis, block_size)
    y = (x.astype("float32") - parts.zero.astype("float32")) * parts.scale.astype("float32")
    y = y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)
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
    if precision and dtype_of(precision) != "float32":
        raise Unsupported(f"in the precision of {dtype_of(precision)}")
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    if dtype not in ("int8", "uint8"):
        raise Unsupported(f"to {dtype}")
    offset = _spread(zero, x, axis, block_size) if zero else filled(0, dtype, ())
    accuracy = Accuracy.EXACT if c.options.exact else Accuracy.QUICK
    steps = f.divide(x.astype(scale.dtype), _spread(scale, x, axis, block_size), accuracy)
    offset, limits = offset.astype("int32"), np.iinfo(numpy_type(dtype))
    whole = f.minimum(f.maximum(apply(Op.ROUND, steps), limits.min - offset), limits.max - offset)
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
    operands = _parts(a, None, a_zero, -2), _parts(b, None, b_zero, -1)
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
    operands = _parts(x, None, x_zero, 1), _parts(w, None, w_zero, 0)
    return multiply_integers(c, conv_arrangement(x, w, **settings), *operands)


@operator("QLinearMatMul")
def qlinear_matmul(c: Context, *inputs: Value) -> Value:
    a, b = dequantise(c, *inputs[:3], axis=-2), dequantise(c, *inputs[3:6], axis=-1)
    return quantise(c, matmul(c, a, b), *inputs[6:], axis=-2)


def _bias(inputs: tuple[Value, ...], bias: Value | None) -> Value | None:
    """It is in steps of the product of the operands' scales."""
    return bias and bias.astype("float32") * (inputs[1].reshape() * inputs[4])


@operator("QLinearConv")
def qlinear_conv(c: Context, *inputs: Value, **settings: Any) -> Value:
    x, w = dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6], axis=0)
    y = conv(c, x, w, _bias(inputs, next(iter(inputs[8:]), None)), **settings)
    return quantise(c, y, *inputs[6:8])


# ONNX Runtime's quantiser writes the rest beside ONNX's own QLinear operators.
@operator("com.microsoft.QGemm")
def qgemm(
    c: Context, *inputs: Value, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    a, b = dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6], axis=1 - transB)
    y = gemm(c, a, b, _bias(inputs, next(iter(inputs[6:]), None)), alpha, alpha, transA, transB)
    return quantise(c, y, *inputs[7:]) if any(inputs[7:]) else y


@operator("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(c: Context, *inputs: Value) -> Value:
    a, b = dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6])
    return quantise(c, a + b if c.op == "QLinearAdd" else a * b, *inputs[6:])


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(c: Context, *inputs: Value) -> Value:
    return quantise(c, f.call(Function.SIGMOID, dequantise(c, *inputs[:3])), *inputs[3:])


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_pool(c: Context, *inputs: Value, channels_last: int = 0) -> Value:
    x = dequantise(c, *inputs[:3])
    return quantise(c, f.mean(x, range(2 - channels_last, x.rank - channels_last)), *inputs[3:])


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(c: Context, *inputs: Value, axis: int) -> Value:
    pieces = [dequantise(c, *inputs[at : at + 3]) for at in range(2, len(inputs), 3)]
    return quantise(c, concatenate(pieces, axis), *inputs[:2])
