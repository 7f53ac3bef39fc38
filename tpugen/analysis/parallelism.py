"""How a pod's chips share a transformer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

import numpy as np

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.topology import LONE_CHIP, Topology

# The most talkative kind comes first, and so gets the nearest chips.
KINDS = ("tensor", "expert", "fsdp", "data", "pipeline")


@dataclass(frozen=True)
class Parallelism:
    """For each kind, the chips that one of its groups has along each axis of the ``pod``.

    So many ``slices`` are each such a pod. They share the batch, and each chip has ``dcn_gbps``
    to those of the others.
    """

    pod: Topology
    extents: Mapping[str, Sequence[int]]
    slices: int = 1
    dcn_gbps: float = 0

    def __getitem__(self, kind: str) -> int:
        return prod(self.extents[kind])

    @property
    def replicas(self) -> int:
        """The chips that have sequences of their own. Outside the experts, theirs do too."""
        return self.slices * self["data"] * self["fsdp"] * self["expert"]

    def group(self, kind: str) -> Topology:
        return part_of(self.pod, self.extents[kind])

    def smaller(self, kinds: Collection[str], most: int) -> "Parallelism":
        """On a pod where groups of these ``kinds`` have so many chips along an axis at ``most``."""
        extents = {
            kind: [min(n, most) if kind in kinds else n for n in own]
            for kind, own in self.extents.items()
        }
        shape = [prod(axis) for axis in zip(*extents.values(), strict=True)]
        return replace(self, pod=Topology(shape or 1, self.pod.kind), extents=extents)

    def members(self, kind: str) -> tuple[tuple[int, ...], ...]:
        """The chips of each of its groups."""
        digits = [self.extents[x][axis] for axis in range(len(self.pod.extents)) for x in KINDS]
        chips = np.arange(self.pod.chips).reshape(digits[::-1])
        own = range(KINDS[::-1].index(kind), len(digits), len(KINDS))
        rows = np.moveaxis(chips, own, range(-len(own), 0)).reshape(-1, self[kind])
        return tuple(map(tuple, rows.tolist()))


def part_of(pod: Topology, extents: Sequence[int]) -> Topology:
    """It wraps round only if it has the whole of each of its axes."""
    whole = all(n in (1, all_of) for n, all_of in zip(extents, pod.extents, strict=True))
    return Topology(extents or 1, "torus" if whole and pod.kind != "mesh" else "mesh")


def share_out(pod: Topology = LONE_CHIP, ways: Mapping[str, int] | None = None) -> Parallelism:
    """``ways`` has the chips in a group of each kind. Unless it is given, data takes the rest.

    A group takes the axes in turn.
    """
    ways = dict(ways or {})
    for kind in ways:
        if kind not in KINDS:
            raise unknown("kind of parallelism", kind, KINDS)
    ways.setdefault("data", max(pod.chips // prod(ways.values()), 1))
    if prod(ways.values()) != pod.chips:
        listed = " x ".join(f"{count} {kind}" for kind, count in ways.items())
        raise InputError(f"{listed} does not make a {pod}; give a --pod that it divides")
    left, groups = list(pod.extents), {}
    for kind in KINDS:
        count, extents = ways.get(kind, 1), []
        for axis, room in enumerate(left):
            extents.append(taken := gcd(room, count))
            left[axis], count = room // taken, count // taken
        groups[kind] = extents
    return Parallelism(pod, groups)
