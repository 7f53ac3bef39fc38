"""A language model that takes prompts at any time, and works on several at once."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import BF16
from tpugen.arch.options import Option, lack_of
from tpugen.arch.progress import notice
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.arch.units import ceil_div
from tpugen.arch.widths import unpacks
from tpugen.compiler.frontends.hub.checkpoints import Checkpoint
from tpugen.compiler.frontends.hub.files import Folder
from tpugen.compiler.frontends.hub.quantising import FORMATS
from tpugen.compiler.frontends.hub.recipes import model_of
from tpugen.compiler.frontends.hub.shares import Share
from tpugen.kernels.ops.paged_attention import PAGES
from tpugen.runtime.backends.kinds import BOARDS, cycles_per_second
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.serving.engine import Engine
from tpugen.runtime.serving.schedule import Completion, Request, Schedule
from tpugen.runtime.serving.usage import Usage
from tpugen.runtime.serving.words import Prompt, Words

TOKENS, MOST_BATCH = 32, 64
_CONTEXT, _LONG_SECONDS = 2048, 30


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


class LanguageModel:
    """``model`` is a folder, or a name on the Hugging Face hub. A pod splits each layer.

    ``weights`` is "bf16", "int8", "int4" or "mxfp4". Up to ``batch`` sequences are decoded in a
    step, each of up to ``context`` tokens: by default the model's limit, or 2,048 if that is less.
    They share ``pages`` of ``page`` tokens, by default enough for all. ``usage`` adds up the steps.
    """

    def __init__(
        self,
        machine: Device | Pod,
        model: str | os.PathLike[str],
        *,
        weights: str = "bf16",
        batch: int = 1,
        context: int | None = None,
        pages: int | None = None,
        page: int = 32,
    ) -> None:
        if not isinstance(machine, Device | Pod):
            raise InputError(f"give a tpugen.Device or a tpugen.Pod, not {machine!r:.80}")
        chip, chips = machine.chip, len(machine) if isinstance(machine, Pod) else 1
        if (format := str(weights).strip().lower()) not in FORMATS:
            raise unknown("format of weights", weights, FORMATS)
        if BF16 not in chip.rates:
            raise InputError(f"a language model needs bf16, which chip {chip.name} lacks")
        if FORMATS[format] and not unpacks(chip):
            raise InputError(f"{format} {lack_of(Option.PACKED_WEIGHTS)}")
        if _whole("page", page, 1, 1024).bit_count() != 1:
            raise InputError(f"page must be a power of two, not {page}")
        self._machine, batch = machine, _whole("batch", batch, 1, MOST_BATCH)

        folder = Folder(model)
        found = model_of(folder.settings("config.json"), folder.name)
        context = min(found.context, _CONTEXT) if context is None else context
        self.context = _whole("context", context, 1, found.context)
        pages = batch * ceil_div(self.context, page) if pages is None else pages
        pages, page = _whole("pages", pages, 1, 1 << 24), int(page)
        self._share = Share(chip, found, FORMATS[format], chips, self.context, pages, page)
        self._words, self._engine = Words(folder), Engine(machine, self._share, batch)
        self._engine.load(Checkpoint(folder, found))
        self._schedule, self._batch = Schedule(batch, pages, page), batch
        rate = chips * hbm_bytes_per_cycle(chip, throttle=machine._hbm.throttle)
        self.usage, self._announced = Usage(chip.clock_ghz, rate), False

    def submit(
        self,
        prompt: Prompt,
        *,
        tokens: int = TOKENS,
        chat: bool = False,
        temperature: float = 0,
        top_k: int = 0,
        seed: int = 0,
    ) -> Completion:
        """Queues a prompt: a text, its tokens, or messages. With ``chat`` a text is a message.

        It gets up to so many ``tokens``: the likeliest, or at a ``temperature`` above 0, ones that
        are drawn from the ``top_k`` likeliest, or from all. Those depend on the ``seed`` alone.
        """
        request = self._request(prompt, tokens, chat, temperature, top_k, seed)
        self._schedule.waiting.append(request)
        self._announced = False
        return request.completion

    def cancel(self, completion: Completion) -> None:
        """Frees its place in the batch, and its pages."""
        for request in (*self._schedule.running, *self._schedule.waiting):
            if request.completion is completion:
                self._schedule.end(request, "cancelled")
                completion.text += self._new_text(request, last=True) or ""

    def step(self) -> list[tuple[Completion, str]]:
        """Takes in some of a prompt, or else decodes the batch. It gives each that has gained a
        token or has failed, with the text that this adds."""
        if left_over := self._report():  # by a step that was interrupted
            return left_over
        self._schedule.admit()
        running = self._schedule.running
        new = [x for x in running if not x.completion.token_ids][:1]
        if requests := new or [*running]:
            self._announce()
            self._run(requests, "next", prefill=bool(new))
        return self._report()

    def stream(self) -> Iterator[tuple[Completion, str]]:
        """Takes steps until every prompt is over. More may be submitted meanwhile."""
        while self._schedule.running or self._schedule.waiting:
            yield from self.step()

    def generate(self, prompts: Sequence[Prompt], **options: Any) -> list[Completion]:
        """Submits each with the ``options``, and runs to the end. If one is refused, none runs."""
        if isinstance(prompts, str | bytes | Mapping) or not np.iterable(prompts):
            raise InputError(f"give a list of prompts, or submit one, not {prompts!r:.80}")
        completions: list[Completion] = []
        try:
            for prompt in prompts:
                completions.append(self.submit(prompt, **options))
            for _ in self.stream():
                pass
        finally:
            for completion in completions:
                self.cancel(completion)
        check_completions(completions)
        return completions

    def logits(self, prompt: Prompt) -> np.ndarray:
        """A row for what follows each of its tokens. No other prompt may be under way."""
        if self._schedule.running or self._schedule.waiting:
            raise InputError("finish or cancel the other prompts first")
        self._schedule.waiting.append(request := self._request(prompt, 1, False, 0, 0, 0))
        self._schedule.admit()
        rows, self._announced = [], False
        try:
            self._announce()
            while count := len(request.pending):
                rows.append(self._run([request], "logits", prefill=True)[:count])
        finally:
            self._schedule.end(request, "length")
        return np.concatenate(rows)[:, : self._share.model.shape.vocabulary]

    def _request(
        self, prompt: Prompt, tokens: int, chat: bool, temperature: float, top_k: int, seed: int
    ) -> Request:
        share, ids = self._share, self._words.encode(prompt, chat=chat)
        vocabulary = share.model.shape.vocabulary
        check_prompt(ids, self.context)
        for token in (min(ids), max(ids)):
            _whole("a token", token, 0, vocabulary - 1)
        if not isinstance(temperature, Real) or not 0 <= float(temperature) <= 1e6:
            raise InputError(f"temperature must be from 0 to a million, not {temperature!r}")
        if temperature and not share.chip.random:
            raise InputError(f"a temperature {lack_of(Option.RANDOM)}")
        request = Request(
            Completion(ids),
            min(_whole("tokens", tokens, 1, 1 << 31), self.context + 1 - len(ids)),
            float(temperature),
            min(_whole("top_k", top_k, 0, 1 << 31) or vocabulary, vocabulary),
            _whole("seed", seed, 0, (1 << 32) - 1),
        )
        if (needed := self._schedule.pages_for(request)) > share.pages:
            raise InputError(
                f"the prompt and its tokens need {needed} pages, of only {share.pages}"
            )
        return request

    def _run(self, requests: Sequence[Request], output: str, *, prefill: bool) -> np.ndarray:
        inputs = self._engine.blank_inputs(prefill=prefill)
        taken = [x.pending[: inputs["tokens"].shape[1]] for x in requests]
        for row, (x, tokens) in enumerate(zip(requests, taken, strict=True)):
            inputs["tokens"][row, : len(tokens)] = tokens
            inputs["table"][row, : PAGES + len(x.pages)] = x.cached, len(tokens), *x.pages
            inputs["temperature"][row], inputs["top_k"][row] = x.temperature, x.top_k
            inputs["seed"].view(np.uint32)[row] = x.seed
        result = self._engine.run(inputs, output, prefill=prefill)
        for row, (x, tokens) in enumerate(zip(requests, taken, strict=True)):
            # The token comes first: if this is interrupted, the cache is then only written again.
            if output == "next" and len(tokens) == len(x.pending):
                x.failed = (token := int(result[row])) >= self._share.model.shape.vocabulary
                x.completion.token_ids += [] if x.failed else [token]
            x.cached += len(tokens)
        self.usage._add(self._machine.stats, len(requests), prefill=prefill)
        return result

    def _report(self) -> list[tuple[Completion, str]]:
        """Gives each new token its text, and ends what is over. Nothing changes before all the
        text is decoded, so it can be tried again."""
        running = self._schedule.running
        grown = [x for x in running if x.failed or x.reported < len(x.completion.token_ids)]
        reasons = [self._reason(x) for x in grown]
        texts = [self._new_text(x, last=bool(y)) for x, y in zip(grown, reasons, strict=True)]
        for x, reason, text in zip(grown, reasons, texts, strict=True):
            count = len(x.completion.token_ids)
            if text is not None:
                x.completion.text, x.decoded = x.completion.text + text, count
            if reason:
                self._schedule.end(x, reason)
            x.reported = count
        return [(x.completion, text or "") for x, text in zip(grown, texts, strict=True)]

    def _reason(self, request: Request) -> str:
        ids = request.completion.token_ids
        if request.failed:
            return "error"
        return "end" if ids[-1] in self._words.ends else "length" * (len(ids) == request.tokens)

    def _new_text(self, request: Request, *, last: bool) -> str | None:
        prompt, ids = request.completion.prompt_ids, request.completion.token_ids
        known, new = prompt + ids[: request.decoded], ids[request.decoded :]
        return self._words.added_text(known, new, last=last) if new else ""

    def _announce(self) -> None:
        """Says how long all that is left will take, once after each arrival of prompts."""
        engine, machine = self._engine, self._machine
        requests = [*self._schedule.running, *self._schedule.waiting]
        if self._announced or machine.backend in ("model", *BOARDS):
            return
        self._announced = True
        left = [x.tokens - max(len(x.completion.token_ids), 1) for x in requests]
        chunks = sum(ceil_div(len(x.pending), engine.chunk) for x in requests)
        step = engine.rough_cycles(prefill=False)
        cycles = chunks * engine.rough_cycles(prefill=True)
        cycles += step * max(*left, sum(left) // self._batch)
        speed = cycles_per_second(machine.chip, machine.backend) / self._share.chips
        if cycles / speed > _LONG_SECONDS:
            notice(
                f"this takes up to about {math.ceil(cycles / speed / 60):,} min to simulate, at "
                f"{step / speed:,.0f} s a token. The model back end is far quicker"
            )


def check_prompt(ids: Sequence[int], context: int) -> None:
    if not ids:
        raise InputError("the prompt is empty")
    if len(ids) > context:
        raise InputError(f"the prompt has {len(ids):,} tokens, and the context is {context:,}")


def check_completions(completions: Sequence[Completion]) -> None:
    for number, completion in enumerate(completions, 1):
        if completion.reason == "error":
            raise InputError(
                f"the model's logits for prompt {number} are not numbers; are its weights damaged?"
            )
