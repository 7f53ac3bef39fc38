"""How the chips of a pod are numbered and joined."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Integral

import numpy as np

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.ici import LINK_NAMES, NEIGHBOUR

KINDS = ("torus", "mesh", "twisted")
UNPLUGGED = -1

ShapeSpec = str | int | Sequence[int]


def parse_shape(shape: object) -> tuple[int, ...]:
    """The extents in ``(4, 4)``, ``"4x4"`` or ``4``."""
    extents: object = (shape,) if isinstance(shape, Integral) else shape
    if isinstance(shape, str):
        parts = re.split(r"\s*[x\u00d7*,]\s*", shape.strip().lower())
        extents = [int(part) if re.fullmatch(r"[0-9]{1,9}", part) else 0 for part in parts]
    found = tuple(extents) if isinstance(extents, Iterable) else ()
    if not 0 < len(found) <= 3 or not all(isinstance(x, Integral) and int(x) > 0 for x in found):
        raise InputError(f"a pod's shape is 1 to 3 positive integers, such as 4x4, not {shape!r}")
    return tuple(map(int, found))


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def in_mesh_order(shape: Sequence[int]) -> list[int]:
    """A pod's chips, as JAX numbers those of a mesh with the same axes: the last one fastest."""
    return np.arange(prod(shape)).reshape(shape[::-1]).T.ravel().tolist()


@dataclass(frozen=True, init=False)
class Topology:
    """Chips in a "torus", a "mesh" or a "twisted" torus. The first axis counts fastest.

    Axes of one chip are left out of ``extents``. Link 2*a* of a chip leads up axis *a* of those, to
    link 2*a* + 1 of the next chip. In a twisted torus, the extents are k and 2k, and wrapping round
    a short axis moves k along the long ones.
    """

    extents: tuple[int, ...]
    kind: str

    def __init__(self, shape: ShapeSpec = 1, kind: str = "torus") -> None:
        shape, kind = parse_shape(shape), str(kind).strip().lower()
        extents = tuple(extent for extent in shape if extent > 1)
        if kind not in KINDS:
            raise unknown("topology", kind, KINDS)
        if prod(shape) > NEIGHBOUR:
            raise InputError(f"a pod has at most {NEIGHBOUR:,} chips, not {format_shape(shape)}")
        if kind == "twisted" and (not extents or set(extents) != {min(extents), 2 * min(extents)}):
            raise InputError(
                f"a twisted torus has sides of k and 2k, such as 4x4x8, not {format_shape(shape)}"
            )
        object.__setattr__(self, "extents", extents)
        object.__setattr__(self, "kind", kind if extents else "torus")

    def __str__(self) -> str:
        return f"{format_shape(self.extents)} {self.kind}" if self.extents else "lone chip"

    @property
    def chips(self) -> int:
        return prod(self.extents)

    @property
    def strides(self) -> tuple[int, ...]:
        """How far apart neighbours' numbers are, along each axis."""
        return tuple(prod(self.extents[:axis]) for axis in range(len(self.extents)))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """A row for each chip."""
        return np.arange(self.chips)[:, None] // np.array(self.strides, int) % self.extents

    @cached_property
    def wraps(self) -> np.ndarray:
        """A row for each axis that wraps round: a journey that ends where it began."""
        extents = np.array(self.extents, int)
        if self.kind != "twisted":
            return np.diag(extents)[: len(extents) * (self.kind == "torus")]
        short = extents == extents.min()
        return np.diag(extents) - extents.min() * np.outer(short, ~short)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each chip and link, the chip at its other end, or ``UNPLUGGED``."""
        found = np.full((self.chips, len(LINK_NAMES)), UNPLUGGED)
        for link in range(2 * len(self.extents)):
            axis, step = link // 2, (1, -1)[link % 2]
            there = self.coordinates.copy()
            there[:, axis] += step
            outside = (there[:, axis] < 0) | (there[:, axis] == self.extents[axis])
            if self.kind != "mesh":
                there[outside] -= step * self.wraps[axis]
            found[:, link] = there % self.extents @ self.strides
            found[outside & (self.kind == "mesh"), link] = UNPLUGGED
        return found

    def twisted_by(self, axis: int) -> list[int]:
        """The other axes along which wrapping round this one moves."""
        moved = np.flatnonzero(self.wraps[axis]).tolist() if self.kind == "twisted" else []
        return [other for other in moved if other != axis]


LONE_CHIP = Topology()
