"""Adds up a run's events: by kernel, and if asked, by engine and by cycle."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.faults import Stall
from tpugen.arch.ici import link_name
from tpugen.kernels.program import Label
from tpugen.runtime.advice import advice_for
from tpugen.runtime.limits import MOVERS, Limit, Work, demands, layer_of, limit_of
from tpugen.runtime.stats import Layer, Stats

if TYPE_CHECKING:
    from tpugen.runtime.events import Events

_WAYS = ("read", "write")
_NONE = -1  # in place of a tag


class Track(NamedTuple):
    group: str
    name: str


KERNELS = Track("chip", "kernels")
UNLABELLED = Label("program", "", 0)


@dataclass(frozen=True)
class Timeline:
    """One chip's run. A kernel has the share of each cycle that its MACs take, and the earliest
    that is at work has the rest.

    ``work`` has an item for each label. ``spans`` has a row for each time that a track is busy: the
    start, the end and the tag. ``stalls`` counts each queue's cycles by cause.
    """

    chip: Chip
    throttle: bool
    labels: Sequence[Label]
    work: Sequence[Work]
    spans: Mapping[Track, np.ndarray]
    stalls: Mapping[Queue, Counter[Stall]]

    @cached_property
    def total(self) -> Work:
        return Work.total(self.work)

    @property
    def demands(self) -> dict[Limit, float]:
        return demands(self.chip, self.total, throttle=self.throttle)

    def layers(self) -> tuple[Layer, ...]:
        layers = by_layer(self.labels, self.work).items()
        return tuple(layer_of(self.chip, *x, throttle=self.throttle) for x in layers)

    def explained(self, stats: Stats) -> Stats:
        """With the limit, and with the layers if the program names any."""
        layers, limit = self.layers() * any(x.layer for x in self.labels), limit_of(self.demands)
        advice = advice_for(self.chip, limit, self.total, throttle=self.throttle)
        return replace(stats, layers=layers, limit=limit, advice=advice)


def by_layer(labels: Sequence[Label], work: Sequence[Work]) -> dict[str, Work]:
    """A kernel that is in no layer stands for itself."""
    totals: dict[str, Work] = defaultdict(Work)
    for label, own in zip(labels, work, strict=True):
        totals[label.layer or label.kernel].add(own)
    return totals


class Recorder:
    """Takes a run's events, a stretch at a time. Unless ``detailed``, it keeps only the work."""

    def __init__(
        self, chip: Chip, labels: Sequence[Label], *, throttle: bool, detailed: bool
    ) -> None:
        self._chip, self._throttle, self._detailed = chip, throttle, detailed
        self._labels = labels or [UNLABELLED]
        self._work: dict[str, np.ndarray] = defaultdict(partial(np.zeros, len(self._labels)))
        self._peaks = np.ones(max(dtype.code for dtype in chip.dtypes) + 1)
        for dtype in chip.dtypes:
            self._peaks[dtype.code] = chip.peak_macs(dtype.format)
        self._now, self._first, self._end = 0, -1, 0  # and of the cycles with a command in flight
        self._tags: dict[Track, int] = defaultdict(int)
        self._changes: dict[Track, list[np.ndarray]] = defaultdict(list)
        self._stalls: dict[Queue, Counter[Stall]] = defaultdict(Counter)

    def __call__(self, events: "Events") -> None:
        chip, count = self._chip, len(events)
        earliest, running = np.full(count, len(self._labels)), np.zeros(count, bool)
        background, idle = np.full(count, _NONE), np.ones(count)
        for core in range(chip.cores):
            tags = {}
            for queue in chip.queues:
                path, track = (
                    ("events", core, "queues", queue.slot),
                    Track(f"core {core}", queue.name.lower()),
                )
                own = np.where(events.field(*path, "start"), events.field(*path, "tag"), _NONE)
                running |= (busy := events.field(*path, "busy") > 0)
                tags[queue] = self._held(track, own)
                self._add("commands", tags[queue], (own != _NONE) & (queue is not Queue.WEIGHTS))
                if queue in MOVERS:
                    self._add(queue.name.lower(), tags[queue], events.field(*path, "moving"))
                if queue is Queue.SPARSE:  # which works on beside the kernels that follow
                    background = np.maximum(background, own)
                    self._add("sparse", tags[queue], busy)
                    self._add("sparse_bytes", tags[queue], self._sparse_bytes(events) * (core == 0))
                elif queue is not Queue.SIGNAL:
                    earliest = np.where(
                        busy | (own != _NONE), np.minimum(earliest, tags[queue]), earliest
                    )
                if self._detailed:
                    self._note(track, busy, tags[queue])
                    causes = np.bincount(events.field(*path, "stall")).tolist()
                    self._stalls[queue].update({Stall(n): x for n, x in enumerate(causes) if n})
            macs, dtype = (events.field("events", core, "work", x) for x in ("macs", "dtype"))
            self._add("macs", tags[Queue.MATMUL], macs)
            self._add(
                "peak", tags[Queue.MATMUL], share := macs / self._peaks.take(dtype, mode="clip")
            )
            idle -= share
            for way, queue in zip(_WAYS, (Queue.LOAD, Queue.STORE), strict=True):
                self._add(
                    "hbm_bytes", tags[queue], events.field("events", core, f"hbm_{way}_bytes")
                )

        tags = self._held(KERNELS, np.where(earliest < len(self._labels), earliest, background))
        self._add("idle", tags, idle)
        for core in range(chip.cores):
            self._add("instructions", tags, events.field("events", core, "retired"))
        for link in range(chip.links):
            self._add(f"link {link}", tags, busy := events.field("ici_events", link, "flits") > 0)
            if self._detailed:
                self._note(Track("links", link_name(link)), busy, tags)
        if self._detailed:
            self._note(KERNELS, np.ones(count, bool), tags)
            self._note_tiles(events, tags)
        if (active := self._now + np.flatnonzero(running)).size:
            self._first, self._end = self._first if self._end else active[0], active[-1] + 1
        self._now += count

    def _add(self, name: str, tags: np.ndarray, amounts: np.ndarray) -> None:
        self._work[name] += np.bincount(tags, amounts, len(self._labels))

    def _sparse_bytes(self, events: "Events") -> np.ndarray:
        paths = ((core, f"{way}_bytes") for core in range(self._chip.sparsecores) for way in _WAYS)
        return sum((events.field("sparse_events", *path) for path in paths), np.zeros(len(events)))

    def _held(self, track: Track, started: np.ndarray) -> np.ndarray:
        """In each cycle, the tag of the latest command to start."""
        tags = np.concatenate([[self._tags[track]], np.minimum(started, len(self._labels) - 1)])
        tags = tags[np.maximum.accumulate(np.arange(len(tags)) * (tags != _NONE))]
        self._tags[track] = tags[-1]
        return tags[1:]

    def _note(self, track: Track, busy: np.ndarray, tags: np.ndarray) -> None:
        states, changes = np.where(busy, tags, _NONE), self._changes[track]
        at = np.flatnonzero(np.diff(states, prepend=changes[-1][-1, 1] if changes else _NONE))
        changes += [np.column_stack([self._now + at, states[at]])] * bool(at.size)

    def _note_tiles(self, events: "Events", tags: np.ndarray) -> None:
        chip = self._chip
        for core in range(chip.sparsecores):
            for tile in range(chip.sparse_tiles):
                busy = events.field("sparse_events", core, "tiles", tile, "busy")
                self._note(Track(f"SparseCore {core}", f"tile {tile}"), busy, tags)

    def finish(self, cycles: int) -> Timeline:
        """``cycles`` is the chip's own count. The first kernel has any before the first command."""
        spent = np.diff(np.cumsum(self._work["idle"] + self._work["peak"]).round(), prepend=0)
        spent[self._tags[KERNELS]] -= self._now - self._end  # while the host read the results
        spent[0] += cycles - spent.sum()
        columns = {name: x.tolist() for name, x in (self._work | {"cycles": spent}).items()}
        work = [Work({name: x[n] for name, x in columns.items()}) for n in range(len(spent))]
        spans = {}
        for track, changes in self._changes.items():
            rows = np.concatenate(
                [*changes, [[self._end if track == KERNELS else self._now, _NONE]]]
            )
            times = np.maximum(rows[:, 0] - self._first, 0)
            spans[track] = np.column_stack([times[:-1], times[1:], rows[:-1, 1]])[rows[:-1, 1] >= 0]
        return Timeline(self._chip, self._throttle, self._labels, work, spans, dict(self._stalls))
