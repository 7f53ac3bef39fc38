"""A compiled program, and the arrays in HBM that it works on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES, Space
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import DTYPES
from tpugen.arch.options import Option
from tpugen.arch.units import round_up

_PLAIN = ("int16", "uint16", "int32", "uint32", "int64", "uint64", "float32")
BUFFER_DTYPES = {t.name: t.numpy for t in DTYPES.values()}
BUFFER_DTYPES |= {name: np.dtype(name) for name in _PLAIN}

Role = Literal["input", "output", "state", "internal", "raw"]


@dataclass(frozen=True)
class Buffer:
    """A row-major array in HBM, at ``address`` in the address map.

    ``state`` is both an input and an output. The host never sees an ``internal`` one. A ``raw``
    buffer is bytes of unknown type: it may be given any array of its size, starts as
    its constant or as zeros otherwise, and is read back.
    """

    address: int
    dtype: str
    shape: tuple[int, ...]
    role: Role

    def __post_init__(self) -> None:
        if self.dtype not in BUFFER_DTYPES:
            raise unknown("buffer type", self.dtype, BUFFER_DTYPES)
        if min(self.shape, default=0) < 0 or self.address < Space.HBM.base:
            raise InputError(f"a buffer of shape {self.shape} at {self.address:#x} is not in HBM")

    @property
    def numpy(self) -> np.dtype:
        return BUFFER_DTYPES[self.dtype]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.numpy.itemsize

    @property
    def offset(self) -> int:
        return self.address - Space.HBM.base


def next_address(buffers: dict[str, Buffer]) -> int:
    """The first page of HBM past ``buffers``, which are in order."""
    last = next(reversed(buffers.values()), None)
    return round_up(last.address + last.nbytes, PAGE_BYTES) if last else Space.HBM.base


class Label(NamedTuple):
    """A kernel, the layer that it is part of if there is one, and the VMEM that it takes."""

    kernel: str
    layer: str
    vmem_bytes: int


def labels_from(stored: Any) -> tuple[Label, ...]:
    return tuple(Label(str(kernel), str(layer), int(vmem)) for kernel, layer, vmem in stored)


@dataclass(frozen=True)
class Program:
    """``text`` is loaded at the start of IMEM and ``data`` at the start of SMEM, on every core.

    ``target`` has the chip settings that the program was built for, if it depends on any.
    ``constants`` has the contents of those internal and raw buffers that the loader fills.
    Commands with the tag *n* belong to ``labels[n]``. A chip must have all the ``options``.
    """

    text: bytes
    data: bytes = b""
    entry: int = 0
    buffers: Mapping[str, Buffer] = field(default_factory=dict[str, Buffer])
    target: Mapping[str, Any] = field(default_factory=dict[str, Any])
    constants: Mapping[str, bytes] = field(default_factory=dict[str, bytes])
    labels: tuple[Label, ...] = ()
    options: frozenset[Option] = frozenset()
