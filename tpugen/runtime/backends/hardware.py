"""What the back ends for real chips share. Such a chip runs by itself."""

from tpugen.arch.registers import REGISTERS
from tpugen.runtime.backends.base import Backend

_CONTROL, _STATUS, _CYCLES = (REGISTERS[name] for name in ("control", "status", "cycles"))


def status(chip: Backend, field: str) -> int:
    return _STATUS.unpack(chip.read_register(_STATUS.address))[field]


def abort(chip: Backend) -> None:
    chip.write_register(_CONTROL.address, _CONTROL.pack(abort=1))


def poll(chip: Backend, limit: int) -> bool:
    """As ``Backend.run``. It overshoots ``limit`` by the time that a poll takes."""
    began = None
    while not status(chip, "done"):
        now = chip.read_register(_CYCLES.address)
        began = now if began is None else began
        if (now - began) % (1 << 32) >= min(limit, 1 << 31):
            return False
    return True
