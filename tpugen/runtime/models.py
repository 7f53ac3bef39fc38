"""Compiles models for a device, and remembers the last few."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tpugen.arch.arrays import to_numpy
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.onnx.files import ModelSpec
from tpugen.compiler.frontends.onnx.registry import MOST_DECIDING
from tpugen.compiler.frontends.sources import open_model
from tpugen.compiler.interface import Compiled
from tpugen.compiler.pipeline import compile_model
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.fit import footprint

_MOST_MODELS = 8
_MOST_BYTES = 512 << 20  # of all but the newest


def examples(inputs: Any) -> Any:
    """Zeros stand for an array in HBM, unless it is so short that it could decide a shape."""
    if not isinstance(inputs, Mapping):
        return inputs  # the front end says what the model takes

    def example(name: str, x: Any) -> Any:
        if isinstance(x, DeviceArray) and x.size > MOST_DECIDING:
            return np.broadcast_to(np.zeros((), x.dtype), x.shape)
        try:
            return to_numpy(name, x)
        except InputError:
            return x  # likewise

    return {name: example(name, x) for name, x in inputs.items()}


class Models:
    """A model is known by its contents, so a file or a proto may change between two runs."""

    def __init__(self, chip: Chip) -> None:
        self._chip, self._recent = chip, list[tuple[Hashable, Compiled]]()

    def __iter__(self) -> Iterator[Compiled]:
        return (compiled for _, compiled in self._recent)

    def compiled(
        self, model: ModelSpec, inputs: Any, dtype: str | None, precision: str | None
    ) -> Compiled:
        source, arrays = open_model(model, self._chip), examples(inputs)
        key = source.digest(), str(dtype), str(precision)
        found = next((x for known, x in self._recent if known == key and _suits(x, arrays)), None)
        if found is None:
            found = compile_model(self._chip, source, arrays, dtype=dtype, precision=precision)
            found = replace(found, example={})
        others = [entry for entry in self._recent if entry[1] is not found][: _MOST_MODELS - 1]
        while sum(footprint(x.program) for _, x in others) > _MOST_BYTES:
            others.pop()
        self._recent = [(key, found), *others]
        return found


def _suits(compiled: Compiled, arrays: Any) -> bool:
    ports = compiled.interface.inputs
    return (
        isinstance(arrays, Mapping)
        and arrays.keys() == ports.keys()
        and all(isinstance(x, np.ndarray) for x in arrays.values())
        and all(arrays[name].shape == port.shape for name, port in ports.items())
        and all(port.admits(arrays[name]) for name, port in ports.items())
    )
