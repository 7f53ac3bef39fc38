"""Pretrained models on v5e at size 16 with one MXU, and their accuracy on its golden model."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import networks
import numpy as np
import onnx
import onnxruntime
from bench_result import Result

import tpugen
from tpugen.compiler.pipeline import compile_model
from tpugen.runtime.compare import checked

_CHIP, _NAME = tpugen.load_chip("v5e", 16, {"mxus": 1}), "v5e, 1 MXU"
PARAGRAPH = (
    "A systolic array is a grid of small cells that pass numbers to their neighbours. Each cell "
    "holds one weight, multiplies it by the value that arrives from the left, and adds the result "
    "to a sum that travels down. Because no number has to go far, the whole grid can work at once "
    "without asking memory for anything. The hard part is to keep it fed: the next set of weights "
    "must be ready before the last one is finished, and the results must be carried away while new "
    "ones are being made. When that works, a small chip can do the work of a much larger computer."
)
_Arrays = Mapping[str, np.ndarray]


def _in_fp32(model: Any, inputs: _Arrays) -> np.ndarray:
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return np.asarray(onnxruntime.InferenceSession(source).run(None, inputs)[0])


def _on_the_model(model: Any, inputs: _Arrays) -> dict[str, np.ndarray]:
    return tpugen.Device(_CHIP, backend="model").run(model, inputs)


def _timed(work: str, model: Any, inputs: _Arrays, *, most_cycles: int = 0) -> Iterator[Result]:
    """Unless it has ``most_cycles``, its target is 90% utilisation."""
    began = time.monotonic()
    compiled = compile_model(_CHIP, model, inputs)
    seconds = time.monotonic() - began
    with tpugen.Device(_CHIP) as device:
        checked(device, tpugen.Device._launch, compiled, inputs)
    stats = device.stats
    cycles, busy = stats.cycles or 0, stats.mxu_utilization or 0
    target, met = (
        (f"{most_cycles:,} cycles", cycles <= most_cycles) if most_cycles else ("90%", busy >= 0.9)
    )
    yield Result(_NAME, work, cycles, f"{busy:.2%} utilisation", target, met)
    yield Result("", "compiling it", None, f"{seconds:.1f} s", "30 s", seconds < 30)
    took = stats.sim_seconds
    yield Result("", "simulating it", None, f"{took:.0f} s", "300 s", took < 300)


def _compile_seconds(layers: int) -> float:
    """For residual blocks of two products, a GELU and a layer norm, each with its own weights."""
    random, g, x = np.random.default_rng(0), networks.Writer({}), "x"
    for n in range(layers):
        up, down = random.standard_normal((2, 128, 128), np.float32)
        y = g.add("Gelu", f"{n}.gelu", g.add("MatMul", f"{n}.up", x, up))
        y = g.add("Add", f"{n}.add", x, g.add("MatMul", f"{n}.down", y, down))
        x = g.add("LayerNormalization", f"{n}.norm", y, up[0], down[0])
    model, began = g.model({"x": (onnx.TensorProto.FLOAT, [128, 128])}, [x]), time.process_time()
    compile_model(_CHIP, model, {"x": np.zeros((128, 128))})
    return time.process_time() - began


def models() -> Iterator[Result]:
    image = {"image": networks.sample_images(1, seed=1)[0]}
    yield from _timed("ResNet-18, batch 1", networks.resnet18(), image)
    yield from _timed(
        "MiniLM, 128 tokens", networks.minilm(), networks.minilm_inputs([PARAGRAPH], 128)
    )
    gpt2, ids = networks.distilgpt2(), list(networks.tokenizer(networks.GPT2).encode(PARAGRAPH).ids)
    step = networks.gpt2_inputs(ids[32:33], _on_the_model(gpt2, networks.gpt2_inputs(ids[:32])))
    yield from _timed("distilgpt2, the 33rd token", gpt2, step, most_cycles=6_000_000)
    ratio = _compile_seconds(300) / _compile_seconds(30)
    yield Result(_NAME, "compiling 300 layers, over 30", None, f"{ratio:.1f}x", "12x", ratio <= 12)


def _agreement(work: str, got: np.ndarray, want: np.ndarray, margin: float) -> Iterator[Result]:
    second, best = np.sort(want)[:, -2:].T
    same, clear = got.argmax(1) == want.argmax(1), best - second > margin
    yield Result("", work, None, f"{same.sum()} of {same.size} agree")
    figure, met = f"{same[clear].sum()} of {clear.sum()} agree", clear.any() and same[clear].all()
    yield Result("", f"where the margin exceeds {margin}", None, figure, "all", bool(met))


def accuracy() -> Iterator[Result]:
    """Against ONNX Runtime in fp32."""
    model, inputs = networks.minilm(), networks.minilm_inputs([PARAGRAPH], 128)
    got, want = _on_the_model(model, inputs)["last_hidden_state"][0], _in_fp32(model, inputs)[0]
    cosines = (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)
    figure = f"cosine {cosines.min():.6f}"
    yield Result("", "MiniLM, its worst token", None, figure, "0.9995", cosines.min() >= 0.9995)

    model = networks.resnet18()
    inputs = {"image": np.concatenate(networks.sample_images(12, seed=1))}
    whole = networks.in_int8(model, [{"image": x} for x in networks.sample_images(8, seed=0)])
    for dtype, version in (("bf16", model), ("int8", whole)):
        got = _on_the_model(version, inputs)["logits"]
        yield from _agreement(f"ResNet-18's class, in {dtype}", got, _in_fp32(model, inputs), 2)

    model = networks.distilgpt2(every_position=True)
    inputs = networks.gpt2_inputs(list(networks.tokenizer(networks.GPT2).encode(PARAGRAPH).ids))
    got, want = _on_the_model(model, inputs)["logits"], _in_fp32(model, inputs)
    share = float((got.argmax(1) == want.argmax(1)).mean())
    yield from _agreement("distilgpt2's next token", got, want, 0.5)
    yield Result("", "of all its tokens", None, f"{share:.1%} agree", "95%", share >= 0.95)
