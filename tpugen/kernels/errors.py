"""Errors that point at the user's own line."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tpugen.arch.errors import InputError

_PACKAGE = Path(__file__).parents[1]


class KernelError(InputError):
    """A kernel that cannot be built. The message starts with the line that asked for it."""

    def __init__(self, message: str, cause: Exception | None = None) -> None:
        self.reason = message
        stack = traceback.extract_stack() + traceback.extract_tb(cause and cause.__traceback__)
        # A dataclass's __init__ has no file.
        written = (f for f in reversed(stack) if (f.filename, f.name) != ("<string>", "__init__"))
        paths = ((frame, Path(frame.filename)) for frame in written)
        here = next(
            (
                f
                for f, path in paths
                if _PACKAGE not in path.parents and path.name != "contextlib.py"
            ),
            None,
        )
        if here and here.line:
            message = f"{here.filename}:{here.lineno}: {message}, in `{here.line}`"
        super().__init__(message)


class VmemError(KernelError):
    """The kernel's blocks are too large. Smaller ones may do."""


class RmemError(KernelError):
    """The kernel's routines are too long."""


class RegisterError(KernelError):
    """One routine cannot hold all the values of a formula."""


@contextmanager
def located() -> Iterator[None]:
    """Adds the user's line to what the builder underneath refuses."""
    try:
        yield
    except KernelError:
        raise
    except InputError as error:
        raise KernelError(str(error), error) from None
