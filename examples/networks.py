"""Pretrained networks from Hugging Face, as ONNX.

MiniLM is published in that form. The others are published as weights alone, so their graphs are
written out here, with the operators that PyTorch's exporter uses. That saves installing PyTorch.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession
from onnxruntime.quantization import quant_pre_process, quantize_static
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from sklearn.datasets import load_digits, load_sample_image
from sklearn.linear_model import RidgeClassifier
from tokenizers import CompiledTokenizer, Tokenizer

import tpugen

MINILM, RESNET, GPT2 = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
BERT, BERT_TOKENS = "google-bert/bert-base-uncased", 512
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
# Each input of its KV cache, and the output that follows it.
GPT2_CACHE = {
    f"past.{n}.{part}": f"present.{n}.{part}"
    for n in range(GPT2_LAYERS)
    for part in ("key", "value")
}


def download(model: str, file: str) -> Path:
    return Path(hf_hub_download(model, file))


def tokenizer(model: str) -> CompiledTokenizer:
    return Tokenizer.from_file(str(download(model, "tokenizer.json"))).compile()


class Writer:
    """Collects a graph. An operand is a name, perhaps of one of the ``weights``, or an array."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights, self._nodes, self._used = weights, [], dict[str, np.ndarray]()

    def add(self, op: str, name: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else f"{name}.{n}" for n, x in enumerate(operands)]
        for label, x in zip(inputs, operands, strict=True):
            if not isinstance(x, str) or x in self._weights:
                self._used[label] = self._weights[x] if isinstance(x, str) else np.asarray(x)
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def model(
        self, inputs: Mapping[str, tuple[int, list[Any]]], outputs: list[str], opset: int = 20
    ) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "network",
            [helper.make_tensor_value_info(name, *typed) for name, typed in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [numpy_helper.from_array(x, name) for name, x in self._used.items()],
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9
        )


def minilm() -> Path:
    return download(MINILM, "onnx/model.onnx")


def minilm_inputs(texts: list[str], length: int | None = None) -> dict[str, np.ndarray]:
    """Padded to ``length`` tokens, or else to the longest."""
    words = tokenizer(MINILM)
    # The published tokenizer pads with id 0, to a length of its own.
    tokens = [[n for n in words.encode(text).ids if n] for text in texts]
    ids = np.zeros((len(texts), length or max(map(len, tokens))), np.int64)
    for row, each in zip(ids, tokens, strict=True):
        row[: len(each)] = each
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def bert() -> onnx.ModelProto:
    """To ``last_hidden_state``, and to the ``logits`` of the token at the position ``masked``."""
    weights = load_file(download(BERT, "model.safetensors"))
    config = json.loads(download(BERT, "config.json").read_text())
    g, heads = Writer(weights), config["num_attention_heads"]

    def dense(name: str, x: str) -> str:
        y = g.add("MatMul", name, x, weights[f"{name}.weight"].T)
        return g.add("Add", f"{name}.add", y, f"{name}.bias")

    def norm(name: str, x: str, result: str = "") -> str:
        gain, bias, epsilon = f"{name}.gamma", f"{name}.beta", config["layer_norm_eps"]
        return g.add("LayerNormalization", result or name, x, gain, bias, epsilon=epsilon)

    def by_head(x: str, order: list[int]) -> str:
        split = g.add("Reshape", f"{x}.split", x, [0, 0, heads, -1])
        return g.add("Transpose", f"{x}.heads", split, perm=order)

    def attention(name: str, x: str) -> str:
        q, v = (by_head(dense(f"{name}.{part}", x), [0, 2, 1, 3]) for part in ("query", "value"))
        y = g.add("MatMul", f"{name}.scores", q, by_head(dense(f"{name}.key", x), [0, 2, 3, 1]))
        y = g.add("Mul", f"{name}.scaled", y, np.float32((config["hidden_size"] / heads) ** -0.5))
        y = g.add("Softmax", f"{name}.softmax", g.add("Add", f"{name}.masked", y, "bias"))
        y = g.add("Transpose", f"{name}.by_token", g.add("MatMul", name, y, v), perm=[0, 2, 1, 3])
        return g.add("Reshape", f"{name}.merged", y, [0, 0, -1])

    def output(name: str, y: str, x: str, result: str = "") -> str:
        y = g.add("Add", f"{name}.residual", dense(f"{name}.dense", y), x)
        return norm(f"{name}.LayerNorm", y, result)

    hidden = g.add("Equal", "hidden", g.add("Unsqueeze", "mask", "attention_mask", [1, 2]), 0)
    g.add("Where", "bias", hidden, np.finfo(np.float32).min, np.float32(0))
    table = "bert.embeddings.{}_embeddings.weight".format
    tokens = g.add("Shape", "tokens", "input_ids", start=1)
    places = g.add("Slice", "places", table("position"), [0], tokens)
    x = g.add("Add", "placed", g.add("Gather", "words", table("word"), "input_ids"), places)
    x = g.add("Add", "typed", x, weights[table("token_type")][0])
    x, layers = norm("bert.embeddings.LayerNorm", x), config["num_hidden_layers"]
    for number in range(layers):
        name = f"bert.encoder.layer.{number}"
        x = output(f"{name}.attention.output", attention(f"{name}.attention.self", x), x)
        y = g.add("Gelu", f"{name}.gelu", dense(f"{name}.intermediate.dense", x))
        x = output(f"{name}.output", y, x, "last_hidden_state" * (number == layers - 1))
    y = dense("cls.predictions.transform.dense", g.add("Gather", "chosen", x, "masked", axis=1))
    y = norm("cls.predictions.transform.LayerNorm", g.add("Gelu", "cls.gelu", y))
    y = g.add("MatMul", "cls.predictions.decoder", y, weights[table("word")].T)
    g.add("Add", "logits", y, "cls.predictions.bias")
    inputs = dict.fromkeys(("input_ids", "attention_mask"), (TensorProto.INT64, [1, "tokens"]))
    return g.model({**inputs, "masked": (TensorProto.INT64, [1])}, [x, "logits"])


def bert_inputs(text: str, length: int = BERT_TOKENS) -> dict[str, np.ndarray]:
    """Padded to ``length`` tokens. ``masked`` is the place of the text's first ``[MASK]``."""
    words = tokenizer(BERT)
    tokens, mask = words.encode(text).ids, words.encode("[MASK]").ids[1]
    if mask not in tokens or not len(tokens) <= length <= BERT_TOKENS:
        raise tpugen.InputError(
            f"the text needs a [MASK], and its {len(tokens)} tokens must fit in {length}, which "
            f"is at most {BERT_TOKENS}"
        )
    ids = np.pad(np.array([tokens], np.int64), [(0, 0), (0, length - len(tokens))])
    return {
        "input_ids": ids,
        "attention_mask": np.sign(ids),
        "masked": np.array([tokens.index(mask)]),
    }


def resnet18() -> onnx.ModelProto:
    """From ``image`` to ``logits``. Each batch norm is folded into its convolution."""
    weights = load_file(download(RESNET, "model.safetensors"))
    g = Writer(weights)

    def conv(name: str, norm: str, x: str, stride: int) -> str:
        w = weights[f"{name}.weight"]
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        window = {"strides": [stride] * 2, "pads": [w.shape[-1] // 2] * 4}
        return g.add("Conv", name, x, w * gain[:, None, None, None], bias, **window)

    x = g.add("Relu", "act1", conv("conv1", "bn1", "image", 2))
    x = g.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = g.add("Relu", f"{block}.act1", conv(f"{block}.conv1", f"{block}.bn1", x, stride))
        if stride == 2:
            x = conv(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
        y = g.add("Add", f"{block}.add", conv(f"{block}.conv2", f"{block}.bn2", y, 1), x)
        x = g.add("Relu", f"{block}.act2", y)
    x = g.add("Flatten", "flatten", g.add("GlobalAveragePool", "global_pool", x))
    g.add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    return g.model({"image": (TensorProto.FLOAT, ["batch", 3, 224, 224])}, ["logits"])


def resnet_input(photo: Image.Image) -> np.ndarray:
    """The middle of a Pillow image, as the network was trained to see it."""
    trained = json.loads(download(RESNET, "config.json").read_text())["pretrained_cfg"]
    border = (1 - trained["crop_pct"]) / 2
    pixels = ImageOps.fit(photo.convert("RGB"), (224, 224), Image.Resampling.BICUBIC, border)
    scaled = (np.asarray(pixels) / 255 - trained["mean"]) / trained["std"]
    return scaled.transpose(2, 0, 1)[None].astype(np.float32)


def sample_images(count: int, *, seed: int) -> list[np.ndarray]:
    """Inputs for ResNet-18: random squares of scikit-learn's two photos."""
    random, inputs = np.random.default_rng(seed), []
    for number in range(count):
        photo = load_sample_image(["china.jpg", "flower.jpg"][number % 2])
        side = random.integers(200, 420)
        top, left = (random.integers(extent - side) for extent in photo.shape[:2])
        inputs.append(resnet_input(Image.fromarray(photo[top : top + side, left : left + side])))
    return inputs


def in_int8(model: onnx.ModelProto, samples: list[dict[str, np.ndarray]]) -> onnx.ModelProto:
    """Quantised by ONNX Runtime, with a scale for each channel of the weights."""
    remaining = iter(samples)
    reader: Any = SimpleNamespace(get_next=lambda: next(remaining, None))
    with TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "float.onnx"))
        quant_pre_process(source, source, skip_symbolic_shape=True, skip_optimization=True)
        quantize_static(source, target := Path(folder, "int8.onnx"), reader, per_channel=True)
        return onnx.load(target)


def digit_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The last of scikit-learn's digits, and their labels. A negative count gives the rest."""
    pixels, labels = load_digits(return_X_y=True)
    part = slice(-count, None) if count > 0 else slice(count)
    return np.asarray(pixels, np.float32).reshape(-1, 1, 8, 8)[part] / 16, np.asarray(labels)[part]


def digit_cnn() -> onnx.ModelProto:
    """From ``images`` to ``logits``, in int8. Its convolutions are random, and the rest fitted."""
    random, g, x = np.random.default_rng(0), Writer({}), "images"
    for name, shape, stride in (("conv1", (16, 1, 3, 3), 1), ("conv2", (32, 16, 3, 3), 2)):
        weights = random.standard_normal(shape, np.float32) / np.float32(3 * shape[1] ** 0.5)
        x = g.add("Conv", name, x, weights, strides=[stride] * 2, pads=[1] * 4)
        x = g.add("Relu", f"{name}.relu", x)
    x = g.add("Flatten", "features", g.add("Transpose", "pixels", x, perm=[0, 2, 3, 1]))
    inputs = {"images": (TensorProto.FLOAT, ["batch", 1, 8, 8])}
    images, labels = digit_images(-256)
    (features,) = InferenceSession(g.model(inputs, [x]).SerializeToString()).run(
        None, {"images": images}
    )
    fit = RidgeClassifier().fit(features, labels)
    g.add("Gemm", "logits", x, np.float32(fit.coef_.T), np.float32(fit.intercept_))
    return in_int8(g.model(inputs, ["logits"]), [{"images": images}])


def distilgpt2(*, every_position: bool = False, room: int | None = None) -> onnx.ModelProto:
    """From ``ids`` and the cache ``past.N.key`` and ``.value``, to ``logits`` and ``present``.

    The logits are those after the last token, or after ``every_position``. The cache grows by the
    new tokens, unless it has ``room`` for so many: then they go in at the input ``position``.
    """
    weights = load_file(download(GPT2, "model.safetensors"))
    g = Writer({name.removeprefix("transformer."): x for name, x in weights.items()})
    inputs: dict[str, tuple[int, list[Any]]] = {"ids": (TensorProto.INT64, ["tokens"])}

    def norm(name: str, x: str) -> str:
        return g.add("LayerNormalization", name, x, f"{name}.weight", f"{name}.bias")

    def dense(name: str, x: str) -> str:
        return g.add("Gemm", name, x, f"{name}.weight", f"{name}.bias")

    x, tokens = g.add("Gather", "wte", "wte.weight", "ids"), g.add("Shape", "tokens", "ids")
    if room:
        inputs["position"] = TensorProto.INT64, []
        steps = g.add("Slice", "steps", np.arange(room), [0], tokens)
        places = g.add("Add", "places", steps, "position")
        x = g.add("Add", "embedded", x, g.add("Gather", "wpe", "wpe.weight", places))
        seen = g.add(
            "LessOrEqual", "seen", np.arange(room), g.add("Unsqueeze", "rows", places, [1])
        )
        starts = g.add("Expand", "starts", "position", [GPT2_HEADS])
    else:
        past = g.add("Shape", "past", "past.0.key", start=1, end=2)
        total, starts = g.add("Add", "total", past, tokens), None
        x = g.add("Add", "embedded", x, g.add("Slice", "wpe", "wpe.weight", past, total))
        corners = [
            g.add("Concat", n, *xs, axis=0) for n, xs in (("a", (past, [0])), ("z", [total] * 2))
        ]
        seen = g.add("Slice", "seen", np.tri(1024, dtype=bool), *corners)
    for n in range(GPT2_LAYERS):
        name = f"h.{n}.attn"
        qkv = dense(f"{name}.c_attn", norm(f"h.{n}.ln_1", x))
        qkv = g.add("Reshape", f"{name}.heads", qkv, [-1, 3, GPT2_HEADS, GPT2_HEAD_SIZE])
        qkv = g.add("Transpose", f"{name}.by_head", qkv, perm=[1, 2, 0, 3])
        q, k, v = (g.add("Gather", f"{name}.{part}", qkv, i) for i, part in enumerate("qkv"))
        for part, new in (("key", k), ("value", v)):
            inputs[f"past.{n}.{part}"] = TensorProto.FLOAT, [GPT2_HEADS, "past", GPT2_HEAD_SIZE]
            op, where = ("TensorScatter", [starts]) if room else ("Concat", [])
            g.add(op, f"present.{n}.{part}", f"past.{n}.{part}", new, *where, axis=1)
        k = g.add("Transpose", f"{name}.keys", f"present.{n}.key", perm=[0, 2, 1])
        y = g.add("MatMul", f"{name}.scores", q, k)
        y = g.add("Mul", f"{name}.scaled", y, np.float32(GPT2_HEAD_SIZE**-0.5))
        y = g.add("Where", f"{name}.causal", seen, y, np.finfo(np.float32).min)
        y = g.add("MatMul", name, g.add("Softmax", f"{name}.softmax", y), f"present.{n}.value")
        y = g.add("Transpose", f"{name}.by_token", y, perm=[1, 0, 2])
        y = g.add("Reshape", f"{name}.merged", y, [0, -1])
        x = g.add("Add", f"{name}.add", x, dense(f"{name}.c_proj", y))
        y = dense(f"h.{n}.mlp.c_fc", norm(f"h.{n}.ln_2", x))
        y = g.add("Gelu", f"h.{n}.mlp.act", y, approximate="tanh")
        x = g.add("Add", f"h.{n}.mlp.add", x, dense(f"h.{n}.mlp.c_proj", y))
    x = x if every_position else g.add("Gather", "last", x, [-1])
    g.add("Gemm", "logits", norm("ln_f", x), "wte.weight", transB=1)
    return g.model(inputs, ["logits", *GPT2_CACHE.values()], opset=24 if room else 20)


def gpt2_inputs(ids: list[int], last: dict[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
    """New tokens, with the cache from the ``last`` outputs, or else an empty one."""
    empty = np.zeros((GPT2_HEADS, 0, GPT2_HEAD_SIZE), np.float32)
    cache = {past: last[present] if last else empty for past, present in GPT2_CACHE.items()}
    return {"ids": np.array(ids)} | cache
