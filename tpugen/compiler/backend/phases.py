"""Orders kernels so that the vector unit works while the MXUs do.

In a *phase*, some kernels of the vector unit run under some products, and neither side needs the
other. Kernels are known by number, and ``needs`` has those that each one reads.
"""

from collections.abc import Sequence
from enum import Enum, auto
from random import Random
from typing import NamedTuple

_LEAST_HIDDEN = 4000  # cycles, in a phase that is worth the barriers round it
_MOST_KERNELS = 12  # whose code one task can hold
_LEAST_GAIN = 0.05  # of the whole, below which the plain order stays
_EFFORT, _MOST_TRIALS = 10_000, 64  # kernels that are placed in all, and plans that are tried


class Unit(Enum):
    MXUS = auto()
    LANES = auto()
    OTHER = auto()


class Phase(NamedTuple):
    hidden: list[int]
    shown: list[int]


class _Planner:
    """The kernel with the longest way to the end goes first, and others make up its phase.

    Any ``trial`` but the first stretches those ways at random, to find a plan that packs better.
    """

    def __init__(
        self, needs: Sequence[set[int]], units: Sequence[Unit], cycles: Sequence[float], trial: int
    ) -> None:
        self._needs, self._units, self._cycles = needs, units, cycles
        self._ways, self._readers = list(cycles), [list[int]() for _ in needs]
        for reader in reversed(range(len(needs))):
            for n in needs[reader]:
                self._ways[n] = max(self._ways[n], cycles[n] + self._ways[reader])
                self._readers[n].append(reader)
        random = Random(trial)
        self._ways = [x * (1 + 2 * bool(trial) * random.random()) for x in self._ways]
        self._done = set[int]()
        self._ready = {n for n, own in enumerate(needs) if not own}

    def _time(self, kernels: Sequence[int]) -> float:
        return sum(self._cycles[n] for n in kernels)

    def _next(self, side: Sequence[int], unit: Unit) -> list[int]:
        """Those that could join one side of a phase, the most urgent first."""
        found = {*self._ready, *(x for n in side for x in self._readers[n])} - {*side}
        able = (
            n for n in found if self._units[n] is unit and self._needs[n] - self._done <= {*side}
        )
        return sorted(able, key=lambda n: (-self._ways[n], n))

    def _work_for_lanes(self, *after: int) -> float:
        """That which they could do now, or once those others are done."""
        found = [*after]
        while len(found) < 2 * _MOST_KERNELS and (more := self._next(found, Unit.LANES)):
            found += more
        return self._time(found[len(after) :])

    def _first(self) -> int:
        """While the lanes are short of work, a product that gives them much goes early."""
        first, work = min(self._ready, key=lambda n: (-self._ways[n], n)), self._work_for_lanes()
        if self._units[first] is not Unit.MXUS or work >= self._cycles[first]:
            return first
        products = self._next([], Unit.MXUS)[:_MOST_KERNELS]
        return max(products, key=lambda n: (self._work_for_lanes(n) - work) / self._cycles[n])

    def plan(self) -> tuple[float, list[Phase]]:
        """With the cycles that it hides."""
        phases = list[Phase]()
        while self._ready:
            phases.append(self._phase())
        return sum(min(map(self._time, phase)) for phase in phases), phases

    def _phase(self) -> Phase:
        first = self._first()
        hidden, shown = ([first], []) if self._units[first] is Unit.LANES else ([], [first])
        while self._units[first] is not Unit.OTHER:
            lead = self._time(shown) - self._time(hidden)
            side, unit = (hidden, Unit.LANES) if lead > 0 else (shown, Unit.MXUS)
            others = self._next(side, unit) if len(side) < _MOST_KERNELS else []
            # One that would more than double the difference waits for a better phase.
            fitting = [n for n in others if self._cycles[n] <= 2 * abs(lead)]
            if not (fitting := fitting or others[: not shown]):
                break
            side.append(fitting[0])
        if min(self._time(hidden), self._time(shown)) < _LEAST_HIDDEN:
            hidden, shown = [], [first]
        self._done |= (taken := {*hidden, *shown})
        readers = {x for n in taken for x in self._readers[n] if self._needs[x] <= self._done}
        self._ready = (self._ready | readers) - self._done
        return Phase(hidden, shown)


def in_phases(
    needs: Sequence[set[int]], units: Sequence[Unit], cycles: Sequence[float]
) -> list[Phase] | None:
    """Unless that gains too little."""

    def plan(trial: int) -> tuple[float, list[Phase]]:
        return _Planner(needs, units, cycles, trial).plan()

    if (first := plan(0))[0] < _LEAST_GAIN * sum(cycles):
        return None
    others = map(plan, range(1, min(_EFFORT // len(needs), _MOST_TRIALS)))
    return max([first, *others], key=lambda found: found[0])[1]
