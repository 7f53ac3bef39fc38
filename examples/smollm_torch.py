"""Runs a language model of transformers' through torch.compile, in bf16, on the golden model.

It needs `pip install -e '.[torch]' transformers`, in an environment of its own: transformers asks
for another tokenizers than the other examples do.
"""

import sys
from importlib import import_module
from typing import Any

import torch

import tpugen

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age "
    "of foolishness, it was the epoch of belief"
)


def cosines(a: torch.Tensor, b: torch.Tensor) -> tuple[float, float]:
    """That of all the logits, and that of the worst token."""
    a, b = a[0].double(), b[0].double()
    whole = torch.cosine_similarity(a.flatten(), b.flatten(), 0)
    return whole.item(), torch.cosine_similarity(a, b).min().item()


def main() -> int:
    transformers = import_module("transformers")
    net = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16, use_kernels=False
    )
    net.config.use_cache = False
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    options: dict[str, Any] = {"device": tpugen.Device("v5e", backend="model")}
    with torch.no_grad():
        ours = torch.compile(net, backend="tpugen", fullgraph=True, options=options)(ids).logits
        theirs, exact = net(ids).logits, net.float()(ids).logits
    pairs = {
        "the chip and PyTorch, in bf16": cosines(ours, theirs),
        "the chip, and PyTorch in fp32": cosines(ours, exact),
        "PyTorch in bf16 and in fp32": cosines(theirs, exact),
    }
    for name, (whole, worst) in pairs.items():
        print(f"{name}: a cosine of {whole:.6f}, and {worst:.6f} for the worst token")
    # PyTorch's bf16 rounds after every operator, so it is too noisy to judge by.
    return 0 if cosines(ours, exact)[0] >= 0.999 else 1


if __name__ == "__main__":
    sys.exit(main())
