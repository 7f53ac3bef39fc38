"""Users' .npy and .npz files. Nothing is ever unpickled, and no file is left half written."""

import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np

from tpugen.arch.errors import InputError


def load_array(path: Path) -> np.ndarray:
    """Maps the file rather than reading it, so that one too large is refused at no cost."""
    try:
        with path.open("rb") as file:
            head = file.read(512)
        if not head.startswith(b"\x93NUMPY"):
            kind = {b"P": "an .npz archive", b"\x80": "a pickle"}.get(head[:1], "something else")
            raise InputError(f"{path} is {kind}, not a .npy file; save one array with numpy.save")
        if b"'|O'" in head:
            raise InputError(f"{path} holds pickled objects, which are never loaded; save numbers")
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # a damaged header fails in the tokeniser, the parser or NumPy
        raise InputError(f"{path} is a damaged or truncated .npy file") from None
    if array.dtype.kind == "V" and not array.dtype.names:
        raise InputError(
            f"{path} holds untyped bytes, as numpy.save leaves of bf16; save it as float32"
        )
    return array


def check_writable(path: Path | None) -> None:
    """Fails now, rather than after a long simulation."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: {path.parent} is not a folder open to writing")


def save_array(path: Path, array: np.ndarray) -> None:
    _replace(path, lambda file: _write(file, array))


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    def write(file: IO[bytes]) -> None:  # numpy.savez would take a name such as "file" for its own
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write(member, array)

    _replace(path, write)


def _write(file: IO[bytes], array: np.ndarray) -> None:
    """The format cannot name bf16, so that is widened, exactly."""
    np.save(file, array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array)


def _replace(path: Path, write: Callable[[IO[bytes]], None]) -> None:
    special = path.exists() and not path.is_file()  # such as /dev/null, which must stay what it is
    target = path.resolve()
    partial = target.with_name(f".tpugen-{os.getpid()}.partial")
    try:
        with (path if special else partial).open("wb") as file:
            write(file)
        if not special:
            partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
