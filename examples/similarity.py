"""How alike sentences are, by MiniLM on the chip. It needs `pip install '.[models]'`."""

import sys

import numpy as np
from common import run_example, run_model_checked
from networks import minilm, minilm_inputs

import tpugen

SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on a couch.",
    "Interest rates rose again today.",
]


def similarity(device: tpugen.Device, sentences: list[str]) -> None:
    inputs = minilm_inputs(sentences)
    tokens = run_model_checked(device, minilm(), inputs)["last_hidden_state"]
    # The published model ends at each token's vector. A sentence's is their mean.
    vectors = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for sentence, cosine in zip(sentences, vectors @ vectors[0], strict=True):
        print(f"{cosine:<12.3f} {sentence}")


if __name__ == "__main__":
    own = {"nargs": "+", "default": SENTENCES, "help": "each is compared with the first"}
    sys.exit(run_example(similarity, __doc__, side="16", sentences=own))
