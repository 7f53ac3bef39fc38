"""Users' .npy, .npz and .pb files. Nothing is ever unpickled."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array

from tpugen.arch.errors import InputError
from tpugen.arch.files import reading

_MOST_UNPACKED = 8 << 30
_OTHER_FILES = {b"PK\x03\x04": "an .npz archive", b"\x80": "a pickle"}
# NumPy has no name for the types of ml_dtypes, and writes one of these instead.
_UNNAMED_TYPE = re.compile(rb"'descr': '.(V\d+|f1)'")


def load_array(path: Path) -> np.ndarray:
    """Maps the file rather than reading it, so that one too large is refused at no cost."""
    with reading(path):
        with path.open("rb") as file:
            _check_head(path, file.read(512))
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the array to a file first")
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except OSError:
            raise
        except Exception:  # a damaged header fails in the tokeniser, the parser or NumPy
            raise InputError(f"{path} is a damaged or truncated .npy file") from None


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """By their names: all of an .npz archive, or the one tensor of ONNX's .pb."""
    if path.suffix.lower() == ".pb":
        from tpugen.compiler.frontends.onnx.files import read_tensor  # ONNX is slow to import

        return dict([read_tensor(path)])
    arrays = {}
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if (size := sum(x.file_size for x in archive.infolist())) > _MOST_UNPACKED:
                    raise InputError(f"{path} unpacks to {size:,} bytes; give each array as .npy")
                for name in archive.namelist():
                    with archive.open(name) as member:
                        _check_head(path / name, member.read(512))
                    with archive.open(name) as member:
                        arrays[name.removesuffix(".npy")] = read_array(member, allow_pickle=False)
        except (OSError, InputError):
            raise
        except Exception:  # as for a .npy file, and in the archive too
            raise InputError(f"{path} is a damaged or truncated .npz file") from None
    return arrays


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


def as_npy(array: np.ndarray) -> bytes:
    """The format cannot name bf16, FP8 or int4, so those are widened, exactly.

    Given a real file, NumPy writes round Python's checks, and can miss a full disk.
    """
    file = io.BytesIO()
    wide = np.int8 if "int" in array.dtype.name else np.float32
    np.save(file, array if array.dtype.type.__module__ == "numpy" else array.astype(wide))
    return file.getvalue()


def as_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """``numpy.savez`` would take a name such as "file" for one of its own arguments."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(as_npy(array))
    return file.getvalue()
