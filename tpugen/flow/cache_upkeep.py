"""Measures the cache, and removes what is no longer of use."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from tpugen.flow.cache import MANIFEST, Kind, Store, cache_root, is_whole, lock_of

_DAY_SECONDS = 24 * 60 * 60


class Usage(NamedTuple):
    entries: int
    bytes: int


def usage() -> dict[str, Usage]:
    """By folder. One that another program manages counts as one entry."""
    folders = {kind: _entries(kind) for kind in Kind} | {
        x: [x.path] * x.path.is_dir() for x in Store
    }
    return {
        str(x): Usage(len(found), sum(map(_bytes, found))) for x, found in folders.items() if found
    }


def prune(days: int) -> Usage:
    """Removes what is damaged, or has not been used for ``days``. Returns what that freed.

    An entry that another process is building stays, and so does whatever is not tpugen's.
    """
    oldest, freed = time.time() - days * _DAY_SECONDS, []
    for folder in (folder for kind in Kind for folder in _entries(kind)):
        try:
            with lock_of(folder).acquire(timeout=0):
                if not is_whole(folder) or (folder / MANIFEST).stat().st_mtime < oldest:
                    freed.append(_remove(folder))
        except Timeout:
            continue
    for store in (store.path for store in Store if store.path.is_dir()):
        if max(path.lstat().st_mtime for path in (store, *_files(store))) < oldest:
            freed.append(_remove(store))
    return Usage(len(freed), sum(freed))


def _entries(kind: Kind) -> list[Path]:
    """A build leaves a lock beside its folder, which tells that from a folder of the user's."""
    locks = sorted((cache_root() / kind).glob("*.lock"))
    return [lock.with_suffix("") for lock in locks if lock.with_suffix("").is_dir()]


def _files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if not path.is_dir())


def _bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in _files(folder))


def _remove(folder: Path) -> int:
    size = _bytes(folder)
    (folder / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(folder)
    return size
