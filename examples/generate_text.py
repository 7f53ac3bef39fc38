"""Continues a text, by distilgpt2 on the chip. It needs `pip install '.[models]'`.

One program takes in the whole prompt, and one more decodes every token after it. The KV cache stays
in HBM, where each token updates it in place.
"""

import sys
from collections.abc import Iterator

import numpy as np
import onnx
from common import golden_model, report, run_example
from networks import GPT2, GPT2_CACHE, GPT2_HEAD_SIZE, GPT2_HEADS, distilgpt2, tokenizer

import tpugen


def steps(
    device: tpugen.Device, model: onnx.ModelProto, prompt: list[int], room: int
) -> Iterator[dict[str, np.ndarray]]:
    """The logits after the prompt, and then after each token that they make most likely."""
    empty = np.zeros((GPT2_HEADS, room, GPT2_HEAD_SIZE), np.float32)
    cache = {name: device.put(empty) for name in GPT2_CACHE}
    ids, position = prompt, 0
    program = device.compile(model, {"ids": ids, "position": 0, **cache})
    while True:
        inputs = {"ids": ids, "position": position, **cache}
        outputs = program.run(inputs, keep=GPT2_CACHE.values(), donate=cache)
        yield {"logits": outputs["logits"]}
        cache = {past: outputs[present] for past, present in GPT2_CACHE.items()}
        if len(ids) > 1:
            program = device.compile(model, {"ids": [0], "position": 0, **cache})
        ids, position = [int(outputs["logits"].argmax())], position + len(ids)


def generate(device: tpugen.Device, prompt: str, tokens: int) -> None:
    words = tokenizer(GPT2)
    start = list(words.encode(prompt).ids)
    room, text = len(start) + tokens, start
    model = distilgpt2(room=room)
    ours, golden = (steps(x, model, start, room) for x in (device, golden_model(device)))
    for number in range(tokens):
        print("decode       1 token" if number else f"prefill      {len(start)} token(s)")
        report(device, outputs := next(ours), lambda: next(golden))
        text = [*text, int(outputs["logits"].argmax())]
        print(f"host         {device.stats.host_bytes:,} bytes")
        print(f"text         {words.decode(text)!r}\n", flush=True)


if __name__ == "__main__":
    prompt, tokens = {"default": "The Golden Gate Bridge is in San"}, {"type": int, "default": 3}
    sys.exit(run_example(generate, __doc__, side="16", prompt=prompt, tokens=tokens))
