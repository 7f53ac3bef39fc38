"""The back end that runs the RTL's grids as vectorised loops, and the rest under Verilator."""

import os
from pathlib import Path

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.verilator import Simulator, VerilatorBackend

_MOST_THREADS = 64


class FastBackend(VerilatorBackend):
    def __init__(self, chip: Chip, hbm: SimulatedHbm, waves: Path | None) -> None:
        threads = os.environ.get("TPUGEN_THREADS", "").strip()  # which the loops read themselves
        if threads and threads not in map(str, range(1, _MOST_THREADS + 1)):
            raise InputError(f"TPUGEN_THREADS must be from 1 to {_MOST_THREADS}, not {threads!r}")
        super().__init__(chip, hbm, waves, Simulator(chip, waves=waves is not None, fast=True))
