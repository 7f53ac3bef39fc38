"""The types of a graph's tensors, and the errors of building one."""

from typing import Protocol

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.ir.strides import Shape
from tpugen.kernels.program import BUFFER_DTYPES

# How the chip holds each type that it can compute with. Constants may have any of NumPy's.
STORED_AS = {name: name for name in ("float32", "bf16", "fp8_e4m3", "int32", "int8", "uint8")}
STORED_AS |= {"int64": "int32", "bool": "uint8"}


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


def numpy_type(dtype: str) -> np.dtype:
    return BUFFER_DTYPES[dtype] if dtype in BUFFER_DTYPES else np.dtype(dtype)


def type_name(dtype: np.dtype) -> str:
    return next((name for name, ours in BUFFER_DTYPES.items() if ours == dtype), dtype.name)


def kind_of(dtype: str) -> str:
    """``f`` for floats, ``i`` for integers and ``b`` for bool."""
    return {"u": "i", "V": "f"}.get(kind := numpy_type(dtype).kind, kind)


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the shapes {listed} do not broadcast") from None
