"""How a script ends when tpugen refuses something, or a check fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tpugen.arch.errors import TpugenError


@contextmanager
def exit_on_error() -> Iterator[None]:
    """With the error's message and its exit status, and no traceback."""
    try:
        yield
    except TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
