"""Compiles a model for a command, and writes what ``--dump`` asks for."""

from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.flow.progress import working

if TYPE_CHECKING:
    from tpugen.compiler.pipeline import Compiled

_HEADING = "# A stage of compiling, written by tpugen.\n"


def compile_onnx(
    chip: Chip,
    model: Path,
    inputs: Mapping[str, np.ndarray],
    dtype: str | None,
    precision: str | None,
    folder: Path | None,
) -> "Compiled":
    from tpugen.compiler.pipeline import compile_model  # ONNX is slow to import

    numbers = count(1)

    def dump(stage: str, lines: Iterable[str]) -> None:
        if folder:
            _write(folder / f"{next(numbers)}-{stage}.txt", lines)

    with working(f"compiling {model.name}"):
        return compile_model(chip, model, inputs, dtype=dtype, precision=precision, dump=dump)


def _write(path: Path, lines: Iterable[str]) -> None:
    try:
        if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
            raise InputError(f"tpugen did not write {path}; move it, or dump elsewhere")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_HEADING + "".join(f"{line}\n" for line in lines))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
