"""Shares a run's cycles and work among the labels of its program."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.runtime.stats import Layer

if TYPE_CHECKING:
    from tpugen.runtime.events import Events

_WAYS = ("read", "write")


class LayerMeter:
    """A layer has each cycle from the start of its first command to that of the next layer's."""

    def __init__(self, chip: Chip, labels: Sequence[str]) -> None:
        self._chip, self._labels, self._tag = chip, labels, 0
        # By tag: cycles, MACs, the cycles that those would take at peak, and bytes.
        self._totals = np.zeros((4, len(labels) + 1))
        self._peaks = np.ones(max(dtype.code for dtype in chip.dtypes) + 1)
        for dtype in chip.dtypes:
            self._peaks[dtype.code] = chip.peak_macs(dtype.format)

    def __call__(self, events: "Events") -> None:
        chip, count = self._chip, len(events)
        started, amounts = np.zeros(count + 1, np.int64), np.zeros((4, count))
        started[0], amounts[0] = self._tag, 1
        for core in range(chip.cores):
            # A core that has finished early signals with the next layer's tag.
            for queue in (queue for queue in chip.queues if queue is not Queue.SIGNAL):
                path = ("events", core, "queues", queue.slot)
                starts = np.flatnonzero(events.field(*path, "start"))
                started[starts + 1] = events.field(*path, "tag")[starts]
            macs, dtype = (events.field("events", core, "work", x) for x in ("macs", "dtype"))
            amounts[1:3] += macs, macs / self._peaks.take(dtype, mode="clip")
            amounts[3] += sum(events.field("events", core, f"hbm_{x}_bytes") for x in _WAYS)
        for core in range(chip.sparsecores):
            amounts[3] += sum(events.field("sparse_events", core, f"{x}_bytes") for x in _WAYS)
        started[started > len(self._labels)] = 0
        tags = started[np.maximum.accumulate(np.arange(count + 1) * (started > 0))][1:]
        self._totals += [np.bincount(tags, x, self._totals.shape[1]) for x in amounts]
        self._tag = tags[-1]

    def layers(self, cycles: int) -> tuple[Layer, ...]:
        """The first also has the rest of the run's ``cycles``, in which the program was fetched."""
        totals = self._totals[:, 1:].copy()
        totals[1:, 0] += self._totals[1:, 0]
        totals[0, 0] += cycles - totals[0].sum()
        return tuple(
            Layer(name, int(time), int(macs), busy / max(time, 1), int(moved))
            for name, (time, macs, busy, moved) in zip(self._labels, totals.T.tolist(), strict=True)
        )
