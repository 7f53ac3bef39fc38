"""Continues a text, by distilgpt2 on the chip. It needs `pip install '.[models]'`.

One program takes in the whole prompt. Each later one takes a token, and the KV cache.
"""

import sys

from common import run_example, run_model_checked
from networks import GPT2, distilgpt2, gpt2_inputs, tokenizer

import tpugen


def generate(device: tpugen.Device, prompt: str, tokens: int) -> None:
    words, model, outputs = tokenizer(GPT2), distilgpt2(), None
    text = new = list(words.encode(prompt).ids)
    for _ in range(tokens):
        print(f"{'decode' if outputs else 'prefill':<12} {len(new)} token(s)")
        outputs = run_model_checked(device, model, gpt2_inputs(new, outputs))
        new = [int(outputs["logits"].argmax())]
        text = text + new
        print(f"text         {words.decode(text)!r}\n", flush=True)


if __name__ == "__main__":
    prompt, tokens = {"default": "The Golden Gate Bridge is in San"}, {"type": int, "default": 3}
    sys.exit(run_example(generate, __doc__, side="16", prompt=prompt, tokens=tokens))
