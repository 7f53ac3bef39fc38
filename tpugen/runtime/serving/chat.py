"""Writes a conversation out by a model's chat template, in the dialect of Jinja that they use."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.hub.files import Folder, library, read_text


def conversation(folder: Folder, messages: Sequence[Any]) -> str:
    """Up to where the model's answer starts."""
    settings = folder.settings("tokenizer_config.json")
    source, names = _template(folder, settings), _special_tokens(folder, settings)
    names |= {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    sandbox = _sandbox()
    try:
        return sandbox.from_string(source).render(names)
    except Exception as error:  # a template is a program, and may raise anything
        raise InputError(f"the chat template of {folder.name} fails: {error}") from None


def _template(folder: Folder, settings: dict[str, Any]) -> str:
    file = folder.path / "chat_template.jinja"
    source = read_text(file) if file.is_file() else settings.get("chat_template")
    if isinstance(source, list):
        named = (x for x in source if isinstance(x, dict))
        source = next((x.get("template") for x in named if x.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(f"{folder.name} has no chat template; give it a text to continue")
    return source


def _special_tokens(folder: Folder, settings: dict[str, Any]) -> dict[str, Any]:
    """Where the two files differ, the map holds, unless the settings list the added tokens."""
    listed = folder.settings("special_tokens_map.json")
    files = (listed, settings) if "added_tokens_decoder" in settings else (settings, listed)
    return {
        key: x.get("content") if isinstance(x, dict) else x
        for file in files
        for key, x in file.items()
        if key.endswith("_token") and isinstance(x, dict | str)
    }


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own is for HTML: it escapes, and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _sandbox() -> Any:
    extensions, nodes = library("jinja2.ext"), library("jinja2.nodes")

    class Generation(extensions.Extension):
        """The tag marks the model's own words for training. Here it only gives its contents."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            parser.stream.skip()
            return nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))

    sandbox = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[extensions.loopcontrols, Generation]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    return sandbox
