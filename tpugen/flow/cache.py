"""Folders that are built once and found again by what went into them."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from tpugen.arch.errors import ToolError
from tpugen.flow.progress import working

_COMPLETE = ".complete"


@dataclass(frozen=True)
class Entry:
    """A finished folder, and the seconds spent on it just now: 0 if it was there already."""

    path: Path
    seconds: float


def cache_root() -> Path:
    return Path(os.environ.get("TPUGEN_CACHE") or user_cache_path("tpugen")).expanduser().absolute()


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:20]


def is_cached(kind: str, key: str) -> bool:
    return (cache_root() / kind / key / _COMPLETE).exists()


def cached(kind: str, key: str, what: str, build: Callable[[Path], None]) -> Entry:
    """The folder for ``key``, which ``build`` fills unless an earlier call has.

    One process builds while the others wait. A folder counts only once it is marked complete, so
    a build that fails, or is interrupted or killed, is redone from nothing. It is built in place
    because tools record the path that they were installed to.
    """
    folder = cache_root() / kind / key
    if is_cached(kind, key):
        return Entry(folder, 0.0)
    began, lock = time.monotonic(), FileLock(folder.with_name(f"{key}.lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            with working(f"waiting for another process that is {what}"):
                lock.acquire()
        if not is_cached(kind, key):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with working(what):
                build(folder)
            (folder / _COMPLETE).touch()
    except OSError as error:
        raise ToolError(
            f"cannot write the cache at {cache_root()} while {what}: {error.strerror}; "
            "set TPUGEN_CACHE to another folder"
        ) from None
    finally:
        lock.release()
    return Entry(folder, time.monotonic() - began)
