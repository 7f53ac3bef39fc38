"""Refuses a tensor that is too big, before the host has spent any memory on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod

from tpugen.arch.errors import InputError
from tpugen.compiler.ir.types import numpy_type

_MOST_ELEMENTS = 1 << 31
# A constant may be cut down before it is stored, so even a small chip allows this much.
_LEAST_ROOM = 1 << 27
_ROOM = ContextVar("the most bytes in a constant", default=4 * _MOST_ELEMENTS)


@contextmanager
def room_for_constants(size: int) -> Iterator[None]:
    token = _ROOM.set(max(size, _LEAST_ROOM))
    try:
        yield
    finally:
        _ROOM.reset(token)


def check_size(shape: Sequence[int]) -> None:
    """For any tensor. It may be a view, or never be stored."""
    if prod(shape) > _MOST_ELEMENTS:
        raise InputError(f"a tensor of {list(shape)} is too big for the chip")


def check_constant(shape: Sequence[int], dtype: str) -> None:
    """For an array that the host is about to make. Floats may yet be stored as bf16."""
    each = {"float32": 2, "int64": 4}.get(dtype, numpy_type(dtype).itemsize)
    if prod(shape) * each > _ROOM.get():
        raise InputError(f"a tensor of {list(shape)} is too big for the chip")
