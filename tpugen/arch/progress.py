"""Tells the user about long work, on stderr."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.text import Text

log = logging.getLogger("tpugen")

_IN_MID_LINE = ContextVar("whether progress is hidden", default=False)
_QUIET_SECONDS = 1.0  # work that ends sooner is not mentioned
_REPEAT_SECONDS = 15.0  # between lines, where there is no terminal to redraw


def notice(message: str) -> None:
    """One line on stderr. Setting the ``tpugen`` logger above WARNING silences it."""
    if log.isEnabledFor(logging.WARNING):
        print(f"tpugen: {message}", file=sys.stderr, flush=True)


@contextmanager
def in_mid_line() -> Iterator[None]:
    """Shows no progress meanwhile, which would break into the caller's own text."""
    token = _IN_MID_LINE.set(True)
    try:
        yield
    finally:
        _IN_MID_LINE.reset(token)


@contextmanager
def working(what: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """Shows ``what``, the time so far and ``detail()`` while the block runs."""
    began, over, hidden = time.monotonic(), threading.Event(), _IN_MID_LINE.get()

    def line() -> str:
        return ", ".join(filter(None, (what, detail(), f"{time.monotonic() - began:.0f} s")))

    def show() -> None:
        if hidden or over.wait(_QUIET_SECONDS) or not log.isEnabledFor(logging.WARNING):
            return
        console = Console(stderr=True)
        if console.is_terminal:
            with console.status(Text(line())) as status:
                while not over.wait(0.25):
                    status.update(Text(line()))
        else:
            notice(what)
            while not over.wait(_REPEAT_SECONDS):
                notice(line())

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
