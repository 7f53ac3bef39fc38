"""The back end that runs the RTL under Icarus, in a child process that cocotb drives."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from importlib import metadata
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.arch.errors import MismatchError
from tpugen.flow.cocotb_build import LOG_FILE, WAVES_FILE, build_simulation
from tpugen.flow.export import export
from tpugen.flow.process import failure
from tpugen.flow.tools import require
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.waves import deliver_waves


class IcarusBackend:
    """Four-valued, so it shows X where Verilator shows garbage. Waves are written on closing."""

    def __init__(self, chip: Chip, hbm: SimulatedHbm, waves: Path | None) -> None:
        self.tools: Mapping[str, str] = {
            "iverilog": require("iverilog").version,
            "cocotb": metadata.version("cocotb"),
        }
        design = export(chip)
        simulation = build_simulation("icarus", design, waves=waves is not None)
        self.rtl_hash: str | None = design.rtl_hash
        self.build_seconds = design.seconds + simulation.build_seconds
        self._waves, self._crashed = waves, False
        self._folder = Path(tempfile.mkdtemp(prefix="tpugen-icarus-"))
        self._connection, far_end = Pipe()
        with far_end:
            self._process = simulation.start(
                "tpugen.runtime.backends.cocotb_host",
                self._folder,
                settings={"TPUGEN_CONNECTION": str(far_end.fileno())},
                pass_fds=[far_end.fileno()],
            )
            self._connection.send((hbm, chip))

    def read_hbm(self, offset: int, count: int) -> bytes:
        return self._call("read_hbm", offset, count)

    def write_hbm(self, offset: int, data: bytes) -> None:
        self._call("write_hbm", offset, data)

    def read_register(self, address: int) -> int:
        return self._call("read_register", address)

    def write_register(self, address: int, value: int) -> None:
        self._call("write_register", address, value)

    def run(self, limit: int) -> bool:
        return self._call("run", limit)

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        self._process.end()
        if self._crashed:  # the error has named the log in the folder, and the waves are beside it
            return
        try:
            if self._waves:
                deliver_waves(self._folder / WAVES_FILE, self._waves)
        finally:
            shutil.rmtree(self._folder)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._connection.send((method, arguments))
            error, result = self._connection.recv()
        except (EOFError, OSError):
            self._crashed = True
            raise failure("Icarus", self._folder / LOG_FILE) from None
        if error:
            raise MismatchError(error)
        return result
