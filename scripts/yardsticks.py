"""Single layers of real models, and ResNet-50 and MobileNet, with random weights.

They are in the operators that PyTorch exports, with fp32 inputs and outputs and constant weights.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from networks import Writer


class Yardstick(NamedTuple):
    """``macs`` is the useful work. Of causal attention, that is the half that is not masked."""

    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    macs: int


class _Layer(Writer):
    """With ``bits``, its weights have so many, in groups of 128, as ONNX Runtime stores them."""

    def __init__(self, bits: int | None = None) -> None:
        super().__init__({})
        self._random, self._bits = np.random.default_rng(0), bits

    def normal(self, *shape: int, scale: float = 1) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32) * np.float32(scale)

    def dense(self, name: str, x: str, rows: int, columns: int, *, bias: bool) -> str:
        if self._bits:
            shape, sizes = (columns, rows // 128), {"K": rows, "N": columns, "bits": self._bits}
            codes = self._random.integers(0, 256, (*shape, 16 * self._bits), np.uint8)
            scales = self.normal(*shape, scale=3 * rows**-0.5 / 2**self._bits)
            settings = {"domain": "com.microsoft", "block_size": 128, **sizes}
            y = self.add("MatMulNBits", name, x, codes, scales, **settings)
        else:
            y = self.add("MatMul", name, x, self.normal(rows, columns, scale=rows**-0.5))
        return self.add("Add", f"{name}.bias", y, self.normal(columns, scale=0.1)) if bias else y

    def by_head(self, x: str, heads: int) -> str:
        split = self.add("Reshape", f"{x}.split", x, [0, 0, heads, -1])
        return self.add("Transpose", f"{x}.heads", split, perm=[0, 2, 1, 3])

    def attention(self, q: str, k: str, v: str, depth: int, mask: Any = None) -> str:
        y = self.add("MatMul", "scores", q, self.add("Transpose", "keys", k, perm=[0, 1, 3, 2]))
        y = self.add("Mul", "scaled", y, np.float32(depth**-0.5))
        y = y if mask is None else self.add("Add", "masked", y, mask)
        y = self.add("MatMul", "attention", self.add("Softmax", "softmax", y), v)
        y = self.add("Transpose", "by_token", y, perm=[0, 2, 1, 3])
        return self.add("Reshape", "merged", y, [0, 0, -1])

    def finish(self, y: str, shape: tuple[int, ...], macs: int) -> Yardstick:
        model = self.model({"x": (onnx.TensorProto.FLOAT, list(shape))}, [y])
        return Yardstick(model, {"x": self.normal(*shape)}, macs)


def bert_layer(tokens: int, width: int = 768, heads: int = 12, hidden: int = 3072) -> Yardstick:
    g = _Layer()

    def add_and_norm(name: str, x: str, y: str) -> str:
        gain, bias = 1 + g.normal(width, scale=0.1), g.normal(width, scale=0.1)
        return g.add("LayerNormalization", name, g.add("Add", f"{name}.add", x, y), gain, bias)

    q, k, v = (g.by_head(g.dense(name, "x", width, width, bias=True), heads) for name in "qkv")
    y = g.dense("out", g.attention(q, k, v, width // heads), width, width, bias=True)
    x = add_and_norm("norm1", "x", y)
    y = g.add("Gelu", "gelu", g.dense("up", x, width, hidden, bias=True))
    y = add_and_norm("norm2", x, g.dense("down", y, hidden, width, bias=True))
    return g.finish(y, (1, tokens, width), tokens * width * (4 * width + 2 * hidden + 2 * tokens))


def minilm_layer(tokens: int) -> Yardstick:
    return bert_layer(tokens, width=384, hidden=1536)


class _Llama(_Layer):
    def norm(self, name: str, x: str, width: int) -> str:
        squares = self.add("Pow", f"{name}.pow", x, np.float32(2))
        y = self.add("ReduceMean", f"{name}.mean", squares, [-1])
        y = self.add("Sqrt", f"{name}.sqrt", self.add("Add", f"{name}.add", y, np.float32(1e-6)))
        y = self.add("Mul", f"{name}.unit", x, self.add("Reciprocal", f"{name}.inverse", y))
        return self.add("Mul", name, 1 + self.normal(width, scale=0.1), y)

    def rotated(self, x: str, positions: range, depth: int) -> str:
        angles = np.array(positions)[:, None] * np.tile(1e4 ** -(np.arange(0, depth, 2) / depth), 2)
        low = self.add("Slice", f"{x}.low", x, [0], [depth // 2], [3])
        high = self.add("Slice", f"{x}.high", x, [depth // 2], [depth], [3])
        turned = self.add("Concat", f"{x}.turned", self.add("Neg", f"{x}.neg", high), low, axis=3)
        cosines = self.add("Mul", f"{x}.cos", x, np.cos(angles).astype(np.float32))
        sines = self.add("Mul", f"{x}.sin", turned, np.sin(angles).astype(np.float32))
        return self.add("Add", f"{x}.rotary", cosines, sines)

    def after_attention(self, y: str, width: int, hidden: int) -> str:
        half = self.add("Add", "add1", "x", self.dense("out", y, width, width, bias=False))
        x = self.norm("norm2", half, width)
        gate, up = (self.dense(name, x, width, hidden, bias=False) for name in ("gate", "up"))
        y = self.add("Mul", "silu", gate, self.add("Sigmoid", "sigmoid", gate))
        y = self.dense("down", self.add("Mul", "gated", y, up), hidden, width, bias=False)
        return self.add("Add", "add2", half, y)


def llama_layer(tokens: int, width: int = 1024, heads: int = 8, hidden: int = 4096) -> Yardstick:
    g, depth = _Llama(), width // heads
    x = g.norm("norm1", "x", width)
    q, k, v = (g.by_head(g.dense(name, x, width, width, bias=False), heads) for name in "qkv")
    mask = np.where(np.tri(tokens, dtype=bool), np.float32(0), np.finfo(np.float32).min)
    q, k = (g.rotated(y, range(tokens), depth) for y in (q, k))
    y = g.after_attention(g.attention(q, k, v, depth, mask), width, hidden)
    return g.finish(y, (1, tokens, width), tokens * width * (4 * width + 3 * hidden + tokens))


def decode_layer(
    batch: int = 1,
    bits: int | None = None,
    *,
    width: int = 2048,
    heads: int = 32,
    kv_heads: int = 8,
    hidden: int = 8192,
    past: int = 512,
) -> Yardstick:
    """One token of each sequence. The cache comes in, and goes out one token longer."""
    g, depth = _Llama(bits), width // heads
    x, counts = g.norm("norm1", "x", width), {"q": heads, "k": kv_heads, "v": kv_heads}
    q, k, v = (g.by_head(g.dense(y, x, width, n * depth, bias=False), n) for y, n in counts.items())
    q, k = (g.rotated(y, range(past, past + 1), depth) for y in (q, k))

    def repeated(name: str, new: str) -> str:
        y = g.add("Concat", f"present_{name}", f"past_{name}", new, axis=2)
        y = g.add("Unsqueeze", f"{name}.apart", y, [2])
        y = g.add("Expand", f"{name}.copies", y, [1, 1, heads // kv_heads, 1, 1])
        return g.add("Reshape", f"{name}.repeated", y, [batch, heads, past + 1, depth])

    y = g.after_attention(g.attention(q, repeated("k", k), repeated("v", v), depth), width, hidden)
    shapes = dict.fromkeys(("past_k", "past_v"), (batch, kv_heads, past, depth))
    shapes |= {"x": (batch, 1, width)}
    types = {name: (onnx.TensorProto.FLOAT, list(shape)) for name, shape in shapes.items()}
    model = g.model(types, [y, "present_k", "present_v"])
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    macs = width * (2 * width + 2 * kv_heads * depth + 3 * hidden + 2 * (past + 1))
    return Yardstick(
        model, {name: g.normal(*shape) for name, shape in shapes.items()}, batch * macs
    )


def bottleneck(side: int = 28, wide: int = 256, narrow: int = 64) -> Yardstick:
    """ResNet-50's block with its residual, with NCHW in and out."""
    g = _Layer()

    def conv(name: str, x: str, channels: int, features: int, taps: int) -> str:
        weights = g.normal(features, channels, taps, taps, scale=channels**-0.5 / taps)
        return g.add("Conv", name, x, weights, g.normal(features, scale=0.1), pads=[taps // 2] * 4)

    y = g.add("Relu", "relu1", conv("conv1", "x", wide, narrow, 1))
    y = g.add("Relu", "relu2", conv("conv2", y, narrow, narrow, 3))
    y = g.add("Relu", "relu3", g.add("Add", "add", conv("conv3", y, narrow, wide, 1), "x"))
    return g.finish(y, (1, wide, side, side), side**2 * narrow * (2 * wide + 9 * narrow))


def resnet50(batch: int = 1) -> Yardstick:
    """With its batch norms folded in."""
    g, macs = _Layer(), 2048 * 1000

    def conv(name: str, x: str, shape: tuple[int, int, int], side: int, stride: int = 1) -> str:
        """``shape`` is the channels, the features and the taps. ``side`` is that of the result."""
        nonlocal macs
        channels, features, taps = shape
        macs += side**2 * features * channels * taps**2
        weights = g.normal(features, channels, taps, taps, scale=channels**-0.5 / taps)
        window = {"strides": [stride] * 2, "pads": [taps // 2] * 4}
        return g.add("Conv", name, x, weights, g.normal(features, scale=0.1), **window)

    def relu(x: str) -> str:
        return g.add("Relu", f"{x}.relu", x)

    x, channels = relu(conv("stem", "x", (3, 64, 7), 112, 2)), 64
    x = g.add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name, width, side = f"{stage}.{block}", 64 << stage, 56 >> stage
            stride = 1 + bool(stage and not block)
            y = relu(conv(f"{name}.a", x, (channels, width, 1), side * stride))
            y = relu(conv(f"{name}.b", y, (width, width, 3), side, stride))
            y = conv(f"{name}.c", y, (width, 4 * width, 1), side)
            x = x if block else conv(f"{name}.down", x, (channels, 4 * width, 1), side, stride)
            x, channels = relu(g.add("Add", name, x, y)), 4 * width
    x = g.add("Flatten", "flat", g.add("GlobalAveragePool", "mean", x))
    return g.finish(g.dense("fc", x, 2048, 1000, bias=True), (batch, 3, 224, 224), batch * macs)


def mobilenet(side: int = 96, first: int = 8) -> Yardstick:
    """MobileNet v1, a quarter as wide: 13 depthwise convolutions, each with a pointwise one."""
    g, shape, macs = _Layer(), (1, 3, side, side), 0

    def conv(name: str, x: str, weights: tuple[int, ...], stride: int, group: int = 1) -> str:
        nonlocal macs, side
        side //= stride
        macs += side**2 * prod(weights)
        window = {"strides": [stride] * 2, "pads": [weights[-1] // 2] * 4, "group": group}
        values = g.normal(*weights, scale=(2 / prod(weights[1:])) ** 0.5)
        y = g.add("Conv", name, x, values, g.normal(weights[0], scale=0.1), **window)
        return g.add("Clip", f"{name}.relu6", y, np.float32(0), np.float32(6))

    x, channels = conv("stem", "x", (first, 3, 3, 3), 2), first
    for block in range(13):
        stride = 1 + (block in (1, 3, 5, 11))
        features = channels * (2 if stride == 2 or not block else 1)
        x = conv(f"{block}.depthwise", x, (channels, 1, 3, 3), stride, channels)
        x, channels = conv(f"{block}.pointwise", x, (features, channels, 1, 1), 1), features
    x = g.add("Flatten", "flat", g.add("GlobalAveragePool", "mean", x))
    return g.finish(g.dense("fc", x, channels, 10, bias=True), shape, macs + channels * 10)
