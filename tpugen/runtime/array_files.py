"""Users' .npy and .npz files. Nothing is ever unpickled, and no file is left half written."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np

from tpugen.arch.errors import InputError

_OTHER_FILES = {b"PK\x03\x04": "an .npz archive", b"\x80": "a pickle"}
# NumPy has no name for the types of ml_dtypes, and writes one of these instead.
_UNNAMED_TYPE = re.compile(rb"'descr': '.(V\d+|f1)'")


def load_array(path: Path) -> np.ndarray:
    """Maps the file rather than reading it, so that one too large is refused at no cost."""
    try:
        with path.open("rb") as file:
            head = file.read(512)
        _check_head(path, head)
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the array to a file first")
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # a damaged header fails in the tokeniser, the parser or NumPy
        raise InputError(f"{path} is a damaged or truncated .npy file") from None


def _check_head(path: Path, head: bytes) -> None:
    if not head.startswith(b"\x93NUMPY"):
        kinds = [kind for magic, kind in _OTHER_FILES.items() if head.startswith(magic)]
        found = f"{kinds[0]}, not" if kinds else "not" if head else "empty, not"
        raise InputError(f"{path} is {found} a .npy file; save one array with numpy.save")
    header = head.partition(b"}")[0]
    if b"'|O'" in header:
        raise InputError(f"{path} holds pickled objects, which are never loaded; save numbers")
    if _UNNAMED_TYPE.search(header):
        raise InputError(
            f"{path} holds untyped bytes, as numpy.save leaves of bf16 and FP8; save it as float32"
        )


def check_writable(path: Path | None) -> None:
    """Fails now, rather than after a long simulation."""
    if path is None:
        return
    try:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        folder = Path(os.path.realpath(path)).parent
        if not _is_special(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {path}: {folder} is not a folder open to writing")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def save_array(path: Path, array: np.ndarray) -> None:
    replace_file(path, lambda file: _write(file, array))


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    def write(file: IO[bytes]) -> None:  # numpy.savez would take a name such as "file" for its own
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write(member, array)

    replace_file(path, write)


def _write(file: IO[bytes], array: np.ndarray) -> None:
    """The format cannot name bf16, so that is widened, exactly."""
    np.save(file, array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array)


def _is_special(path: Path) -> bool:
    """Whether ``path`` is a pipe or a device, such as /dev/null, which must stay what it is."""
    return path.exists() and not path.is_file()


def replace_file(path: Path, write: Callable[[IO[bytes]], None]) -> None:
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tpugen-{os.getpid()}.partial")
    try:
        if _is_special(path):
            write(contents := io.BytesIO())  # both formats need a file that can seek
            path.write_bytes(contents.getbuffer())
            return
        try:
            with partial.open("wb") as file:
                write(file)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
