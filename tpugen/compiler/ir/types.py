"""The types of a graph's tensors, and the errors of building one."""

from collections.abc import Sequence
from typing import Protocol

import ml_dtypes
import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.ir.strides import Shape
from tpugen.kernels.program import BUFFER_DTYPES

# How the chip holds each type that it can compute with. Constants may have any of NumPy's.
STORED_AS = {x: x for x in ("float32", "bf16", "fp8_e4m3", "fp8_e5m2", "int32", "int8", "uint8")}
STORED_AS |= {"int64": "int32", "bool": "uint8"}
# The lanes cannot convert to these, so a pass turns each into one that they can. All its values
# fit that one, but for those of 64 bits. A uint32 keeps its bits.
HELD_AS = {
    **dict.fromkeys(("float64", "float16"), "float32"),
    **dict.fromkeys(("float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"), "bf16"),
    **dict.fromkeys(("uint64", "uint32", "int16", "uint16"), "int32"),
    **dict.fromkeys(("int4", "uint4", "int2", "uint2"), "int8"),
}
BYTE_INTEGERS = ("int8", "uint8")
# The least int32 is also the sign bit, of an int32 and of a float32 that is read as one.
SIGN_BIT, LARGEST_INT32 = -(1 << 31), (1 << 31) - 1
INFINITY_BITS = 0x7F80_0000  # of a float32, and so the mask of its exponent too


class Typed(Protocol):
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> Shape: ...


class Unsupported(InputError):
    """A valid model that needs something that the compiler or the chip lacks."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


class Lacking:
    """Collects all that is unsupported in a model, so that one error can name it."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, what: str, place: str) -> None:
        self._places.setdefault(what, {})[place] = None

    def refuse(self, subject: str, most: int) -> None:
        """If anything is lacking: a line for each thing, with ``most`` of its places at most."""
        lines = [f"{subject} that are not supported:"]
        for what, places in self._places.items():
            more = f" and {len(places) - most} more" if len(places) > most else ""
            lines.append(f"  {what}: {', '.join([*places][:most])}{more}")
        if self._places:
            raise Unsupported("\n".join(lines))


def numpy_type(dtype: str) -> np.dtype:
    return BUFFER_DTYPES[dtype] if dtype in BUFFER_DTYPES else np.dtype(dtype)


def type_name(dtype: np.dtype) -> str:
    return next((name for name, ours in BUFFER_DTYPES.items() if ours == dtype), dtype.name)


def kind_of(dtype: str) -> str:
    """``f`` for floats, ``i`` for integers and ``b`` for bool."""
    return "b" if dtype == "bool" else "i" if "int" in dtype else "f"


def widened(dtype: str) -> str:
    """All arithmetic on floats is done in float32."""
    return "float32" if kind_of(dtype) == "f" else dtype


def word_type(dtype: str) -> str:
    """The type of 32 bits in which ``dtype`` is summed."""
    return "float32" if kind_of(dtype) == "f" else "int32"


def stored_itemsize(dtype: str) -> int:
    return numpy_type(STORED_AS[dtype]).itemsize


def is_tensor_type(dtype: str) -> bool:
    return dtype in STORED_AS or dtype in HELD_AS


def limits_of(dtype: str) -> tuple[int, int]:
    """Of an integer. One of 64 bits has those of the int32 that holds it."""
    info = ml_dtypes.iinfo(numpy_type(dtype))
    wide = info.bits == 64
    return max(int(info.min), SIGN_BIT), LARGEST_INT32 if wide else int(info.max)


def stand_in(dtype: str, shape: Sequence[int]) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), numpy_type(dtype)), shape)


def as_held(array: np.ndarray) -> np.ndarray:
    """In the type that stands for its own. Integers of 64 bits are yet to be checked."""
    if (dtype := type_name(array.dtype)) not in HELD_AS or dtype == "uint64":
        return array
    with np.errstate(all="ignore"):
        wide = array.astype(np.float32 if kind_of(dtype) == "f" else np.int32)
        return wide.astype(numpy_type(HELD_AS[dtype]), copy=False)


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        each = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the shapes {each} do not broadcast") from None
