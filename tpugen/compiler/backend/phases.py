"""Orders kernels so that the vector unit works while the MXUs do.

In a *phase*, some kernels of the vector unit run under some products, and neither side needs the
other. Kernels are known by number, and ``needs`` has those that each one reads.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

_LEAST_HIDDEN = 4000  # cycles, in a phase that is worth the barriers round it
_MOST_KERNELS = 12  # whose code one task can hold
_LEAST_GAIN = 0.05  # of the whole, below which the plain order stays


class Unit(Enum):
    MXUS = auto()
    LANES = auto()
    OTHER = auto()


class Phase(NamedTuple):
    hidden: list[int]
    shown: list[int]


class _Planner:
    """The kernel with the longest way to the end goes first, and others make up its phase."""

    def __init__(
        self, needs: Sequence[set[int]], units: Sequence[Unit], cycles: Sequence[float]
    ) -> None:
        self._needs, self._units, self._cycles = needs, units, cycles
        self._ways, self._readers = list(cycles), [list[int]() for _ in needs]
        for reader in reversed(range(len(needs))):
            for n in needs[reader]:
                self._ways[n] = max(self._ways[n], cycles[n] + self._ways[reader])
                self._readers[n].append(reader)
        self._done = set[int]()
        self.ready = {n for n, own in enumerate(needs) if not own}

    def time(self, kernels: Sequence[int]) -> float:
        return sum(self._cycles[n] for n in kernels)

    def _next(self, side: Sequence[int], unit: Unit) -> list[int]:
        """Those that could join one side of a phase, the most urgent first."""
        found = {*self.ready, *(x for n in side for x in self._readers[n])} - {*side}
        able = (
            n for n in found if self._units[n] is unit and self._needs[n] - self._done <= {*side}
        )
        return sorted(able, key=lambda n: (-self._ways[n], n))

    def phase(self) -> Phase:
        first = min(self.ready, key=lambda n: (-self._ways[n], n))
        hidden, shown = ([first], []) if self._units[first] is Unit.LANES else ([], [first])
        while self._units[first] is not Unit.OTHER:
            lead = self.time(shown) - self.time(hidden)
            side, unit = (hidden, Unit.LANES) if lead > 0 else (shown, Unit.MXUS)
            others = self._next(side, unit) if len(side) < _MOST_KERNELS else []
            # One that would more than double the difference waits for a better phase.
            fitting = [n for n in others if self._cycles[n] <= 2 * abs(lead)]
            if not (fitting := fitting or others[: not shown]):
                break
            side.append(fitting[0])
        if min(self.time(hidden), self.time(shown)) < _LEAST_HIDDEN:
            hidden, shown = [], [first]
        self._done |= (taken := {*hidden, *shown})
        readers = {x for n in taken for x in self._readers[n] if self._needs[x] <= self._done}
        self.ready = (self.ready | readers) - self._done
        return Phase(hidden, shown)


def in_phases(
    needs: Sequence[set[int]], units: Sequence[Unit], cycles: Sequence[float]
) -> list[Phase] | None:
    """Unless that gains too little."""
    planner, phases = _Planner(needs, units, cycles), list[Phase]()
    while planner.ready:
        phases.append(planner.phase())
    gain = sum(min(map(planner.time, phase)) for phase in phases)
    return phases if gain >= _LEAST_GAIN * sum(cycles) else None
