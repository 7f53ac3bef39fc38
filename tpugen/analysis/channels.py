"""What a replay's commands share, and may get out of order: a throttled HBM, and the links."""

from bisect import bisect
from collections import defaultdict

import numpy as np

from tpugen.arch.timing import FITTED
from tpugen.arch.topology import Topology
from tpugen.arch.units import ceil_div


class Channel:
    """Commands come in their programs' order and not in that of time, so one may fill a gap."""

    def __init__(self) -> None:
        self._edges: list[float] = []  # when each busy stretch begins, and when it ends

    def take(self, start: float, cycles: float) -> float:
        """Gives when it has had so many free cycles, from ``start`` on."""
        edges, first = self._edges, bisect(self._edges, start)
        first, begin = (first - 1, edges[first - 1]) if first % 2 else (first, start)
        last, end = first, begin + cycles
        while last < len(edges) and edges[last] <= end:
            end, last = end + edges[last + 1] - edges[last], last + 2
        edges[first:last] = begin, end
        return end


class Links:
    """Those of chip 0, which all its cores share."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self.busy = topology, defaultdict[str, Channel](Channel)
        places, extents = topology.coordinates, np.array(topology.extents, int)
        self._steps = places if topology.kind == "mesh" else np.minimum(places, extents - places)
        loads = [_routes(topology, axis) for axis in range(len(extents))]
        self._loads = self._steps * loads * (topology.chips - 1) / self._steps.sum(axis=0)

    def route(self, inbox: int, to: int) -> tuple[dict[str, float], float]:
        """The cycles that a flit takes of each link that it loads, and its hops.

        A send to any chip crosses those of all the others. It has its part of an all-to-all's load
        on each axis, by how far it goes along that.
        """
        topology, to = self._topology, to % self._topology.chips
        if (axis := inbox // 2) >= len(topology.extents):
            loads = enumerate(self._loads[to].tolist())
            return {f"link {2 * n}": x for n, x in loads if x}, float(self._steps[to].sum())
        if topology.kind != "mesh":
            return {f"link {inbox}": 1}, 1
        # The hop that closes the ring goes all the way back.
        return {f"link {inbox}": 2}, 2 - 2 / topology.extents[axis]


def _routes(topology: Topology, axis: int) -> float:
    """The cycles that the busiest link along ``axis`` takes for each flit of an all-to-all.

    Flows that share a link hold each other up, the more so the more of them there are.
    """
    extent, ring = topology.extents[axis], topology.kind != "mesh" and topology.extents[axis] > 2
    across = extent // 2 * ceil_div(extent, 2) / (1 + ring) / extent
    others = min((extent - 1) // 2 - 1 if ring else 2 * (extent - 2), 2)
    return (
        across
        * topology.chips
        / (topology.chips - 1)
        * (FITTED.crossing + FITTED.blocking * others)
    )
