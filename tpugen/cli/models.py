"""Compiles a model for a command, and writes what ``--dump`` asks for."""

from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.files import head, write_folder
from tpugen.arch.progress import working
from tpugen.compiler.interface import Compiled

_HEADING = b"# A stage of compiling, written by tpugen.\n"


def compile_file(
    chip: Chip,
    model: Path,
    inputs: Mapping[str, np.ndarray],
    dtype: str | None,
    precision: str | None,
    folder: Path | None,
) -> Compiled:
    from tpugen.compiler.pipeline import compile_model  # ONNX is slow to import

    numbers = count(1)

    def dump(stage: str, lines: Iterable[str]) -> None:
        if folder:
            text = _HEADING + "".join(f"{line}\n" for line in lines).encode()
            files = {f"{next(numbers)}-{stage}.txt": text}
            write_folder(folder, files, lambda path: head(path).startswith(_HEADING))

    with working(f"compiling {model.name}"):
        return compile_model(chip, model, inputs, dtype=dtype, precision=precision, dump=dump)
