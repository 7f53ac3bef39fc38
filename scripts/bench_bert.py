"""Pretrained BERT, whole, on the RTL of true-size v5e."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import networks
import numpy as np
import torch
from bench_models import PARAGRAPH
from bench_result import Result
from safetensors.numpy import load_file

import tpugen
from tpugen.runtime.compare import checked


def in_pytorch(inputs: Mapping[str, np.ndarray], model: str = networks.BERT) -> np.ndarray:
    """The last hidden state, in fp32."""
    f, stored = torch.nn.functional, load_file(networks.download(model, "model.safetensors"))
    config = json.loads(networks.download(model, "config.json").read_text())
    count = config["num_attention_heads"]
    w = {name.removeprefix("bert."): torch.from_numpy(x) for name, x in stored.items()}
    affine = ("gamma", "beta") if "embeddings.LayerNorm.gamma" in w else ("weight", "bias")

    def dense(name: str, x: Any) -> Any:
        return f.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        gain, bias = (w[f"{name}.LayerNorm.{part}"] for part in affine)
        return f.layer_norm(x, gain.shape, gain, bias, 1e-12)

    ids, seen = (torch.from_numpy(inputs[name]) for name in ("input_ids", "attention_mask"))
    places = {"word": ids, "position": torch.arange(ids.shape[1]), "token_type": 0 * ids}
    x = norm(
        "embeddings", sum(w[f"embeddings.{x}_embeddings.weight"][i] for x, i in places.items())
    )
    for name in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        parts = (dense(f"{name}.attention.self.{part}", x) for part in ("query", "key", "value"))
        heads = [part.unflatten(-1, (count, -1)).transpose(1, 2) for part in parts]
        y = f.scaled_dot_product_attention(*heads, seen.bool()).transpose(1, 2).flatten(2)
        x = norm(f"{name}.attention.output", x + dense(f"{name}.attention.output.dense", y))
        y = f.gelu(dense(f"{name}.intermediate.dense", x))
        x = norm(f"{name}.output", x + dense(f"{name}.output.dense", y))
    return x.numpy()


def whole_bert() -> Iterator[Result]:
    inputs = networks.bert_inputs(f"{PARAGRAPH} " * 4 + "Paris is the capital of [MASK].")
    model, want = networks.bert(), in_pytorch(inputs)
    with tpugen.Device("v5e") as device:
        outputs = checked(device, tpugen.Device.run, model, inputs)
    got, stats = outputs["last_hidden_state"], device.stats
    cosine = float(np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want))
    figure, took = f"{stats.mxu_utilization:.1%} of peak", stats.sim_seconds
    yield Result("v5e, size 128", "bert-base-uncased, 512 tokens", stats.cycles, figure)
    yield Result("", "its cosine to PyTorch", None, f"{cosine:.5f}", "0.999", cosine >= 0.999)
    yield Result("", "simulating it", None, f"{took:.0f} s", "900 s", took <= 900)
