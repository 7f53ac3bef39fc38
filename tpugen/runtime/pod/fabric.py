"""Runs a rank's chips side by side, and carries the flits between them."""

from collections.abc import Sequence

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.registers import REGISTERS
from tpugen.arch.topology import UNPLUGGED
from tpugen.runtime.backends.verilator import VerilatorBackend
from tpugen.runtime.pod.ranks import Ranks
from tpugen.runtime.pod.wires import FLAGS, SimulatedWires


class Fabric:
    """The wires for one program, empty at first.

    Nothing that a chip sends can arrive within the wires' latency. So each chip runs for a window
    of that many cycles on its own, and then all that they sent becomes what they next receive.
    """

    def __init__(
        self,
        chip: Chip,
        backends: Sequence[VerilatorBackend],
        neighbours: np.ndarray,
        wires: SimulatedWires,
        ranks: Ranks,
    ) -> None:
        self._backends, self._wires, self._ranks, self._links = backends, wires, ranks, chip.links
        self._window = self._owed = 0
        # Wires are numbered by the chip and link that they lead to. `sources` has the other end.
        far = neighbours[:, : chip.links]
        sources = np.where(far == UNPLUGGED, -1, far * chip.links + (np.arange(chip.links) ^ 1))
        sources, self._all = sources.ravel(), sources.size
        shares = [ranks.share(len(far), rank) for rank in range(ranks.count)]
        shares = [range(share.start * chip.links, share.stop * chip.links) for share in shares]
        self._mine = mine = shares[ranks.rank]

        def crossing(source: range, target: range) -> np.ndarray:
            ends = sources[target.start : target.stop]
            return np.flatnonzero((source.start <= ends) & (ends < source.stop))

        self._leaving = [sources[to.start + crossing(mine, to)] - mine.start for to in shares]
        self._coming = [crossing(share, mine) for share in shares]
        shape = (len(mine), wires.latency, FLAGS + chip.link_width)
        self._rx, self._tx = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)

    def run(self, cycles: int) -> bool:
        """Runs whole windows. Returns whether every chip has ended, or one has faulted."""
        self._owed += cycles
        while self._owed > 0:
            self._owed -= self._wires.latency
            if self._run_window():
                return True
        return False

    def _run_window(self) -> bool:
        news = [
            backend.run_linked(self._rx[at], self._tx[at], REGISTERS["fault"].address)
            for number, backend in enumerate(self._backends)
            for at in [slice(number * self._links, (number + 1) * self._links)]
        ]
        parcels = self._ranks.swap([(news, self._tx[wires]) for wires in self._leaving])
        faults: list[int | None] = []
        for (news, flits), wires in zip(parcels, self._coming, strict=True):
            faults += news
            self._rx[wires] = flits
        self._wires.damage(self._rx, self._window, self._mine, of=self._all)
        self._window += 1
        return any(faults) or None not in faults
