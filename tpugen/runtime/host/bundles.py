"""Makes bundles, writes them beside the C driver, and opens them again."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.files import head
from tpugen.compiler.interface import Compiled, Interface
from tpugen.flow.generated import BANNER, chip_file, has_banner, write_generated
from tpugen.flow.header import c_header
from tpugen.kernels.formats.bundle import BUNDLE_FILE, MAGIC, Bundle, load_bundle
from tpugen.kernels.program import Program
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.kinds import limit_for
from tpugen.runtime.fit import check_program
from tpugen.runtime.operands import input_bytes
from tpugen.runtime.session import Session, Setup

_DRIVER = ("tpugen_driver.c", "tpugen_driver.h")


def bundle_of(chip: Chip, compiled: Compiled) -> Bundle:
    """Its test vector is the example, and what the golden model makes of it."""
    program, interface = compiled.program, compiled.interface
    check_program(chip, program)
    contents, setup = input_bytes(program, compiled.example), Setup(chip, "model", SimulatedHbm())
    with closing(Session(setup)) as model, interface.explaining_faults():
        model.driver.place(program, contents)
        model.run(program, setup.limits(limit_for(interface)))
        buffers = model.driver.collect(program)
    interface.report_overflows(buffers)
    expected = {name: x.tobytes() for name, x in buffers.items()}
    return Bundle(program, chip.config_hash, contents, expected, interface.to_json())


def open_bundle(path: Path) -> Compiled:
    bundle = load_bundle(path)
    program, stored = bundle.program, bundle.interface
    try:
        interface = Interface.from_json(stored) if stored else Interface.of(program)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is a damaged bundle") from None
    return Compiled(program, interface, as_arrays(program, bundle.inputs))


def as_arrays(program: Program, contents: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    buffers = {name: program.buffers[name] for name in contents}
    return {n: np.frombuffer(contents[n], x.numpy).reshape(x.shape) for n, x in buffers.items()}


def driver_files(chip: Chip) -> dict[str, bytes]:
    """The C driver's sources, and the header that it includes."""
    sources = {name: Path(__file__).with_name(name).read_text() for name in _DRIVER}
    sources["tpu.h"] = c_header(chip, "tpu")
    return {name: f"/* {BANNER} */\n{text}".encode() for name, text in sources.items()}


def write_bundle(folder: Path, chip: Chip, bundle: Bundle) -> list[str]:
    """Fills ``folder``, in place of an earlier bundle but no other file. Returns the names."""
    files = {
        BUNDLE_FILE: bundle.to_bytes(),
        **driver_files(chip),
        "tpu.yaml": chip_file(chip).encode(),
    }
    write_generated(folder, chip, files, lambda x: has_banner(x) or head(x).startswith(MAGIC))
    return list(files)
