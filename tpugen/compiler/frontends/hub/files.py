"""A model's files, from a folder or from the hub."""

import json
import os
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError, ToolError
from tpugen.arch.files import read_bytes
from tpugen.arch.progress import working

_MAX_BYTES = 128 << 20
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
_SMALL += ("special_tokens_map.json", "chat_template.jinja", _INDEX)


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ToolError(f"a language model needs {name}: pip install 'tpugen[llm]'") from None


def read_text(path: Path) -> str:
    """Without its byte order mark, but with every other character: each may decide a token."""
    raw = read_bytes(path, _MAX_BYTES)
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not a text file: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise InputError(f"{path} is not a model's {path.name}")
    return found


class Folder:
    """Of a model on the hub, the weights are fetched only once one is read."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"a model is a folder or a name on the hub, not {model!r:.80}")
        self.name = os.fspath(model)
        self._is_local = Path(model).expanduser().exists() or not isinstance(model, str)
        self.path = Path(model).expanduser() if self._is_local else self._download(_SMALL)
        if not (self.path / "config.json").is_file():
            raise InputError(f"{self.name} is no model's folder, as it has no config.json")

    def settings(self, name: str) -> dict[str, Any]:
        """Those of a JSON file, or none if it is missing."""
        return read_json(self.path / name) if (self.path / name).is_file() else {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        """``name`` lacks the prefix that says which class saved it."""
        if name not in self._tensors:
            raise InputError(f"the weights of {self.name} lack {name}")
        file, key = self._tensors[name]
        if (found := tuple((part := file.get_slice(key)).get_shape())) != shape:
            raise InputError(
                f"{key} of {self.name} is {list(found)}, and its config.json needs {list(shape)}"
            )
        if part.get_dtype() not in ("BF16", "F16", "F32", "F64"):
            raise InputError(f"{key} of {self.name} is {part.get_dtype()}, and not plain floats")
        return file.get_tensor(key)

    @cached_property
    def _tensors(self) -> dict[str, tuple[Any, str]]:
        safetensors, found = library("safetensors"), {}
        for path in self._weight_files():
            try:
                file = safetensors.safe_open(path, "numpy")
            except (OSError, safetensors.SafetensorError) as error:
                raise InputError(f"cannot read the weights in {path}: {error}") from None
            for key in file.keys():  # noqa: SIM118, as it is no mapping
                found[key.removeprefix("model.").removeprefix("transformer.")] = file, key
        return found

    def _weight_files(self) -> list[Path]:
        """A single file comes before an index, which an earlier save may have left behind."""

        def fetched(names: list[str]) -> list[Path]:
            folder = self.path if self._is_local else self._download(names)
            return [folder / name for name in names]

        if (single := fetched([_WEIGHTS]))[0].is_file():
            return single
        shards = self.settings(_INDEX).get("weight_map")
        return (
            fetched(sorted(set(map(str, shards.values())))) if isinstance(shards, dict) else single
        )

    def _download(self, names: Iterable[str]) -> Path:
        hub, utils = library("huggingface_hub"), library("huggingface_hub.utils")
        try:
            with working(f"downloading {self.name}"), utils.disable_progress_bars():
                return Path(hub.snapshot_download(self.name, allow_patterns=list(names)))
        except Exception as error:  # its kinds differ with the HTTP library
            reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise InputError(
                f"{self.name} is no folder, and cannot be downloaded from the hub: {reason}"
            ) from None
