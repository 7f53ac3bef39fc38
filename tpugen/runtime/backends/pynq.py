"""The back end that drives a chip in a Zynq's fabric, from Linux on its Arm cores, through PYNQ."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, ToolError
from tpugen.arch.units import format_bytes
from tpugen.runtime.backends.hardware import abort, poll, status


class PynqBackend:
    """Loads ``bitstream``, beside which PYNQ wants its ``.hwh``. HBM is one buffer in DDR."""

    def __init__(self, chip: Chip, bitstream: str) -> None:
        try:
            pynq: Any = importlib.import_module("pynq")
        except ImportError:
            raise ToolError("the pynq back end runs on a board with PYNQ's image") from None
        self.build_seconds = 0.0
        self.rtl_hash: str | None = None
        self.tools: Mapping[str, str] = {"pynq": pynq.__version__}
        if not Path(bitstream).is_file():
            raise InputError(f"there is no bitstream {bitstream}")
        try:
            self._overlay = pynq.Overlay(bitstream)
        except (OSError, RuntimeError, ValueError) as error:
            raise ToolError(f"PYNQ cannot load {bitstream}: {error}") from None
        ours = [ip for ip in self._overlay.ip_dict.values() if ip["type"].startswith("tpugen:")]
        if len(ours) != 1:
            raise InputError(f"{bitstream} must hold one chip of tpugen's, and has {len(ours)}")
        self._registers = pynq.MMIO(ours[0]["phys_addr"], ours[0]["addr_range"])
        try:
            self._hbm = pynq.allocate(chip.hbm, np.uint8)
        except (MemoryError, OSError, RuntimeError):
            raise ToolError(
                f"Linux has no {format_bytes(chip.hbm)} in one piece for HBM; boot it with a "
                "larger cma=, or build a chip with less hbm"
            ) from None
        self.hbm_base = int(self._hbm.device_address)
        if self.hbm_base + chip.hbm > 1 << chip.axi.addr_width:
            self.close()
            raise InputError(f"HBM at {self.hbm_base:#x} ends past the reach of axi.addr_width")

    def read_hbm(self, offset: int, count: int) -> bytes:
        part = self._hbm[offset : offset + count]
        part.invalidate()
        return part.tobytes()

    def write_hbm(self, offset: int, data: bytes) -> None:
        part = self._hbm[offset : offset + len(data)]
        part.invalidate()  # its first and last cache lines may hold what the chip has changed since
        part[:] = np.frombuffer(data, np.uint8)
        part.flush()

    def read_register(self, address: int) -> int:
        return int(self._registers.read(address))

    def write_register(self, address: int, value: int) -> None:
        self._registers.write(address, value)

    def run(self, limit: int) -> bool:
        return poll(self, limit)

    def close(self) -> None:
        """A chip that is still running must not write to memory that Linux has taken back."""
        if status(self, "busy"):
            abort(self)
            poll(self, 1 << 24)
        self._hbm.freebuffer()
