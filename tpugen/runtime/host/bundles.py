"""Makes bundles, and writes them beside the C driver."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.files import head
from tpugen.flow.generated import BANNER, chip_file, has_banner, write_generated
from tpugen.flow.header import c_header
from tpugen.kernels.formats.bundle import BUNDLE_FILE, MAGIC, Bundle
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
    texts |= {"tpu.yaml": chip_file(chip)}
    files = {BUNDLE_FILE: bundle.to_bytes()} | {name: text.encode() for name, text in texts.items()}
    write_generated(folder, chip, files, lambda x: has_banner(x) or head(x).startswith(MAGIC))
    return list(files)
