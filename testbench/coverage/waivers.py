"""The points that no stimulus can hit, and why. They are listed in waivers.yaml."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

import yaml

from tpugen.testbench.coverage.code import LINES, TOGGLES, Point


@dataclass(frozen=True)
class Waiver:
    """One pattern of the file, which describes them. ``category`` is the sort of reason."""

    category: str
    reason: str
    pattern: str

    def select(self, groups: dict[tuple[str, str, str], list[Point]]) -> list[Point]:
        """Its points, from those of each kind, module and name."""
        modules, rest = self.pattern.split(" ", 1)
        if line := re.fullmatch(r"(\S+) in (.*)", rest):
            kind, names, whats, places = LINES, f".*(?:{line[2]}).*", line[1], _span("0-")
        else:
            names, _, bits = rest.partition(" ")
            kind, whats, places = TOGGLES, ".*", _span(bits or "0-")
        module, name, what = map(re.compile, (modules, names, whats))
        return [
            point
            for key, points in groups.items()
            if key[0] == kind and module.fullmatch(key[1]) and name.fullmatch(key[2])
            for point in points
            if point.place in places and what.fullmatch(point.what)
        ]


def _span(text: str) -> range:
    low, dash, high = text.partition("-")
    return range(int(low), int(high or sys.maxsize if dash else low) + 1)


def load_waivers() -> list[Waiver]:
    text = resources.files(__package__ or "").joinpath("waivers.yaml").read_text()
    return [
        Waiver(category, entry["why"], pattern)
        for category, entries in yaml.safe_load(text).items()
        for entry in entries
        for pattern in entry["points"]
    ]


def waived_points(waivers: Sequence[Waiver], points: Iterable[Point]) -> dict[Waiver, list[Point]]:
    groups = defaultdict[tuple[str, str, str], list[Point]](list)
    for point in points:
        groups[point.kind, point.module, point.name].append(point)
    return {waiver: waiver.select(groups) for waiver in waivers}
