"""Errors that point at the user's own line."""

import traceback
from pathlib import Path

from tpugen.arch.errors import InputError

_PACKAGE = Path(__file__).parents[2]


class KernelError(InputError):
    """A kernel that cannot be built. The message starts with the line that asked for it."""

    def __init__(self, message: str) -> None:
        frames = [f for f in traceback.extract_stack() if _PACKAGE not in Path(f.filename).parents]
        here = frames[-1] if frames else None
        if here and here.line and Path(here.filename).name != "contextlib.py":
            message = f"{here.filename}:{here.lineno}: {message}, in `{here.line}`"
        super().__init__(message)


class VmemError(KernelError):
    """The kernel's blocks are too large. Smaller ones may do."""
