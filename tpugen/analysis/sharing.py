"""Shares a replay's cycles among its kernels, as the timeline of a run does."""

from collections.abc import Sequence

import numpy as np

# A command's start, its end, its kernel, and the cycles that its MACs take at the chip's peak.
Span = tuple[float, float, int, float]


def share_cycles(spans: Sequence[Span], behind: Sequence[bool], end: float) -> list[float]:
    """A kernel has the time of its MACs, and the earliest that is at work has the rest.

    One that works ``behind`` the others, as a collective does, has only what they leave idle.
    """
    starts, ends, tags, peaks = np.array([*spans, (0, 1, 0, 0)]).T
    tags, times = tags.astype(int), np.unique([*starts, *ends, end])
    first, last = np.searchsorted(times, starts), np.searchsorted(times, ends)

    owners = np.full(len(times), -1)
    for n in np.lexsort((tags, np.array(behind)[tags]))[::-1].tolist():
        owners[first[n] : last[n]] = tags[n]
    latest = np.maximum.accumulate(np.where(owners >= 0, np.arange(len(owners)), 0))

    rates = peaks / np.maximum(ends - starts, 1)
    changes = np.bincount(first, rates, len(times)) - np.bincount(last, rates, len(times))
    idle = np.diff(times) * np.maximum(1 - changes.cumsum()[:-1], 0)
    rest = np.bincount(owners[latest][:-1], idle, len(behind))
    multiplying = np.bincount(tags, peaks, len(behind))
    return (multiplying + rest * (end - multiplying.sum()) / rest.sum()).tolist()
