"""Just enough SVG for the report and the sweep. All text is escaped here."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

WIDTH, LEFT, RIGHT = 960, 150, 24
INK, FAINT = "#24292f", "#d8dee4"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's
_BAR = 18
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def text_of(value: object) -> str:
    return escape(_NOT_IN_XML.sub("\ufffd", str(value)))


def shape(name: str, tip: str = "", **attributes: float | str) -> str:
    """``tip`` shows when the pointer rests on it."""
    pairs = (
        f'{key.replace("_", "-")}="{round(x, 2) if isinstance(x, float) else x}"'
        for key, x in attributes.items()
    )
    inside = f"<title>{text_of(tip)}</title>" * bool(tip)
    return f"<{name} {' '.join(pairs)}>{inside}</{name}>"


def words(x: float, y: float, text: object, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text_of(text)}</text>'


def path(points: Sequence[tuple[float, float]], **attributes: float | str) -> str:
    return shape(
        "polyline", "", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), **attributes
    )


def picture(title: str, height: float, parts: Sequence[str]) -> str:
    style = f'font-family="system-ui, sans-serif" font-size="12" fill="{INK}"'
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" role="img"'
    paper = shape("rect", width=WIDTH, height=height, fill="white")
    return f'<svg {frame} aria-label="{text_of(title)}" {style}>{paper}{"".join(parts)}</svg>'


def brief(number: float) -> str:
    power = min(max(int(math.log10(abs(number) or 1) // 3), 0), 5)
    return f"{number / 1000**power:.3g}{['', 'k', 'M', 'G', 'T', 'P'][power]}"


@dataclass(frozen=True)
class Axis:
    """Puts ``low`` to ``high`` at the pixels ``start`` to ``end``."""

    title: str
    low: float
    high: float
    start: float = LEFT
    end: float = WIDTH - RIGHT
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        low, high, value = map(
            math.log if self.logarithmic else float, (self.low, self.high, value)
        )
        return self.start + (value - low) / ((high - low) or 1) * (self.end - self.start)

    @property
    def ticks(self) -> list[float]:
        top = math.floor(math.log10(self.high or 1))
        if self.logarithmic:
            steps = (1,) if self.high > 300 * self.low else (1, 2, 5)
            every = (step * 10.0**power for power in range(-9, top + 1) for step in steps)
        else:
            step = next(x * 10.0**top for x in (0.2, 0.5, 1, 2) if self.high <= 6 * x * 10**top)
            every = (step * count for count in range(7))
        return [tick for tick in every if self.low <= tick <= self.high]


def grid(across: Axis, top: float, bottom: float, up: Axis | None = None) -> Iterator[str]:
    for tick in across.ticks:
        yield path([(across(tick), top), (across(tick), bottom)], stroke=FAINT)
        yield words(across(tick), bottom + 16, brief(tick), "middle")
    yield words(across.end, bottom + 34, across.title, "end")
    if up:
        for tick in up.ticks:
            yield path([(across.start, up(tick)), (across.end, up(tick))], stroke=FAINT)
            yield words(across.start - 8, up(tick) + 4, brief(tick), "end")
        yield words(0, top + 4, up.title)


def bars(title: str, axis: Axis, lengths: Mapping[Any, float]) -> str:
    """The longest stands out."""
    parts = list(grid(axis, 0, bottom := _BAR * len(lengths) + 4))
    for row, (name, length) in enumerate(lengths.items()):
        box = {"x": LEFT, "y": 4 + row * _BAR, "width": axis(length) - LEFT, "height": _BAR - 4}
        colour = COLOURS[5 if length == max(lengths.values()) else 0]
        parts += [shape("rect", f"{name}: {length:.3g}", **box, fill=colour)]
        parts += [words(LEFT - 8, 15 + row * _BAR, name, "end")]
    return picture(title, bottom + 40, parts)
