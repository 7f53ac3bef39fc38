"""Writes a sweep's results as a table, and as a plot of cycles against area."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tpugen.analysis import charts
from tpugen.analysis.area import Area
from tpugen.analysis.charts import COLOURS, Axis
from tpugen.arch.files import head

_TITLE = "cycles against area"


class Point(NamedTuple):
    settings: Mapping[str, str]
    cycles: int
    seconds: float
    bound: str
    area: Area

    @property
    def row(self) -> dict[str, object]:
        figures = {"cycles": self.cycles, "seconds": self.seconds, "bound": self.bound}
        return {**self.settings, **figures, **self.area._asdict(), "area": self.area.total}


def as_csv(points: Sequence[Point]) -> str:
    def cell(value: object) -> object:  # a spreadsheet would run it as a formula
        return f"'{value}" if str(value).startswith(tuple("=+-@")) else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([list(points[0].row), *(map(cell, x.row.values()) for x in points)])
    return text.getvalue()


def as_plot(points: Sequence[Point]) -> str:
    """The line joins the points that no other beats in both."""
    areas, cycles = [x.area.total for x in points], [max(x.cycles, 1) for x in points]
    across = Axis("area, in gates", min(areas) / 1.3, max(areas) * 2, logarithmic=True)
    up = Axis("cycles", min(cycles) / 1.3, max(cycles) * 1.3, 490, 14, logarithmic=True)
    places, best = sorted(zip(areas, cycles, range(len(points)), strict=True)), []
    for area, count, _ in places:
        best += [(area, count)] * (not best or count < best[-1][1])
    parts = list(charts.grid(across, 14, 490, up))
    parts += [charts.path([(across(x), up(y)) for x, y in best], stroke=COLOURS[0], fill="none")]
    for area, count, number in places:
        name = ", ".join(f"{key}={value}" for key, value in points[number].settings.items())
        x, y, colour = across(area), up(count), COLOURS[(area, count) not in best]
        parts += [charts.shape("circle", name, cx=x, cy=y, r=5, fill=colour)]
        parts += [charts.words(x + 8, y - 6, name)] * ((area, count) in best or len(points) <= 8)
    return charts.picture(_TITLE, 530, parts)


def is_plot(path: Path) -> bool:
    """Whether an earlier sweep wrote it."""
    return f'aria-label="{_TITLE}"'.encode() in head(path)
