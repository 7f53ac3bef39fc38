"""How a pod's chips share a transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd, prod

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.topology import LONE_CHIP, Topology

# The most talkative kind comes first, and so gets the nearest chips.
KINDS = ("tensor", "expert", "data", "pipeline")


@dataclass(frozen=True)
class Parallelism:
    """For each kind, the part of the pod over which one of its groups lies."""

    groups: Mapping[str, Topology]

    def __getitem__(self, kind: str) -> int:
        return self.groups[kind].chips


def share_out(pod: Topology = LONE_CHIP, ways: Mapping[str, int] | None = None) -> Parallelism:
    """``ways`` has the chips in a group of each kind. Unless it is given, data takes the rest.

    A group takes the axes in turn. It wraps round only if it has the whole of each of its axes.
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
        whole = all(n in (1, all_of) for n, all_of in zip(extents, pod.extents, strict=True))
        groups[kind] = Topology(extents or 1, "torus" if whole and pod.kind != "mesh" else "mesh")
    return Parallelism(groups)
