"""A model's own tokenizer and chat template."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from numbers import Integral
from typing import Any, NoReturn

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.hub.files import Folder, library, read_text

# A text, its tokens, or a conversation of messages that each have a "role" and its "content".
Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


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
        if hasattr(items, "__len__") and all(isinstance(x, Integral) for x in items):
            return [int(x) for x in items]
        if isinstance(items, Sequence) and all(isinstance(x, Mapping) for x in items):
            return self._tokens(self._conversation(items), marked=False)
        raise InputError(
            f"a prompt is a text, its tokens or a list of messages, not {prompt!r:.80}"
        )

    def reader(self, prompt: list[int]) -> Callable[[int], str]:
        """It gives the text that each further token adds. A character may take several."""
        if not self._file.is_file():
            return lambda token: ""
        stream = self._tokenizer.decode_stream(prompt, skip_special_tokens=True)
        return lambda token: stream.step(token) or ""

    def _tokens(self, text: str, *, marked: bool) -> list[int]:
        if text != text.encode(errors="replace").decode():
            raise InputError("the prompt is not valid Unicode")
        whole = {"padding": None, "truncation": None}
        return list(self._tokenizer.encode(text, add_special_tokens=marked, **whole).ids)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizers = library("tokenizers")
        try:
            return tokenizers.Tokenizer.from_file(str(self._file)).compile()
        except Exception as error:  # which is the only kind that it raises
            raise InputError(f"cannot read the tokenizer in {self._file}: {error}") from None

    def _conversation(self, messages: Sequence[Any]) -> str:
        folder, settings = self._folder, self._folder.settings("tokenizer_config.json")
        file = folder.path / "chat_template.jinja"
        source = read_text(file) if file.is_file() else settings.get("chat_template")
        if isinstance(source, list):
            source = next((x.get("template") for x in source if x.get("name") == "default"), None)
        if not isinstance(source, str):
            raise InputError(f"{folder.name} has no chat template; give it a text to continue")
        names = {
            key: x.get("content") if isinstance(x, dict) else x
            for key, x in settings.items()
            if key.endswith("_token") and isinstance(x, dict | str)
        }
        names |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        sandbox = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            template = sandbox.from_string(source, names)
            return template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and may raise anything
            raise InputError(f"the chat template of {folder.name} fails: {error}") from None
