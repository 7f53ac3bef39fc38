"""Opens a model in any of the formats that come as files."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes
from tpugen.arch.model_files import is_stablehlo
from tpugen.arch.text_file import decode_text
from tpugen.compiler.frontends.onnx import inputs as onnx_inputs
from tpugen.compiler.frontends.onnx.files import ModelSpec, Source
from tpugen.compiler.frontends.onnx.graphs import import_model
from tpugen.compiler.frontends.onnx.registry import Options
from tpugen.compiler.frontends.stablehlo import modules
from tpugen.compiler.frontends.stablehlo.partitioning import partitioned
from tpugen.compiler.frontends.stablehlo.reading import BYTECODE, read_module
from tpugen.compiler.frontends.stablehlo.registry import OPERATIONS
from tpugen.compiler.frontends.stablehlo.syntax import Module
from tpugen.compiler.interface import Imported

_MOST_BYTES = 2 << 30


class Onnx:
    def __init__(self, model: ModelSpec, chip: Chip) -> None:
        self._source, self._chip = Source(model, most_elements=chip.hbm), chip

    def digest(self) -> bytes:
        return self._source.digest()

    def with_zeros(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return onnx_inputs.with_zeros(self._source.proto, given)

    def imported(self, inputs: Mapping[str, Any], exact: bool) -> Imported:
        checked = partial(onnx_inputs.checked_inputs, self._source.proto, inputs)
        return import_model(self._source, checked, Options(self._chip, exact))


class StableHlo:
    """It is parsed only when it is compiled. ``chips`` has the chip of each partition."""

    def __init__(self, path: Path, chip: Chip, chips: Sequence[int] = (0,)) -> None:
        self._chips, self._module = chips, cache(self._read)
        self._path, self._chip, self._raw = path, chip, read_bytes(path, _MOST_BYTES)

    def digest(self) -> bytes:
        return sha256(self._raw).digest()

    def with_zeros(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**modules.zeros_for(self._module(exact=False)), **given}

    def imported(self, inputs: Mapping[str, Any], exact: bool) -> Imported:
        arrays = modules.checked_inputs(module := self._module(exact=exact), inputs)
        return modules.import_module(module, arrays, self._chip, self._chips, exact=exact)

    def _read(self, *, exact: bool) -> Module:
        """That of one chip."""
        raw, name, count = self._raw, str(self._path), len(self._chips)
        source = raw if raw.startswith(BYTECODE) else decode_text(raw, self._path)
        if (module := read_module(source, name, OPERATIONS, exact=exact)).chips != count:
            raise InputError(
                f"{name} is for {module.chips} chip{'s' * (module.chips > 1)}; run it with "
                "tpugen.jax.jit, or estimate it with a --pod of as many"
            )
        modules.check_module(module)
        if count > 1:
            free = [[True] * len(x) for x in (module.main.arguments, module.main.results)]
            modules.check_module(module := partitioned(source, name, count, free, exact=exact)[0])
        return module


Opened = Onnx | StableHlo


def open_model(model: ModelSpec | Opened, chip: Chip) -> Opened:
    if isinstance(model, Opened):
        return model
    if isinstance(model, str | os.PathLike) and is_stablehlo(Path(model)):
        return StableHlo(Path(model), chip)
    return Onnx(model, chip)
