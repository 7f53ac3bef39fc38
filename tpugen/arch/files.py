"""The one way in which users' files are read and written, so that none is ever lost.

A file is replaced only by a complete one that has reached the disk. Within :func:`one_command`, no
output may be an input, or another output.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from tpugen.arch.errors import InputError
from tpugen.arch.units import format_bytes

Contents = bytes | Iterable[bytes]
_HEAD_BYTES = 200


@dataclass
class _Command:
    inputs: set[Path] = field(default_factory=set[Path])
    outputs: set[Path] = field(default_factory=set[Path])


_COMMAND: ContextVar[_Command | None] = ContextVar("the running command's files", default=None)


@contextlib.contextmanager
def one_command() -> Iterator[None]:
    token = _COMMAND.set(_Command())
    try:
        yield
    finally:
        _COMMAND.reset(token)


@contextlib.contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {path}: {error.strerror or error}") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_special(path: Path) -> bool:
    """Whether ``path`` is a pipe or a device, such as /dev/null, which must stay what it is."""
    return path.exists() and not path.is_file()


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    """Under any name: through a link, or in another case on a file system that ignores case."""
    real, exists = _real(path), path.exists()
    return not _is_special(path) and any(
        x == real or (exists and x.exists() and x.samefile(path)) for x in others
    )


def is_input(path: Path) -> bool:
    return _is_among(path, (_COMMAND.get() or _Command()).inputs)


def _also_an_input(path: Path) -> InputError:
    return InputError(f"cannot write {path}: this command reads it; name another output")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Goes round whatever reads a user's file."""
    with _explained("read", path):
        if (command := _COMMAND.get()) and _real(path) not in command.inputs:
            if _is_among(path, command.outputs):
                raise _also_an_input(path)
            command.inputs.add(_real(path))
        yield


def read_bytes(path: Path, limit: int) -> bytes:
    """The contents of ``path``, which may hold at most ``limit`` bytes."""
    with reading(path), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size  # a pipe has none
        raw = b"" if size > limit else file.read(size or limit + 1)
    if max(size, len(raw)) > limit:
        raise InputError(f"{path} is larger than the limit of {format_bytes(limit)}")
    return raw


def head(path: Path) -> bytes:
    """Enough of a file to tell who wrote it."""
    with _explained("read", path), path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def claim_outputs(*paths: Path | None) -> None:
    """Refuses now, and not after a long simulation, the files that could not be written then."""
    command = _COMMAND.get() or _Command()
    for path in filter(None, paths):
        check_writable(path)
        if _is_among(path, command.outputs):
            raise InputError(f"cannot write two outputs to {path}; name another")
        command.outputs.add(_real(path))


def check_writable(path: Path) -> None:
    with _explained("write", path):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        folder = _real(path).parent
        if not _is_special(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {path}: {folder} is not a folder open to writing")
        if is_input(path):
            raise _also_an_input(path)


def check_ours(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """For an output whose name the user did not give. It may replace only an earlier one."""
    with _explained("write", path):
        if path.exists() and not (path.is_file() and is_ours(path)):
            raise InputError(f"tpugen did not write {path}; move it, or write elsewhere")


def check_folder(folder: Path) -> None:
    """Refuses a file, or a name that no folder can have."""
    with _explained("write into", folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"cannot write into {folder}: it is not a folder")


def make_folder(folder: Path) -> None:
    check_folder(folder)
    with _explained("write into", folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_folder(
    folder: Path, files: Mapping[str, Contents], is_ours: Callable[[Path], bool]
) -> None:
    """Writes ``files`` by name, but replaces only those that ``is_ours`` knows."""
    for name in files:
        check_ours(folder / name, is_ours)
    make_folder(folder)
    write_files({folder / name: contents for name, contents in files.items()})


def write_files(files: Mapping[Path, Contents]) -> None:
    """Replaces none until all are complete. Each keeps its mode, and links to it stay links."""
    for path in files:
        check_writable(path)
    staged: dict[Path, Path] = {}
    try:
        for path, contents in files.items():
            pieces = [contents] if isinstance(contents, bytes) else contents
            with _explained("write", path):
                if _is_special(path):
                    with path.open("wb") as file:
                        file.writelines(pieces)
                else:
                    staged[path] = _real(path).with_name(f".tpugen-{token_hex(8)}.partial")
                    _stage(staged[path], pieces, like=path)
        for path, partial in staged.items():
            with _explained("write", path):
                partial.replace(_real(path))
    finally:
        for partial in staged.values():
            partial.unlink(missing_ok=True)


def _stage(partial: Path, pieces: Iterable[bytes], *, like: Path) -> None:
    with partial.open("xb") as file:
        if like.exists():
            old = like.stat()
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # not everyone may give a file away
                    os.fchown(file.fileno(), owner, group)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())  # some file systems report a full disk only now
