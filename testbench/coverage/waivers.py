"""The points that no stimulus can hit, and why. They are listed in waivers.yaml."""

import re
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
        module, rest = self.pattern.split(" ", 1)
        if line := re.fullmatch(r"(\S+) in (.*)", rest):
            kind, name, ends, what = LINES, f".*(?:{line[2]}).*", (0, None), f"(?:{line[1]}) at .*"
        else:
            name, _, bits = rest.partition(" ")
            low, dash, high = (bits or "0-").partition("-")
            kind, ends, what = TOGGLES, (int(low), (high or None) if dash else low), ".*"
        modules, names, arms = map(re.compile, (module, name, what))
        return [
            point
            for key, points in groups.items()
            if key[0] == kind and modules.fullmatch(key[1]) and names.fullmatch(key[2])
            for point in points
            if ends[0] <= point.place <= int(ends[1] or point.place) and arms.fullmatch(point.what)
        ]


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
