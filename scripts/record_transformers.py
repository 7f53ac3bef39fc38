"""Records what transformers' own models predict, in fp32, for the tests and the benchmarks.

It needs torch and transformers, in an environment of its own: they ask for another tokenizers.
"""

import json
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import tiny_models

RECORD = Path(__file__).parents[1] / "tests" / "llm" / "transformers.json"
SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
STORY, NEW_TOKENS = "Once upon a time, in a village by the sea,", 16
# The start of Lewis Carroll's "Alice's Adventures in Wonderland" (1865).
PAGE = (
    "Alice was beginning to get very tired of sitting by her sister on the bank, and of having "
    "nothing to do: once or twice she had peeped into the book her sister was reading, but it had "
    'no pictures or conversations in it, "and what is the use of a book," thought Alice, "without '
    'pictures or conversations?"\n\nSo she was considering in her own mind (as well as she could, '
    "for the hot day made her feel very sleepy and stupid), whether the pleasure of making a "
    "daisy-chain would be worth the trouble of getting up and picking the daisies, when suddenly a "
    "White Rabbit with pink eyes ran close by her.\n\nThere was nothing so very remarkable in "
    "that; nor did Alice think it so very much out of the way to hear the Rabbit say to itself, "
    '"Oh dear! Oh dear! I shall be late!" (when she thought it over afterwards, it occurred to her '
    "that she ought to have wondered at this, but at the time it all seemed quite natural); but "
    "when the Rabbit actually took a watch out of its waistcoat-pocket, and looked at it, and then "
    "hurried on, Alice started to her feet, for it flashed across her mind that she had never "
    "before seen a rabbit with either a waistcoat-pocket, or a watch to take out of it, and "
    "burning with curiosity, she ran across the field after it, and fortunately was just in time "
    "to see it pop down a large rabbit-hole under the hedge."
)


def main() -> None:
    torch, transformers = import_module("torch"), import_module("transformers")
    torch.set_grad_enabled(False)

    def opened(name: str | Path) -> Any:
        options = {"dtype": torch.float32, "use_kernels": False, "output_loading_info": True}
        model, report = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
        assert not report["missing_keys"], report
        return lambda ids: model(torch.tensor([ids])).logits[0].double()

    def picks(logits: Any) -> dict[str, list[Any]]:
        values, ids = logits.topk(2)
        margins = (values[:, 0] - values[:, 1]).round(decimals=2)
        return {"tokens": ids[:, 0].tolist(), "margins": margins.tolist()}

    record: dict[str, Any] = {}
    for family in tiny_models.CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            logits = opened(tiny_models.write(Path(folder), family))(tiny_models.PROMPT)
        record[family] = logits[-2:].round(decimals=3).tolist()
    for name in (SMOLLM, GPT2, GRANITE):
        model, words = opened(name), transformers.AutoTokenizer.from_pretrained(name)
        story, page = words.encode(STORY), words.encode(PAGE)
        for _ in range(NEW_TOKENS):
            story.append(int(model(story)[-1].argmax()))
        record[name] = {"story": picks(model(story[:-1])[-NEW_TOKENS:])}
        if name == SMOLLM:
            loss = torch.nn.functional.cross_entropy(
                (rows := model(page))[:-1], torch.tensor(page[1:])
            )
            record[name] |= {
                "page": picks(rows),
                "ids": page,
                "perplexity": round(loss.exp().item(), 3),
            }
    lines = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
