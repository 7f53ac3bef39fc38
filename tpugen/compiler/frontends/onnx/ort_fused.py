"""What ONNX Runtime's optimisers fuse operators into. Each is taken apart again."""

from collections.abc import Sequence
from typing import Any

from tpugen.compiler.frontends.onnx import pointwise, recurrent, spatial
from tpugen.compiler.frontends.onnx.indexing import gather
from tpugen.compiler.frontends.onnx.products import gemm, matmul
from tpugen.compiler.frontends.onnx.registry import Context, axis_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import concatenate, reduce
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, constant
from tpugen.compiler.library.activations import gelu, sigmoid
from tpugen.compiler.library.axes import rms_normalised, standardised
from tpugen.compiler.library.indexing import iota

_Optional = Value | None


def _activated(c: Context, x: Value, name: str, settings: Sequence[float]) -> Value:
    if name == "Clip":
        return pointwise.clip(c, x, *settings)
    return recurrent.activation(name, list(settings[:1]), list(settings[1:]))(x) if name else x


@operator("com.microsoft.FusedConv")
def fused_conv(
    c: Context,
    x: Value,
    w: Value,
    bias: _Optional = None,
    addend: _Optional = None,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **settings: Any,
) -> Value:
    y = spatial.conv(c, x, w, bias, **settings) + (addend or 0)
    return _activated(c, y, activation, activation_params)


@operator("com.microsoft.FusedGemm")
def fused_gemm(c: Context, *inputs: Any, activation: str = "", **settings: Any) -> Value:
    own = [settings.pop(x) for x in ("activation_alpha", "activation_beta") if x in settings]
    return _activated(c, gemm(c, *inputs, **settings), activation, own)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    c: Context,
    a: Value,
    b: Value,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, batch: int, matrix: int) -> Value:
        x = x.move(0, -2) if batch else x
        return x.move(-1, -2) if matrix and x.rank > 1 else x

    return matmul(c, turned(a, transBatchA, transA), turned(b, transBatchB, transB)) * alpha


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def bias_gelu(c: Context, x: Value, bias: _Optional = None) -> Value:
    return gelu(x + (bias or 0), approximate=c.op == "FastGelu")


@operator("com.microsoft.QuickGelu")
def quick_gelu(c: Context, x: Value, alpha: float = 1.702) -> Value:
    return x * sigmoid(x * alpha)


@operator("SimplifiedLayerNormalization")
def rms_norm(
    c: Context, x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y, inverse = rms_normalised(x, range(axis_of(x, axis), x.rank), epsilon)
    return [y * scale, inverse]


@operator("com.microsoft.SkipLayerNormalization")
def skip_norm(
    c: Context,
    x: Value,
    skip: Value,
    scale: Value,
    shift: _Optional = None,
    bias: _Optional = None,
    epsilon: float = 1e-12,
) -> list[Value]:
    y, *statistics = standardised(total := x + (bias or 0) + skip, [-1], epsilon)
    return [y * scale + (shift or 0), *statistics, total]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    c: Context, x: Value, skip: Value, scale: Value, bias: _Optional = None, epsilon: float = 1e-12
) -> list[Value]:
    y, inverse = rms_norm(c, total := x + (bias or 0) + skip, scale, epsilon=epsilon)
    return [y, f.mean(total, [-1]), inverse, total]


@operator("com.microsoft.EmbedLayerNormalization")
def embed_norm(
    c: Context,
    ids: Value,
    segments: _Optional,
    words: Value,
    places: Value,
    kinds: _Optional,
    scale: Value,
    shift: Value,
    mask: _Optional = None,
    place_ids: _Optional = None,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Value]:
    total = gather(c, words, ids) + gather(c, places, place_ids or iota(ids.shape, 1))
    total += gather(c, kinds, segments) if kinds and segments else 0
    seen = (mask or constant(0, "int32")).broadcast(ids.shape).equals(1).astype("int32")
    y = standardised(total, [-1], epsilon)[0] * scale + shift
    return [y, reduce(Combine.SUM, seen, [1])[:, 0], total]


def _seen(mask: Value, batch: int, keys: int) -> Value:
    """From a length for each sequence, those and then a start for each, or ones and zeros."""
    if mask.rank > 1:
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.size not in (batch, 2 * batch):
        raise Unsupported(f"a mask of {list(mask.shape)}")
    places, bounds = iota([keys], 0), mask.astype("int32").reshape(mask.size, 1, 1, 1)
    return (places < bounds[:batch]) & (places >= bounds[batch:] if mask.size > batch else True)


def _attend(
    c: Context,
    inputs: Sequence[Value],
    past: Sequence[Value],
    mask: _Optional,
    bias: _Optional,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    **others: Any,
) -> list[Value]:
    """The result, and all the keys and values. The ``inputs`` are q, k and v."""
    if used := [name for name, value in others.items() if value]:
        raise Unsupported(f"the attribute {used[0]}")
    q, k, v = (
        x if x.rank == 4 else x.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads).move(2, 1)
        for x in inputs
    )
    k, v = (concatenate([*past[n : n + 1], x], 2) for n, x in enumerate((k, v)))
    (batch, _, queries, width), keys = q.shape, k.shape[2]
    scores = matmul(c, q, k.move(-1, -2)) * (scale or width**-0.5) + (bias or 0)
    if mask:
        scores += f.where(_seen(mask, batch, keys), 0, mask_filter_value)
    if unidirectional:
        ahead = iota([queries, keys], 1) > iota([queries, keys], 0) + (keys - queries)
        scores += f.where(ahead, float("-inf"), 0)
    y = matmul(c, f.softmax(scores, -1), v).move(1, 2)
    return [y.reshape(batch, queries, y.shape[2] * y.shape[3]), k, v]


@operator("com.microsoft.Attention")
def attention(
    c: Context,
    x: Value,
    w: Value,
    bias: _Optional = None,
    mask: _Optional = None,
    past: _Optional = None,
    addend: _Optional = None,
    qkv_hidden_sizes: Sequence[int] = (),
    **settings: Any,
) -> list[Value]:
    first, second, _ = qkv_hidden_sizes or [w.shape[1] // 3] * 3
    all_three = matmul(c, x, w) + (bias or 0)
    spans = slice(first), slice(first, first + second), slice(first + second, None)
    inputs, earlier = [all_three[..., span] for span in spans], [past[0], past[1]] if past else []
    y, k, v = _attend(c, inputs, earlier, mask, addend, **settings)
    return [y, concatenate([k[None], v[None]], 0)] if c.outputs > 1 else [y]


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    c: Context,
    q: Value,
    k: _Optional = None,
    v: _Optional = None,
    bias: _Optional = None,
    mask: _Optional = None,
    addend: _Optional = None,
    *past: _Optional,
    **settings: Any,
) -> list[Value]:
    if not (k and v) or any(past[2:]):
        raise Unsupported("with packed operands, or a shared cache")
    if bias:
        width, q = q.shape[2], q + bias[: q.shape[2]]
        k, v = (k + bias[width : 2 * width], v + bias[2 * width :]) if k.rank == 3 else (k, v)
    return _attend(c, [q, k, v], [x for x in past if x], mask, addend, **settings)
