"""Ordinary models on the golden model of true-size v5e, against their own frameworks."""

import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import networks
import onnx
import onnxruntime
import torch
from bench_bert import in_pytorch
from bench_models import PARAGRAPH
from bench_result import Result
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import tpugen


def _cosine(work: str, got: Any, want: Any) -> Result:
    """That of the worst row."""
    got, want = (torch.as_tensor(x).double().flatten(0, -2) for x in (got, want))
    worst = torch.cosine_similarity(got, want, -1).min().item()
    return Result("v5e", work, None, f"cosine {worst:.6f}", "0.999", worst >= 0.999)


def _both(device: tpugen.Device, net: nn.Module, *inputs: Any) -> tuple[Any, Any]:
    options: Any = {"device": device}
    compiled = torch.compile(net, backend="tpugen", fullgraph=True, options=options)
    with torch.no_grad():
        return compiled(*inputs), net(*inputs)


class _Experts(nn.Module):
    """Two of eight for each token."""

    def __init__(self, width: int = 64, hidden: int = 128) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 8, bias=False)
        self.up = nn.Parameter(torch.randn(8, width, 2 * hidden) * width**-0.5)
        self.down = nn.Parameter(torch.randn(8, hidden, width) * hidden**-0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weights, chosen = self.gate(x).softmax(-1).topk(2)
        gate, value = torch.einsum("ti,tkih->tkh", x, self.up[chosen]).chunk(2, -1)
        each = torch.einsum("tkh,tkho->tko", nn.functional.silu(gate) * value, self.down[chosen])
        return (each * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


def _in_4_bits(model: onnx.ModelProto) -> onnx.ModelProto:
    logging.basicConfig()  # or else the quantiser turns on the chatter of every library
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser: Any = MatMulNBitsQuantizer(model, block_size=32)
    quantiser.process()
    return quantiser.model.model


def front_ends() -> Iterator[Result]:
    device, inputs = tpugen.Device("v5e", backend="model"), networks.minilm_inputs([PARAGRAPH], 128)
    want = in_pytorch(inputs, "sentence-transformers/all-MiniLM-L6-v2")
    half = convert_float_to_float16(onnx.load(networks.minilm()))
    yield _cosine("MiniLM in fp16", device.run(half, inputs)["last_hidden_state"], want)
    packed = _in_4_bits(onnx.load(networks.minilm()))
    want, *_ = onnxruntime.InferenceSession(packed.SerializeToString()).run(None, inputs)
    yield _cosine("MiniLM in 4 bits", device.run(packed, inputs)["last_hidden_state"], want)

    torch.manual_seed(0)
    lstm, x = nn.LSTM(64, 128).eval(), torch.randn(500, 4, 64)
    got, want = _both(device, lstm, x)
    yield _cosine("an LSTM of 500 steps", got[0], want[0])
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(lstm, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)  # pyright: ignore[reportArgumentType]
    got, *_ = device.run(onnx.load_from_string(file.getvalue()), {"x": x}).values()
    yield _cosine("the same, through ONNX", got, want[0])
    yield _cosine("a mixture of experts", *_both(device, _Experts(), torch.randn(32, 64)))
