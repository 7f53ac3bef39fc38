"""The back ends by name, and what to allow each."""

from numbers import Integral
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.progress import notice
from tpugen.compiler.interface import Interface
from tpugen.runtime.backends.base import Limits, SimulatedHbm


class _Kind(NamedTuple):
    factory: str
    max_cycles: int  # the default limit for a user's program: about a minute at a small size
    watchdog: int


BACKENDS = {
    "model": _Kind("ModelBackend", 5_000_000, 1),
    "icarus": _Kind("IcarusBackend", 20_000, 1_000),
    "verilator": _Kind("VerilatorBackend", 5_000_000, 10_000),
    "fast": _Kind("FastBackend", 5_000_000, 10_000),
    "serial": _Kind("SerialBackend", 3_000_000_000, 1_000_000),
    "pynq": _Kind("PynqBackend", 6_000_000_000, 1_000_000),
}
# The back ends of real chips, and what the `port` of each is.
BOARDS = {"serial": "a port, such as /dev/ttyUSB0", "pynq": "its bitstream as the port"}
_CELL_SECONDS = {"fast": 5e-9, "verilator": 1e-7, "icarus": 1e-4}  # for a cycle of a float cell
DEFAULT_BACKEND = "fast"
NO_LIMIT = 1 << 62  # for our own kernels, which always end. The watchdog catches a hang


def backend_name(backend: str | None) -> str:
    name = DEFAULT_BACKEND if backend is None else str(backend).strip().lower()
    if name not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    return name


def check_traceable(backend: str, trace: bool) -> bool:
    if trace and backend not in ("fast", "verilator"):
        raise InputError(f"a trace or a report needs the fast or verilator back end, not {backend}")
    return bool(trace)


def limit_for(interface: Interface, max_cycles: int | None = None) -> int | None:
    """A model that is sure to end needs none."""
    ends = interface.is_model and not interface.may_not_end
    return NO_LIMIT if ends and max_cycles is None else max_cycles


def limits_for(chip: Chip, backend: str, hbm: SimulatedHbm, max_cycles: int | None) -> Limits:
    if max_cycles is not None and (not isinstance(max_cycles, Integral) or max_cycles < 1):
        raise InputError(f"max_cycles must be a whole number from 1 up, not {max_cycles!r}")
    kind = BACKENDS[backend]
    # Nothing moves during an answer from HBM, a burst on a narrow port, or a pass of the array.
    quiet = 2 * (hbm.latency + hbm.jitter) + 8 * chip.size
    quiet += chip.row_bytes * 8 // chip.axi.data_width * 64
    # Nor while a throttled HBM works off all that the ports have in flight.
    quiet += 512 * chip.cores * chip.hbm_channels * chip.row_bytes * hbm.cycles_per_byte(chip)
    watchdog = min(int((kind.watchdog + quiet) / (1 - hbm.stall)), (1 << 32) - 1)
    return Limits(max_cycles or kind.max_cycles, watchdog)


def _cells(chip: Chip) -> int:
    return chip.cores * chip.mxus * chip.size**2


def cycles_per_second(chip: Chip, backend: str) -> float:
    """Roughly, for one thread of a simulator of the RTL, while the arrays are busy."""
    seconds = 1e-6 * chip.size * chip.cores + _CELL_SECONDS[backend] * _cells(chip)
    return 1 / seconds


def warn_of_cost(chip: Chip, backend: str) -> None:
    if backend in _CELL_SECONDS and chip.size > 32:
        cells = _cells(chip)
        minutes = 2 + cells // 65536 if backend == "fast" else 3 + cells // 32768
        notice(
            f"{chip.name} at size {chip.size} has {cells:,} cells. Unless it is cached, its "
            f"simulator takes roughly {minutes} minutes to build, and runs about "
            f"{cycles_per_second(chip, backend):,.4g} cycles a second. --size 16 builds in a minute"
        )
