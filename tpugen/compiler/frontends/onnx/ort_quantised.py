"""What ONNX Runtime's quantisers write, beside ONNX's own operators."""

from typing import Any

import numpy as np

from tpugen.compiler.frontends.onnx import indexing, ort_fused, recurrent, spatial
from tpugen.compiler.frontends.onnx.products import gemm, matmul, packed
from tpugen.compiler.frontends.onnx.quantised import (
    dequantise,
    qlinear_bias,
    quantise,
    quantise_dynamically,
)
from tpugen.compiler.frontends.onnx.reductions import softmax
from tpugen.compiler.frontends.onnx.registry import Context, Quantised, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.structure import concatenate, take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, filled, positions
from tpugen.compiler.library.activations import leaky_relu, sigmoid


@operator("com.microsoft.QGemm")
def qgemm(
    c: Context, *inputs: Value, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    a, b = dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6], axis=1 - transB)
    y = gemm(c, a, b, qlinear_bias(inputs, 6), alpha, alpha, transA, transB)
    return quantise(c, y, *inputs[7:]) if any(inputs[7:]) else y


@operator("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(c: Context, *inputs: Value) -> Value:
    a, b = dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6])
    return quantise(c, a + b if c.op == "QLinearAdd" else a * b, *inputs[6:])


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(c: Context, *inputs: Value) -> Value:
    return quantise(c, sigmoid(dequantise(c, *inputs[:3])), *inputs[3:])


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_pool(c: Context, *inputs: Value, channels_last: int = 0) -> Value:
    x = dequantise(c, *inputs[:3])
    return quantise(c, f.mean(x, range(2 - channels_last, x.rank - channels_last)), *inputs[3:])


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(c: Context, *inputs: Value, axis: int) -> Value:
    pieces = [dequantise(c, *inputs[at : at + 3]) for at in range(2, len(inputs), 3)]
    return quantise(c, concatenate(pieces, axis), *inputs[:2])


@operator("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(c: Context, *inputs: Value, alpha: float = 0.01) -> Value:
    return quantise(c, leaky_relu(dequantise(c, *inputs[:3]), alpha), *inputs[3:])


@operator("com.microsoft.QLinearWhere")
def qlinear_where(c: Context, condition: Value, *inputs: Value) -> Value:
    chosen = f.where(condition, dequantise(c, *inputs[:3]), dequantise(c, *inputs[3:6]))
    return quantise(c, chosen, *inputs[6:])


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(c: Context, *inputs: Value, opset: int, axis: int = -1) -> Value:
    c.op, c.opset = "Softmax", opset
    return quantise(c, softmax(c, dequantise(c, *inputs[:3]), axis), *inputs[3:])


@operator("com.microsoft.QLinearAveragePool")
def qlinear_average(c: Context, *inputs: Value, channels_last: int = 0, **settings: Any) -> Value:
    x, channels = dequantise(c, *inputs[:3]), -1 if channels_last else 1
    y = spatial.average_pool(c, x.move(channels, 1), **settings)
    return quantise(c, y.move(1, channels), *inputs[3:])


@operator("com.microsoft.NhwcMaxPool")
def nhwc_max_pool(c: Context, x: Value, **settings: Any) -> Value:
    return spatial.max_pool(c, x.move(-1, 1), **settings)[0].move(1, -1)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    c: Context,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, b = dequantise(c, a, a_scale, a_zero, axis=-1), dequantise(c, b, b_scale, b_zero, axis=-1)
    return matmul(c, a, b) + (bias or 0)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    c: Context,
    a: Value,
    b: Value,
    scale: Value,
    zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = quantise_dynamically(c, a)
    return matmul_to_float(c, a, b, a_scale, scale, a_zero, zero, bias)


@operator("com.microsoft.QAttention")
def quantised_attention(
    c: Context,
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **settings: Any,
) -> list[Value]:
    x, w = dequantise(c, x, x_scale, x_zero), dequantise(c, w, w_scale, w_zero, axis=-1)
    return ort_fused.attention(c, x, w, bias, mask, past, **settings)


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(c: Context, x: Value, *inputs: Any, **settings: Any) -> list[Value]:
    """The weights are those that it stores. The activations stay floats."""

    def weights(w: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (y.reshape(w.shape[0], 1, y.size // w.shape[0]) for y in (scale, zero))
        return Quantised(w, scale, zero).floats().move(1, 2)

    w, r = weights(inputs[0], *inputs[7:9]), weights(inputs[1], *inputs[9:11])
    return recurrent.lstm(c, x, w, r, *inputs[2:7], **settings)


def _unpacked(x: Value, bits: int, count: int) -> Value:
    """The first ``count`` along the last axis, from the low bits of each byte up."""
    shifts = constant(np.arange(0, 8, bits), "uint8")
    parts = (x[..., None] >> shifts) & (1 << bits) - 1
    return parts.reshape(*x.shape[:-1], x.shape[-1] * shifts.size)[..., :count]


def _in_blocks(x: Value, scales: Value, zeros: Value, block: int, axis: int) -> Quantised:
    blocks = positions(x.shape[axis]) // block
    return Quantised(x, take(scales.astype("float32"), blocks, axis), take(zeros, blocks, axis))


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    c: Context,
    a: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if groups or bits not in (2, 4, 8):
        raise Unsupported("with g_idx" if groups else f"of {bits} bits")
    scales = scales.reshape(N, scales.size // N)
    zeros = zeros or filled(1 << bits - 1, "float32", scales.shape)
    zeros = zeros.reshape(N, zeros.size // N)
    zeros = _unpacked(zeros, bits, scales.shape[1]) if zeros.dtype == "uint8" else zeros
    codes = _unpacked(codes.reshape(N, codes.size // N), bits, K)
    w = Quantised(*(part.move(0, 1) for part in _in_blocks(codes, scales, zeros, block_size, 1)))
    return matmul(c, a, packed(c, w) or w.floats()) + (bias or 0)


@operator("com.microsoft.GatherBlockQuantized")
def gather_blocks(
    c: Context,
    x: Value,
    ids: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    middle = 1 << bits - 1 if x.dtype == "uint8" else 0
    if x.dtype == "uint8":
        require(bits in (2, 4, 8), f"bytes do not hold integers of {bits} bits")
        x = _unpacked(x, bits, 8 * x.shape[-1])
        zeros = zeros and _unpacked(zeros, bits, scales.shape[-1])
    table = _in_blocks(
        x, scales, zeros or filled(middle, "float32", scales.shape), block_size, quantize_axis
    )
    return indexing.gather(c, table.floats(), ids, gather_axis)
