"""Folders that are built once and found again by what went into them.

An entry is ``KIND/KEY`` in the cache. Its manifest, written last, has the size and checksum of each
file. An entry with no manifest, or one that differs from it, is built again from nothing.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from tpugen.arch.errors import ToolError
from tpugen.arch.progress import notice, working

MANIFEST = ".complete"


class Kind(StrEnum):
    """What an entry holds. Each kind has a folder in the cache."""

    TOOLS = auto()
    VERILOG = auto()
    NETLIST = auto()
    GRIDS = auto()
    VERILATOR = auto()
    ICARUS = auto()
    SYNTHESIS = auto()
    ROUTING = auto()
    TUNING = auto()


class Store(StrEnum):
    """A folder in the cache that another program manages."""

    CCACHE = auto()
    REPODATA = auto()
    PACKAGES = auto()

    @property
    def path(self) -> Path:
        return cache_root() / self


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


def cached(kind: Kind, key: str, what: str, build: Callable[[Path], None]) -> Entry:
    """The folder for ``key``, which ``build`` fills unless an earlier call has.

    One process builds while the others wait. It builds in place because tools record the path that
    they were installed to.
    """
    folder = cache_root() / kind / key
    if is_whole(folder):
        with contextlib.suppress(OSError):  # a cache that cannot be written can still be read
            (folder / MANIFEST).touch()  # its date is the entry's last use
        return Entry(folder, 0.0)
    began, lock = time.monotonic(), lock_of(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            with working(f"waiting for another process that is {what}"):
                lock.acquire()
        if not is_whole(folder):
            if (folder / MANIFEST).exists():
                notice(f"replacing {folder}, which is damaged or from an older tpugen")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with working(what):
                build(folder)
            (folder / MANIFEST).write_text(json.dumps(_survey(folder)))
    except OSError as error:
        raise ToolError(
            f"cannot write the cache at {cache_root()} while {what}: {error.strerror}; "
            "set TPUGEN_CACHE to another folder, or make room with `tpugen tools --prune`"
        ) from None
    finally:
        lock.release()
    return Entry(folder, time.monotonic() - began)


def lock_of(folder: Path) -> FileLock:
    """Whoever builds or removes the entry holds this."""
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes()) == _survey(folder)
    except (OSError, ValueError):
        return False


def _survey(folder: Path) -> dict[str, list[int]]:
    """Each file's size and checksum.

    A tool has a gigabyte in many thousands of files, so only its sizes are taken. Those that are
    written in Python keep bytecode beside themselves, which does not count.
    """
    checksums = folder.parent.name != Kind.TOOLS
    files: dict[str, list[int]] = {}
    pending = [(os.fspath(folder), "")]
    while pending:
        path, prefix = pending.pop()
        for item in os.scandir(path):
            name = prefix + item.name
            if item.is_dir(follow_symlinks=False):
                pending += [(item.path, f"{name}/")] * (item.name != "__pycache__")
            elif name != MANIFEST:
                files[name] = [item.stat(follow_symlinks=False).st_size]
                if checksums:
                    files[name].append(zlib.crc32(Path(item.path).read_bytes()))
    return files
