"""``tpugen llm``."""

from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tpugen.arch.progress import in_mid_line
from tpugen.cli.options import Backend, ChipName, Json, Settings, Size, Throttle, resolve
from tpugen.cli.output import print_json, print_table
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod

if TYPE_CHECKING:
    from tpugen.llm import Completion, LanguageModel, Usage

_BATCH = 8


def llm(
    chip: ChipName,
    model: Annotated[str, Argument(metavar="MODEL", help="A name on the hub, or a folder.")],
    prompts: Annotated[list[str], Option("--prompt", metavar="TEXT", help="It may repeat.")],
    tokens: Annotated[int, Option(min=1, help="The most new tokens for each prompt.")] = 32,
    chat: Annotated[bool, Option("--chat", help="Makes each prompt a user's message.")] = False,
    weights: Annotated[str, Option(help="bf16, int8, int4 or mxfp4.")] = "bf16",
    temperature: Annotated[float, Option(min=0, help="Above 0, tokens are drawn.")] = 0,
    top_k: Annotated[int, Option(min=0, help="Draws from so many, or with 0 from all.")] = 0,
    seed: Annotated[int, Option(min=0, max=(1 << 32) - 1, help="Of the draws.")] = 0,
    batch: Annotated[int | None, Option(help="Prompts at a time. Default: up to 8.")] = None,
    pages: Annotated[int | None, Option(help="Of 32 tokens, in the cache.")] = None,
    pod: Annotated[str | None, Option(metavar="SHAPE", help="Splits each layer, as 2x2.")] = None,
    size: Size = None,
    settings: Settings = None,
    backend: Backend = None,
    throttle: Throttle = False,
    json: Json = False,
) -> None:
    """Continues prompts by a language model, and shows the text as the chip makes it."""
    # Imported late: the compiler is slow to import.
    from tpugen.compiler.frontends.hub.files import Folder
    from tpugen.compiler.frontends.hub.recipes import model_of
    from tpugen.runtime.serving.model import LanguageModel, check_completions, check_prompt
    from tpugen.runtime.serving.words import Words

    resolved, hbm = resolve(chip, size, settings), SimulatedHbm(throttle=throttle)
    with (
        Pod(resolved, pod, backend=backend, hbm=hbm)
        if pod
        else Device(resolved, None, backend, hbm=hbm)
    ) as machine:
        words = Words(folder := Folder(model))
        limit = model_of(folder.settings("config.json"), folder.name).context
        encoded = [words.encode(prompt, chat=chat) for prompt in prompts]
        for ids in encoded:
            check_prompt(ids, limit)
        served = LanguageModel(
            machine,
            model,
            weights=weights,
            batch=min(len(prompts), _BATCH) if batch is None else batch,
            context=min(max(map(len, encoded)) + tokens, limit),
            pages=pages,
        )
        drawing = {"temperature": temperature, "top_k": top_k, "seed": seed}
        completions = [served.submit(ids, tokens=tokens, **drawing) for ids in encoded]
        if json:
            list(served.stream())
        else:
            _show(served, prompts, completions, "\n" * chat)
    check_completions(completions)
    usage = served.usage
    if not json:
        return _report(usage)
    figures = ("prefill_cycles", "decode_cycles", "decode_hbm_bytes", "tokens_per_second")
    print_json(
        resolved,
        backend=machine.backend,
        sequences=[asdict(x) for x in completions],
        **{name: getattr(usage, name) for name in (*figures, "hbm_utilization")},
    )


def _show(
    served: "LanguageModel", prompts: list[str], completions: "list[Completion]", gap: str
) -> None:
    """One after the other. Each catches up once those before it are over."""
    steps = served.stream()
    for prompt, completion in zip(prompts, completions, strict=True):
        shown = ""
        while True:
            text = prompt + gap + completion.text if completion.token_ids else ""
            print(_printable(text[len(shown) :]), end="", flush=True)
            if completion.reason:
                break
            with in_mid_line() if (shown := text) else nullcontext():
                next(steps)
        print("\n")


def _printable(text: str) -> str:
    """A model's text must not steer the terminal."""
    return "".join(
        ascii(x)[1:-1] if (x < " " and x not in "\n\t") or "\x7f" <= x < "\xa0" else x for x in text
    )


def _report(usage: "Usage") -> None:
    rows, steps = list[tuple[str, str]](), len(usage.decode_cycles)
    if usage.prefill_cycles:
        rows += [("prefill", f"{usage.prefill_cycles:,} cycles")]
    if rate := usage.tokens_per_second:
        rows += [("decode", f"{sum(filter(None, usage.decode_cycles)) // steps:,} cycles a step")]
        rows += [("speed", f"{rate:,.1f} tokens a second at {usage.clock_ghz:g} GHz")]
    if read := sum(usage.decode_hbm_bytes):
        share = f", {usage.hbm_utilization:.1%} of its bandwidth" if usage.hbm_utilization else ""
        rows += [("HBM", f"{read // steps:,} bytes a step{share}")]
    print_table(rows)
