"""The groups of a pod's chips within which a collective works."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.topology import Topology

GroupSpec = Iterable[Iterable[int]] | None


@dataclass(frozen=True)
class Groups:
    """Every chip is one of the ``members`` of one group. Its place there is its *rank*."""

    topology: Topology
    members: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, topology: Topology, given: GroupSpec) -> Self:
        """None stands for the whole pod."""
        chips = list(range(topology.chips))
        try:
            found = [list(group) for group in ([chips] if given is None else given)]
        except TypeError:
            raise InputError(f"groups are lists of chips, not {given!r:.80}") from None
        flat = [chip for group in found for chip in group]
        numbers = all(issubclass(kind, Integral) for kind in set(map(type, flat)))
        if not numbers or sorted(flat) != chips or len({len(group) for group in found}) > 1:
            raise InputError(
                f"groups must be of one size, and have each of the chips 0 to {chips[-1]} once; "
                f"these are {found!r:.200}"
            )
        return cls(topology, tuple(tuple(map(int, group)) for group in found))

    @property
    def size(self) -> int:
        return len(self.members[0])

    @cached_property
    def ranks(self) -> np.ndarray:
        """That of each chip."""
        return np.argsort(np.ravel(self.members)) % self.size

    def sorted(self) -> Self:
        """For work in which ranks do not matter."""
        return type(self)(self.topology, tuple(tuple(sorted(x)) for x in self.members))

    @cached_property
    def axes(self) -> dict[int, int] | None:
        """If each group is whole rings of the pod: their axes, and what a step adds to the rank."""
        topology, places = self.topology, self.topology.coordinates[np.array(self.members)]
        varying = np.flatnonzero((places != places[:, :1]).any((0, 1))).tolist()
        ranks = self.ranks
        steps = {axis: int(ranks[topology.strides[axis]]) for axis in varying}
        whole = np.prod([topology.extents[axis] for axis in varying]) == self.size
        in_order = (topology.coordinates[:, varying] @ list(steps.values()) == ranks).all()
        closed = all(set(topology.twisted_by(axis)) <= steps.keys() for axis in steps)
        return steps if whole and in_order and closed else None
