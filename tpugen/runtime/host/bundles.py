"""Makes bundles, and writes them beside the C driver."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import dump_chip
from tpugen.arch.errors import InputError
from tpugen.flow.header import BANNER, c_header
from tpugen.kernels.bundle import BUNDLE_FILE, MAGIC, Bundle
from tpugen.kernels.program import Program
from tpugen.runtime.device import Device
from tpugen.runtime.operands import input_bytes

_DRIVER = ("tpugen_driver.c", "tpugen_driver.h")


def make_bundle(chip: Chip, program: Program, inputs: Mapping[str, Any]) -> Bundle:
    """Its test vector is ``inputs``, and what the golden model makes of them."""
    with Device(chip, backend="model") as model:
        expected = {name: x.tobytes() for name, x in model.execute(program, inputs).items()}
    return Bundle(program, chip.config_hash, input_bytes(program, inputs), expected)


def as_arrays(program: Program, contents: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    buffers = {name: program.buffers[name] for name in contents}
    return {n: np.frombuffer(contents[n], x.numpy).reshape(x.shape) for n, x in buffers.items()}


def write_bundle(folder: Path, chip: Chip, bundle: Bundle) -> list[str]:
    """Fills ``folder``, in place of an earlier bundle but no other file. Returns the names."""
    sources = {name: Path(__file__).with_name(name).read_text() for name in _DRIVER}
    sources["tpu.h"] = c_header(chip, "tpu")
    texts = {name: f"/* {BANNER} */\n{text}" for name, text in sources.items()}
    texts |= {"tpu.yaml": f"# {BANNER}\n{dump_chip(chip)}"}
    files = {BUNDLE_FILE: bundle.to_bytes()} | {name: text.encode() for name, text in texts.items()}
    try:
        for path in (folder / name for name in files if (folder / name).exists()):
            with path.open("rb") as file:
                start = file.read(200)
            if not (start.startswith(MAGIC) or BANNER.encode() in start):
                raise InputError(f"tpugen did not write {path}; move it, or compile elsewhere")
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".tpugen-") as staging:
            for name, contents in files.items():
                Path(staging, name).write_bytes(contents)
            for name in files:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write the bundle into {folder}: {error.strerror}") from None
    return list(files)
