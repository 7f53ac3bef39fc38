"""A model's own tokenizer, from a prompt to tokens and from tokens to text."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.hub.files import Folder, library, read_text
from tpugen.runtime.serving.chat import conversation

# A text, its tokens, or a conversation of messages that each have a "role" and its "content".
Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]
_REPLACEMENT = "\ufffd"


class Words:
    """A folder with no ``tokenizer.json`` takes tokens, and gives no text."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._file = folder, folder.path / "tokenizer.json"
        ends = (
            folder.settings(x).get("eos_token_id")
            for x in ("generation_config.json", "config.json")
        )
        end = next((x for x in ends if x is not None), [])
        self.ends: list[Any] = end if isinstance(end, list) else [end]

    def encode(self, prompt: Prompt, *, chat: bool = False) -> list[int]:
        if isinstance(prompt, str) and not chat:
            return self._tokens(prompt, marked=True)
        items: Any = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        items = items.tolist() if isinstance(items, np.ndarray) else items
        if isinstance(items, Sequence) and not isinstance(items, bytes | bytearray | memoryview):
            if all(isinstance(x, Integral) for x in items):
                return [int(x) for x in items]
            if all(isinstance(x, Mapping) for x in items):
                return self._tokens(conversation(self._folder, items), marked=False)
        raise InputError(
            f"a prompt is a text, its tokens or a list of messages, not {prompt!r:.80}"
        )

    def added_text(self, known: list[int], new: list[int], *, last: bool) -> str | None:
        """What the ``new`` tokens add to the text of the ``known`` ones.

        It is None while they may end within a character, unless they are the ``last``. Bytes that
        are not UTF-8 become U+FFFD.
        """
        if not self._file.is_file():
            return ""
        before, after = map(self._tokenizer.decode, (known, known + new))
        if after.endswith(_REPLACEMENT) and not last:
            return None
        if after.startswith(before):
            return after[len(before) :]
        if after.startswith(whole := before.rstrip(_REPLACEMENT)):  # a prompt ended in a character
            return after[len(whole) :]
        # With byte fallback, one bad byte spoils all the bytes before it. Those are known already.
        return self._tokenizer.decode(new)

    def _tokens(self, text: str, *, marked: bool) -> list[int]:
        if text != text.encode(errors="replace").decode():
            raise InputError("the prompt is not valid Unicode")
        whole = {"padding": None, "truncation": None}
        return list(self._tokenizer.encode(text, add_special_tokens=marked, **whole).ids)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizers, source = library("tokenizers"), read_text(self._file)
        try:
            return tokenizers.Tokenizer.from_str(source).compile()
        except Exception as error:  # which is the only kind that it raises
            raise InputError(f"cannot read the tokenizer in {self._file}: {error}") from None
