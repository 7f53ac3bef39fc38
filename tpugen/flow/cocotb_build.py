"""Builds Verilog for cocotb, and starts a cocotb module on it.

cocotb's own runner finds tools through this process's PATH, rebuilds by time stamp and makes every
signal public, which slows Verilator several times over. This one does none of that.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cocotb
import find_libpython
from cocotb_tools import config

from tpugen.arch.errors import ToolError, unknown
from tpugen.flow import verilator
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.export import Export
from tpugen.flow.process import Process, run_process, start_process
from tpugen.flow.tools import child_environment, require

SIMULATORS = ("verilator", "icarus")
WAVES_FILE = "dump.fst"
RESULTS_FILE = "results.xml"
LOG_FILE = "simulation.log"


@dataclass(frozen=True)
class Simulation:
    """A built simulator. It writes its log, results and any waves into the folder it is run in."""

    top: str
    command: Sequence[str | Path]
    environment: Mapping[str, str]
    build_seconds: float

    def start(
        self,
        module: str,
        folder: Path,
        *,
        seed: int = 0,
        settings: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> Process:
        libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
        if not libpython:
            raise ToolError("cocotb needs Python's shared library, and this Python has none")
        env = {
            **self.environment,
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "PYGPI_PYTHON_BIN": sys.executable,
            "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
            "COCOTB_TOPLEVEL": self.top,
            "COCOTB_TEST_MODULES": module,
            "COCOTB_RESULTS_FILE": RESULTS_FILE,
            "COCOTB_RANDOM_SEED": str(seed),
            "COCOTB_REWRITE_ASSERTION_FILES": "",
            "TOPLEVEL_LANG": "verilog",
            **settings,
        }
        return start_process(self.command, log=folder / LOG_FILE, env=env, pass_fds=pass_fds)


def build_simulation(
    simulator: str, design: Export, *, sources: Sequence[Path] | None = None, waves: bool = False
) -> Simulation:
    """Builds ``design``, or other ``sources`` for the same top module."""
    if simulator not in SIMULATORS:
        raise unknown("simulator", simulator, SIMULATORS)
    if sources is None:
        files = {path.name: path.read_bytes() for path in design.sources}
    else:
        # Numbered, so that any two files can be given. A tool's error still shows whose it is.
        stems = (re.sub(r"\W", "_", path.stem, flags=re.ASCII) for path in sources)
        names = (f"{design.prefix}_{index}_{stem}.v" for index, stem in enumerate(stems))
        files = {name: path.read_bytes() for name, path in zip(names, sources, strict=True)}
    return (_icarus if simulator == "icarus" else _verilator)(design, files, waves)


def _icarus(design: Export, files: dict[str, bytes], waves: bool) -> Simulation:
    iverilog, tops = require("iverilog"), ["-s", design.top]
    env = child_environment(iverilog)
    if waves:
        dump = f'initial begin $dumpfile("{WAVES_FILE}"); $dumpvars(0, {design.top}); end'
        files = files | {"waves.v": f"module waves; {dump} endmodule\n".encode()}
        tops += ["-s", "waves"]

    def build(folder: Path) -> None:
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
        (folder / "options.f").write_text("+timescale+1ns/1ps\n")
        # Under later standards, initial values wake no `always @*`, and outputs stay X.
        command = [iverilog.path, "-g2005", "-f", "options.f", "-o", "simulator.vvp", *tops, *files]
        run_process(command, log=folder / "build.log", env=env)
        for name in files:
            (folder / name).unlink()

    key = digest(str(iverilog.path), iverilog.version, *tops, *files, *files.values())
    entry = cached(Kind.ICARUS, key, f"compiling {design.top} with Icarus", build)
    command = [iverilog.path.with_name("vvp"), "-n", "-m", config.lib_entry("vpi", "icarus")]
    command += [entry.path / "simulator.vvp", "-fst" if waves else "-none"]
    return Simulation(design.top, command, env, entry.seconds)


def _verilator(design: Export, files: dict[str, bytes], waves: bool) -> Simulation:
    ports = f'`verilator_config\npublic_flat_rw -module "{design.top}" -port "*"\n'
    main = config.share_dir / "lib" / "verilator" / "verilator.cpp"
    link = f"-Wl,-rpath,{config.libs_dir} -L{config.libs_dir} -lcocotbvpi_verilator"
    flags = ["--vpi", "--timescale", "1ns/1ps", "-LDFLAGS", link, "-Wno-fatal", str(main)]
    # The version is there for the cache's key. Wide rows need VPI's longest values raised.
    flags += [
        f"-DCOCOTB_VERSION={cocotb.__version__}",
        "-CFLAGS",
        "-DVL_VALUE_STRING_MAX_WORDS=1024",
    ]
    entry = verilator.compile_model(
        design.top,
        files | {"waivers.vlt": design.waivers.read_bytes(), "ports.vlt": ports.encode()},
        flags + ["--trace-fst"] * waves,
        what=f"compiling {design.top} with Verilator",
        optimise="-O0",  # cocotb's Python sets the pace, not the model
    )
    command = [entry.path / verilator.PRODUCT, "+verilator+rand+reset+2"]
    command += ["--trace", "--trace-file", WAVES_FILE] * waves
    env = child_environment(require("verilator")) | {"COCOTB_TRUST_INERTIAL_WRITES": "1"}
    return Simulation(design.top, command, env, entry.seconds)
