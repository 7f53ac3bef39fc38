"""A sweep's results: its Pareto front, its table, and its plot of time against area."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tpugen.analysis import charts
from tpugen.analysis.area import Area
from tpugen.analysis.charts import COLOURS, Axis
from tpugen.analysis.estimate import Estimate
from tpugen.arch.files import head

_WORK = ("batch", "context")  # points that differ in these do not compete


class Point(NamedTuple):
    """``area`` is that of each of its ``chips``."""

    settings: Mapping[str, str]
    estimate: Estimate
    area: Area
    chips: int

    @property
    def costs(self) -> tuple[float, float]:
        """All its area, and its seconds. Those of a transformer are for each token."""
        rate = self.estimate.tokens_per_second
        return self.chips * self.area.total, 1 / rate if rate else self.estimate.seconds


def _alike(points: Sequence[Point], keys: Collection[str]) -> list[list[Point]]:
    """Those that have the same values for these keys."""
    groups = defaultdict[tuple[str | None, ...], list[Point]](list)
    for x in points:
        groups[tuple(map(x.settings.get, keys))].append(x)
    return list(groups.values())


def fronts(points: Sequence[Point]) -> Iterator[list[Point]]:
    """For each work: the points that no other beats in one cost and matches in the other.

    One that does not fit HBM is left out, unless none fits.
    """
    for group in _alike(points, _WORK):
        front = list[Point]()
        for x in sorted([x for x in group if x.estimate.fits] or group, key=lambda x: x.costs):
            if not front or x.costs == front[-1].costs or x.costs[1] < front[-1].costs[1]:
                front.append(x)
        yield front


def idle_keys(points: Sequence[Point]) -> Iterator[str]:
    """Those whose values all give one time, whatever the others are."""
    for key in (keys := points[0].settings.keys()):
        varies = len({x.settings[key] for x in points}) > 1
        groups = _alike(points, keys - {key})
        if varies and all(len({(x.estimate.seconds, x.costs[1]) for x in y}) == 1 for y in groups):
            yield key


def rows_of(points: Sequence[Point]) -> list[dict[str, object]]:
    best, rows = [x for front in fronts(points) for x in front], []
    for x in points:
        names = "cycles seconds tokens_per_second mxu_utilization energy_joules bound limit method"
        figures = {name: getattr(x.estimate, name) for name in (*names.split(), "fits")}
        row = {**x.settings, **{name: y for name, y in figures.items() if y is not None}}
        areas = x.area._asdict() | {"area": x.area.total}
        areas |= {"pod_area": x.costs[0]} if any(y.chips > 1 for y in points) else {}
        rows.append(row | areas | {"pareto": x in best})
    return rows


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    def cell(value: object) -> object:  # a spreadsheet would run it as a formula
        return f"'{value}" if str(value).startswith(tuple("=+-@")) else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([list(rows[0]), *(map(cell, x.values()) for x in rows)])
    return text.getvalue()


def as_plot(points: Sequence[Point]) -> str:
    """A line joins the points of each front."""
    areas, times = [x.costs[0] for x in points], [1e9 * x.costs[1] for x in points]
    unit = "ns a token" if points[0].estimate.tokens_per_second else "ns"
    across = Axis("area, in gates", min(areas) / 1.3, max(areas) * 2, logarithmic=True)
    up = Axis(unit, min(times) / 1.3, max(times) * 1.3, 490, 14, logarithmic=True)

    def place(x: Point) -> tuple[float, float]:
        return across(x.costs[0]), up(1e9 * x.costs[1])

    parts, best = list(charts.grid(across, 14, 490, up)), list[Point]()
    for front in fronts(points):
        parts += [charts.path(list(map(place, front)), stroke=COLOURS[0], fill="none")]
        best += front
    for point in points:
        name = ", ".join(f"{key}={value}" for key, value in point.settings.items())
        (x, y), colour = place(point), COLOURS[point not in best]
        parts += [charts.shape("circle", name, cx=x, cy=y, r=5, fill=colour)]
        parts += [charts.words(x + 8, y - 6, name)] * (point in best or len(points) <= 8)
    return charts.picture("time against area", 530, parts)


def is_plot(path: Path) -> bool:
    """Whether an earlier sweep wrote it. Those of release 0.1 plot cycles."""
    return bool(re.search(rb'aria-label="(time|cycles) against area"', head(path)))
