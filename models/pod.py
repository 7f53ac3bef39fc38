"""A pod of chip models."""

from collections.abc import Sequence

import numpy as np

from tpugen.arch.topology import UNPLUGGED
from tpugen.models.chip import ChipModel


class PodModel:
    """Joins ``chips`` as ``neighbours`` says. A send lands at once, so start them all, then run."""

    def __init__(self, chips: Sequence[ChipModel], neighbours: np.ndarray) -> None:
        self._chips = chips
        for chip, row in zip(chips, neighbours.tolist(), strict=True):
            chip.node.cables = {n: chips[far].node for n, far in enumerate(row) if far != UNPLUGGED}

    def run(self, limit: int) -> bool:
        """Runs about ``limit`` instructions on each core. True if all ended, or one faulted.

        Chips that all wait for each other end with a watchdog fault.
        """
        ends = [chip.instructions + limit * len(chip.cores) for chip in self._chips]
        while True:
            before = [chip.instructions for chip in self._chips]
            done = [chip.run(limit) for chip in self._chips]
            after = [chip.instructions for chip in self._chips]
            if all(done) or any(chip.faulted for chip in self._chips):
                return True
            if after == before:
                self._chips[done.index(False)].give_up()
                return True
            if any(now >= end for now, end in zip(after, ends, strict=True)):
                return False
