"""The errors that tpugen raises on purpose. Each kind has its own exit status."""

import difflib
from collections.abc import Iterable

from tpugen.arch.faults import Cause, Unit


class TpugenError(Exception):
    """Base of every error whose message is meant for the user."""

    exit_status = 1


class InputError(TpugenError, ValueError):
    """A chip, array, program or argument that tpugen cannot accept."""

    exit_status = 2


class ToolError(TpugenError):
    """An external tool is missing or failed."""

    exit_status = 3


class MismatchError(TpugenError):
    """The RTL disagrees with the golden model, or breaks a protocol."""


class HazardError(TpugenError):
    """The chip model found a race, or a read of memory that nothing wrote."""

    # The addresses of the instruction that was found out, and of any that it races with.
    _pcs: tuple[int, ...] = ()


class ChipFault(TpugenError):
    """The chip stopped a program. It is ready for the next one. ``chip`` is set in a pod."""

    def __init__(
        self,
        cause: Cause,
        unit: Unit,
        pc: int,
        core: int = 0,
        note: str = "",
        chip: int | None = None,
    ) -> None:
        super().__init__(cause, unit, pc, core, note, chip)
        self.cause, self.unit, self.pc, self.core, self.note = cause, unit, pc, core, note
        self.chip = chip

    def __str__(self) -> str:
        cause = self.cause.name.lower().replace("_", " ")
        where = f"core {self.core}, {self.unit.name.lower()} unit, pc {self.pc:#x}"
        if self.chip is not None:
            where = f"chip {self.chip}" if self.unit is Unit.ICI else f"chip {self.chip}, {where}"
        return f"chip fault: {cause} ({where})" + (f": {self.note}" if self.note else "")


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest one as a hint."""
    names = list(known)
    close = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.7)
    hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(names) or 'none'}"
    return InputError(f"unknown {what} {name!r}; {hint}")
