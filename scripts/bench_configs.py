"""Estimates from a config: against those of exported models, and on pods of real size."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import networks
import numpy as np
import onnx
import yardsticks
from bench_result import Result

import tpugen
from tpugen.analysis.estimate import Estimate, Machine, estimate
from tpugen.analysis.roofline import published
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.workloads import Workload
from tpugen.arch.formats import BF16

_WORKLOADS = Path(__file__).parents[1] / "examples" / "workloads"


def _estimate(machine: Machine, chip: tpugen.Chip, source: Path, **options: Any) -> Estimate:
    """Of its first phase."""
    return estimate(machine, Workload(source, **options).phases(machine, chip)[0])


def _layer(kind: str, width: int, heads: int, hidden: int, **others: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": hidden}
    return {"model_type": kind, "num_hidden_layers": 1, "vocab_size": 0, **sizes, **others}


def _pairs() -> Iterator[tuple[str, Any, Any, dict[str, Any], dict[str, Any]]]:
    """A name, an ONNX model with its inputs, and its config with the options for that."""
    llama = _layer("llama", 2048, 32, 8192, num_key_value_heads=8)
    decode = {"phase": "decode", "context": 513}
    for name, layer, config, options in (
        ("BERT layer", yardsticks.bert_layer(512), _layer("bert", 768, 12, 3072), {"context": 512}),
        (
            "Llama layer",
            yardsticks.llama_layer(1024),
            _layer("llama", 1024, 8, 4096),
            {"context": 1024},
        ),
        ("decode layer", yardsticks.decode_layer(), llama, decode),
        ("the same, in int4", yardsticks.decode_layer(1, 4), llama, decode | {"dtype": "int4"}),
    ):
        yield name, layer.model, {}, config, options

    name, ones = "sentence-transformers/all-MiniLM-L6-v2", np.ones((1, 256), np.int64)
    config = json.loads(networks.download(name, "config.json").read_text())
    inputs = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), ones)
    yield "MiniLM, 256 tokens", onnx.load(networks.minilm()), inputs, config, {"context": 256}

    model = networks.distilgpt2()
    config = json.loads(networks.download(networks.GPT2, "config.json").read_text())
    yield "distilgpt2, 128 tokens", model, networks.gpt2_inputs([0] * 128), config, {"context": 128}
    for context in (128, 1024):
        past = np.zeros((networks.GPT2_HEADS, context - 1, networks.GPT2_HEAD_SIZE), np.float32)
        inputs = networks.gpt2_inputs([0], dict.fromkeys(networks.GPT2_CACHE.values(), past))
        yield (
            f"its token {context:,}",
            model,
            inputs,
            config,
            {"phase": "decode", "context": context},
        )


def agreement() -> Iterator[Result]:
    chip = tpugen.load_chip("v5e")
    with TemporaryDirectory() as folder:
        exported, described = Path(folder, "model.onnx"), Path(folder, "config.json")
        for name, model, inputs, config, options in _pairs():
            onnx.save(model, exported)
            described.write_text(json.dumps(config))
            theirs = _estimate(Simulated(chip, False), chip, exported, inputs=inputs).cycles or 1
            ours = _estimate(Simulated(chip, False), chip, described, **options).cycles or 0
            error = ours / theirs - 1
            yield Result("v5e", name, theirs, f"its config {error:+.1%}", "10%", abs(error) <= 0.1)


def large_pods() -> Iterator[Result]:
    """A share of peak counts a forward and a backward pass, and nothing that is recomputed."""
    chip, path = tpugen.load_chip("v5e"), _WORKLOADS / "32b.json"
    macs = _estimate(published(chip), chip, path, phase="train").layers
    useful = 2 * sum(x.macs for x in macs) / 2048  # for each token
    for slices, google in ((1, 0.669), (32, 0.604)):
        options = {"pod": (16, 16), "ways": {"fsdp": 256}, "batch": 1024 * slices, "slices": slices}
        for machine in (published(chip), Simulated(chip, False)):
            found = _estimate(machine, chip, path, phase="train", recompute=True, **options)
            share = (
                useful * (found.tokens_per_second or 0) / (256 * slices) / machine.operations[BF16]
            )
            work, figure = f"32B on {slices}x256 chips", f"{share:.1%}, Google {google:.1%}"
            yield Result(f"v5e, {machine.figures}", work, found.cycles, figure)

    began, machine = time.monotonic(), Simulated(chip := tpugen.load_chip("v7"), False)
    ways = {"tensor": 8, "expert": 8, "pipeline": 4}
    work = Workload(_WORKLOADS / "config.json", pod=(16, 24, 24), ways=ways, batch=4608)
    methods = {estimate(machine, x).method for x in work.phases(machine, chip)}
    took = time.monotonic() - began
    figure = f"{took:.0f} s by {' and '.join(methods)}"
    yield Result("v7", "Mixtral's phases on 9,216 chips", None, figure, "30 s", took < 30)
