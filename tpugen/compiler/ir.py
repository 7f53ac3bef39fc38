"""The graph. A node computes a row-major array, and its operands are strided views of others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.strides import Shape
from tpugen.kernels.program import BUFFER_DTYPES

if TYPE_CHECKING:
    from tpugen.compiler.value import Value

# How the chip holds each type that it can compute with. Constants may have any of NumPy's.
STORED_AS = {name: name for name in ("float32", "bf16", "fp8_e4m3", "int32", "int8", "uint8")}
STORED_AS |= {"int64": "int32", "bool": "uint8"}

_LAYER = ContextVar("the layer that new nodes belong to", default="")
_SERIALS = count()


class Unsupported(InputError):
    """A valid model that needs something that the compiler or the chip lacks."""


def numpy_type(dtype: str) -> np.dtype:
    return BUFFER_DTYPES[dtype] if dtype in BUFFER_DTYPES else np.dtype(dtype)


def type_name(dtype: np.dtype) -> str:
    return next((name for name, ours in BUFFER_DTYPES.items() if ours == dtype), dtype.name)


def kind_of(dtype: str) -> str:
    """``f`` for floats, ``i`` for integers and ``b`` for bool."""
    return {"u": "i", "V": "f"}.get(kind := numpy_type(dtype).kind, kind)


@contextmanager
def in_layer(name: str) -> Iterator[None]:
    token = _LAYER.set(name)
    try:
        yield
    finally:
        _LAYER.reset(token)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """``checker`` defines each ``op`` and its ``detail``. ``layer`` is the model's name for it."""

    op: str
    operands: tuple["Value", ...]
    dtype: str
    shape: Shape
    detail: Any = None
    layer: str = field(default_factory=_LAYER.get)
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def size(self) -> int:
        return prod(self.shape)


def needed_by(roots: list[Node]) -> list[Node]:
    """In the order in which they were made, which has operands first."""
    found, pending = set(roots), list(roots)
    while pending:
        new = {x.node for x in pending.pop().operands} - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.serial)


@dataclass(frozen=True)
class Graph:
    """It is its outputs and what they need, so it never holds dead code."""

    outputs: Mapping[str, "Value"]

    @cached_property
    def nodes(self) -> list[Node]:
        return needed_by([x.node for x in self.outputs.values()])

    @cached_property
    def uses(self) -> Mapping[Node, list[tuple[Node | None, "Value"]]]:
        """Who reads each node, and through what view. An output is read by None."""
        uses: dict[Node, list[tuple[Node | None, Value]]] = defaultdict(list)
        readers = [(node, x) for node in self.nodes for x in node.operands]
        for reader, x in (*readers, *((None, x) for x in self.outputs.values())):
            uses[x.node].append((reader, x))
        return dict(uses)
