"""Fills a gap in a text, by BERT on a true-size chip. It needs `pip install '.[models]'`."""

import sys

import numpy as np
from common import run_example, run_model_checked
from networks import BERT, BERT_TOKENS, bert, bert_inputs, tokenizer

import tpugen


def fill_mask(device: tpugen.Device, text: str, tokens: int) -> None:
    inputs = bert_inputs(text, tokens)
    logits = run_model_checked(device, bert(), inputs)["logits"].ravel()
    weights = np.exp(logits - logits.max())
    for token in np.argsort(-logits)[:3]:
        print(f"{weights[token] / weights.sum():<12.3f} {tokenizer(BERT).decode([int(token)])}")


if __name__ == "__main__":
    text = {"default": "The capital of France is [MASK].", "help": "with a [MASK] in it"}
    tokens = {"type": int, "default": BERT_TOKENS, "help": "it is padded to so many"}
    sys.exit(run_example(fill_mask, __doc__, side="full", text=text, tokens=tokens))
