"""Turns users' arrays into the types that the chip takes, never changing a value silently."""

import warnings
from collections.abc import Container, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.arrays import to_numpy
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import DTYPES, Dtype
from tpugen.kernels.ops.products import check_matmul_size
from tpugen.kernels.program import Buffer, Program
from tpugen.models.numbers import to_bf16, to_fp8

_Type = str | type | np.dtype
DtypeSpec = _Type | tuple[_Type, _Type] | None

_NAMED = {t.numpy: t.name for t in DTYPES.values()}
_ALIASES = {numpy.name: name for numpy, name in _NAMED.items()}


def as_array(name: str, value: Any) -> np.ndarray:
    """``value`` as an array of real numbers."""
    array = to_numpy(name, value)
    if array.dtype.kind not in "biuf" and array.dtype not in _NAMED:
        raise InputError(f"{name} holds {array.dtype}, not integers or real floats")
    return array


def _is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu"


def named_types(chip: Chip, spec: _Type | tuple[_Type, _Type]) -> tuple[Dtype, Dtype]:
    """The two operand types in ``"A"``, ``"A,B"`` or ``(A, B)``. NumPy's types will do."""
    names = spec.split(",") if isinstance(spec, str) else spec
    names = [names] if isinstance(names, type | np.dtype) else names
    if not isinstance(names, list | tuple) or len(names) not in (1, 2):
        raise InputError(f"dtype must be one name or two, such as 'uint8,int8', not {spec!r}")
    names = [str(getattr(name, "__name__", name)).strip().lower() for name in names]
    a, b = (chip.dtype(_ALIASES.get(name, name)) for name in (names[0], names[-1]))
    if a.format is not b.format:
        raise InputError(f"an MXU cannot multiply {a.name} by {b.name}")
    return a, b


def matmul_types(chip: Chip, a: np.ndarray, b: np.ndarray, spec: DtypeSpec) -> tuple[Dtype, Dtype]:
    """The types that ``spec`` names, or else those that suit the arrays."""
    if spec is not None:
        return named_types(chip, spec)
    if _is_integer(a) != _is_integer(b):
        raise InputError(
            f"a holds {a.dtype} and b holds {b.dtype}; convert one, or give dtype bf16 for both"
        )

    def natural(array: np.ndarray) -> str:
        if array.dtype in _NAMED:
            return _NAMED[array.dtype]
        if not _is_integer(array):
            return "bf16"
        return "uint8" if array.size and array.min() >= 0 and array.max() > 127 else "int8"

    names = natural(a), natural(b)
    mixed = DTYPES[names[0]].format is not DTYPES[names[1]].format  # FP8 is exact in bf16
    return named_types(chip, "bf16" if mixed else names)


def random_operands(
    chip: Chip, m: int, k: int, n: int, spec: DtypeSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Seeded operands: full-range integers, or normal floats. By default, the chip's first type."""
    a, b = named_types(chip, chip.dtypes[0].name if spec is None else spec)
    check_matmul_size(chip, m, k, n, element_bytes=a.format.element_bytes)
    random = np.random.default_rng(0)

    def draw(dtype: Dtype, shape: tuple[int, int]) -> np.ndarray:
        if dtype.format.is_float:
            return convert("", random.standard_normal(shape, np.float32), dtype.numpy)
        return random.integers(0, 256, shape, np.uint8).view(dtype.numpy)

    return draw(a, (m, k)), draw(b, (k, n))


def convert(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """``array`` in ``dtype``. Floats are rounded; integers must fit."""
    if array.dtype == dtype:
        return array
    if dtype == ml_dtypes.bfloat16:
        return to_bf16(array)
    if dtype in _NAMED and DTYPES[_NAMED[dtype]].format.is_float:
        _warn_of_overflow(name, array, dtype)
        return to_fp8(array, dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    if not _is_integer(array):
        raise InputError(f"{name} holds floats, which never become {dtype} silently; quantise it")
    limits = np.iinfo(dtype)
    low, high = (int(array.min()), int(array.max())) if array.size else (0, 0)
    if low < limits.min or high > limits.max:
        raise InputError(
            f"{name} runs from {low} to {high}, and {dtype} holds {limits.min} to {limits.max}"
        )
    return array.astype(dtype)


def _warn_of_overflow(name: str, array: np.ndarray, dtype: np.dtype) -> None:
    with np.errstate(all="ignore"):
        lost = int((np.isfinite(array) & ~np.isfinite(to_fp8(array, dtype))).sum())
    if lost:
        warnings.warn(
            f"{lost:,} of the values in {name} overflow {_NAMED[dtype]}, whose largest is "
            f"{float(ml_dtypes.finfo(dtype).max):g}, and are no longer finite; scale them down",
            RuntimeWarning,
            stacklevel=2,
        )


def buffer_contents(name: str, value: Any, buffer: Buffer) -> bytes:
    """The bytes that ``value`` puts in ``buffer``."""
    array = as_array(name, value)
    if buffer.role == "raw":
        if array.nbytes != buffer.nbytes:
            raise InputError(f"{name} has {array.nbytes} bytes; the program has {buffer.nbytes}")
        return array.astype(array.dtype.newbyteorder("=")).tobytes()
    if array.shape != buffer.shape:
        raise InputError(f"{name} has shape {array.shape}; the program takes {buffer.shape}")
    return convert(name, array, buffer.numpy).tobytes()


def input_bytes(
    program: Program, inputs: Mapping[str, Any], others: Container[str] = ()
) -> dict[str, bytes]:
    """What the host puts in each of a program's buffers, but for ``others``."""
    takes = {
        name: buffer
        for name, buffer in program.buffers.items()
        if buffer.role not in ("output", "internal") and name not in others
    }
    for name in inputs:
        if name not in takes:
            raise unknown("input", name, takes)
    contents = {}
    for name, buffer in takes.items():
        if name in inputs:
            contents[name] = buffer_contents(name, inputs[name], buffer)
        elif buffer.role == "raw":
            contents[name] = program.constants.get(name) or bytes(buffer.nbytes)
        else:
            raise InputError(
                f"the input {name} is missing: {buffer.dtype}, of shape {buffer.shape}"
            )
    return contents
