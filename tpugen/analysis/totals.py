"""Adds up work by layer, and scales it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tpugen.analysis.work import Item, Step
from tpugen.runtime.limits import Work


class Account(NamedTuple):
    """If it comes from formulas alone, it has the ``reason``."""

    layers: Mapping[str, Work]
    reason: str | None = None


def add_up(work_of: Callable[[Item], Work], steps: Iterable[Step]) -> dict[str, Work]:
    layers: dict[str, Work] = defaultdict(Work)
    for layer, item, times, stretch, _ in steps:
        work = {name: times * x for name, x in work_of(item).items()}
        layers[layer].add(work | {"cycles": stretch * work["cycles"], "worked": work["cycles"]})
    return dict(layers)


def total_of(layers: Mapping[str, Work]) -> Work:
    return Work.total(layers.values())


def scaled(work: Work, whole: Work, part: Work) -> Work:
    """Each figure grows as it does from ``part`` to ``whole``, or else as the time of work does."""

    def growth(name: str) -> float:
        known = (x for x in (name, "worked", "cycles") if whole[x] and part[x])
        return next((whole[x] / part[x] for x in known), 1)

    return Work({name: x * growth(name) for name, x in work.items()})
