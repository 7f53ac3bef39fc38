"""Cubes of chips, and the optical circuit switches that join their faces."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.ici import LINK_NAMES
from tpugen.arch.topology import UNPLUGGED

AXES = 3

# An axis, and a place on the faces across it: the other two coordinates, the lower axis first.
SwitchName = tuple[int, int, int]


class OpticalSwitch:
    """A crossbar of mirrors, with a port for the upper and the lower face of each of ``cubes``.

    It has no logic and no buffers: light passes both ways along each circuit.
    """

    def __init__(self, cubes: int) -> None:
        self._cubes = cubes
        self.circuits: dict[int, int] = {}

    def connect(self, upper: int, lower: int) -> None:
        """Joins the upper face of one cube to the lower face of another, or of itself."""
        if not (0 <= upper < self._cubes and 0 <= lower < self._cubes):
            raise InputError(f"a switch of {self._cubes} cubes cannot join {upper} to {lower}")
        if upper in self.circuits or lower in self.circuits.values():
            raise InputError(f"the port of cube {upper} or of cube {lower} is in use")
        self.circuits[upper] = lower


class Cubes:
    """``count`` cubes of ``side`` chips each way. Links inside a cube are fixed.

    Each link on a face goes to the switch for its axis and its place on that face.
    """

    def __init__(self, count: int, side: int) -> None:
        self.count, self.side = count, side
        names = product(range(AXES), range(side), range(side))
        self.switches: Mapping[SwitchName, OpticalSwitch] = {n: OpticalSwitch(count) for n in names}

    def number(self, cube: np.ndarray, place: np.ndarray) -> np.ndarray:
        """The machine's own number for the chip at ``place`` in ``cube``."""
        return cube * self.side**AXES + place @ self.side ** np.arange(AXES)

    def neighbours(self) -> np.ndarray:
        """For each chip and link, the chip that its light reaches as the mirrors now stand."""
        side = self.side
        chips = np.arange(self.count * side**AXES)
        found = np.full((len(chips), len(LINK_NAMES)), UNPLUGGED)

        def join(axis: int, below: np.ndarray, above: np.ndarray) -> None:
            found[below, 2 * axis], found[above, 2 * axis + 1] = above, below

        for axis in range(AXES):
            inner = chips[chips // side**axis % side < side - 1]
            join(axis, inner, inner + side**axis)
        for (axis, *across), switch in self.switches.items():
            upper, lower = np.array(list(switch.circuits.items()), int).reshape(-1, 2).T
            top, bottom = (np.insert(across, axis, level) for level in (side - 1, 0))
            join(axis, self.number(upper, top), self.number(lower, bottom))
        return found
