"""Decoding, which is bound by how fast weights arrive."""

import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import yardsticks
from bench_result import Result
from record_transformers import GPT2, GRANITE, NEW_TOKENS, PAGE, RECORD, SMOLLM, STORY

import tpugen
from tpugen.llm import LanguageModel
from tpugen.runtime.compare import checked

_MARGIN, _GRANITE_ACTIVE_BYTES = 0.5, 2 * 428_658_688


def _cycles(device: tpugen.Device, layer: yardsticks.Yardstick) -> int:
    checked(device, tpugen.Device.run, layer.model, layer.inputs)
    return device.stats.cycles or 1


def decode_layers() -> Iterator[Result]:
    """The port's share counts each weight in bf16 and the cache in fp32, once."""
    with tpugen.Device("v5e") as device:
        one = _cycles(device, layer := yardsticks.decode_layer())
        needed = sum(x.nbytes for x in layer.inputs.values())
        needed += sum(len(x.raw_data) // 2 for x in layer.model.graph.initializer)
        share = needed / one / device.chip.row_bytes
        yield Result("v5e", "decode layer", one, f"{share:.1%} of the port", "85%", share >= 0.85)
        ratio = (eight := _cycles(device, yardsticks.decode_layer(8))) / one
        yield Result("", "a batch of 8", eight, f"{ratio:.2f}x as many", "1.4x", ratio <= 1.4)
        cycles = _cycles(device, yardsticks.decode_layer(bits=4))
        yield Result("", "one token in int4", cycles, "", "110,000", cycles <= 110_000)


def _golden(name: str, weights: str = "bf16") -> LanguageModel:
    return LanguageModel(tpugen.Device("v5e", backend="model"), name, weights=weights, context=512)


def _agreement(work: str, ours: list[int], theirs: dict[str, Any]) -> Result:
    picks = zip(ours, theirs["tokens"], theirs["margins"], strict=False)
    margins = [margin for a, b, margin in picks if a != b]
    figure = f"{len(ours) - len(margins)} of {len(ours)} alike"
    return Result("", work, None, figure, f"over {_MARGIN}", max(margins, default=0) <= _MARGIN)


def _story(name: str, seconds: int) -> Iterator[Result]:
    """It stops at the first token that is not transformers', as the two then part ways."""
    model, theirs = _golden(name), json.loads(RECORD.read_text())[name]["story"]
    ours, times = model.submit(STORY, tokens=NEW_TOKENS), [time.monotonic()]
    for _ in model.stream():
        times.append(time.monotonic())
        if ours.token_ids != theirs["tokens"][: len(ours.token_ids)]:
            break
    first, *later = np.diff(times)
    each, target = float(np.mean(later)), f"{seconds} s"
    yield Result(
        "v5e model", name.split("/")[1], None, f"{each:.1f} s a token", target, each < seconds
    )
    yield Result("", "its prompt", None, f"{first:.1f} s")
    yield _agreement("its tokens and transformers'", ours.token_ids, theirs)
    if name == GRANITE:
        ratio = max(model.usage.decode_hbm_bytes) / _GRANITE_ACTIVE_BYTES
        yield Result(
            "", "what a token reads", None, f"{ratio:.3f}x the active", "1.2x", ratio <= 1.2
        )


def stories() -> Iterator[Result]:
    for name, seconds in ((SMOLLM, 3), (GPT2, 3), (GRANITE, 10)):
        yield from _story(name, seconds)


def perplexities() -> Iterator[Result]:
    theirs, found = json.loads(RECORD.read_text())[SMOLLM], dict[str, float]()
    yield Result("transformers", "perplexity in fp32", None, f"{theirs['perplexity']:.2f}")
    ids = theirs["ids"]
    for weights in ("bf16", "int8", "int4", "mxfp4"):
        logits = _golden(SMOLLM, weights).logits(PAGE).astype(np.float64)
        assert len(logits) == len(ids)
        losses = np.logaddexp.reduce(logits[:-1], 1) - logits[range(len(ids) - 1), ids[1:]]
        found[weights] = np.exp(losses.mean())
        more, target = found[weights] / found["bf16"] - 1, "2%" * (weights == "int8")
        figure, met = f"{found[weights]:.2f}, {more:+.1%}", not target or abs(more) <= 0.02
        yield Result("v5e model", f"perplexity in {weights}", None, figure, target, met)
        if weights == "bf16":
            yield _agreement(
                "its tokens and transformers'", logits.argmax(1).tolist(), theirs["page"]
            )


def answer() -> Iterator[Result]:
    with tpugen.Device("v5e") as device:
        model, golden = LanguageModel(device, SMOLLM, context=512), _golden(SMOLLM)
        question = "What is the capital of France?"
        (ours,), (expected,) = (
            x.generate([question], chat=True, tokens=7) for x in (model, golden)
        )
    usage, alike = model.usage, ours.token_ids == expected.token_ids
    yield Result("v5e", "SmolLM2's prompt", usage.prefill_cycles, f"{len(ours.prompt_ids)} tokens")
    cycles = max(filter(None, usage.decode_cycles))
    share = f"{usage.hbm_utilization:.1%} of the port"
    yield Result("", "its slowest token", cycles, share, "900,000", cycles <= 900_000)
    yield Result("", "its answer", None, repr(ours.text), "the model's", alike)
