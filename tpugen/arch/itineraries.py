"""The order in which each chip sends to the others of its group.

Flows that meet on a link hold each other up, and a chip's one send engine with them. So in a torus
all chips send the same way at once, and together only in ways that take different links.
"""

import numpy as np

from tpugen.arch.groups import Groups
from tpugen.arch.routing import journeys
from tpugen.arch.topology import Topology

NOBODY = -1


def _shifted(topology: Topology, goal: int) -> np.ndarray:
    """Where each chip comes out if it goes as chip 0 does to reach ``goal``."""
    chips = np.arange(topology.chips)
    for axis, steps in enumerate(topology.coordinates[goal]):
        for _ in range(steps):
            chips = topology.neighbours[chips, 2 * axis]
    return chips


def itineraries(groups: Groups) -> np.ndarray:
    """For each chip and stage, the chips that it sends to in turn, padded with ``NOBODY``."""
    topology, members = groups.topology, np.array(groups.members)
    if topology.kind == "mesh" or not groups.axes:
        table = np.zeros((topology.chips, 1, groups.size - 1), int)
        for distance in range(1, groups.size):
            table[members, 0, distance - 1] = np.roll(members, -distance, 1)
        return table
    ways, stages = journeys(topology), list[tuple[list[int], set[int]]]()
    goals = set(next(group for group in groups.members if 0 in group)) - {0}
    for goal in sorted(goals, key=lambda goal: (-ways[goal][0], goal)):
        links = ways[goal][1]
        if not (stage := next((x for x in stages if x[1].isdisjoint(links)), None)):
            stages.append(stage := ([], set()))
        stage[0].append(goal)
        stage[1].update(links)
    table = np.full((topology.chips, len(stages), max(len(x) for x, _ in stages)), NOBODY)
    for number, (together, _) in enumerate(stages):
        for turn, goal in enumerate(together):
            table[:, number, turn] = _shifted(topology, goal)
    return table
