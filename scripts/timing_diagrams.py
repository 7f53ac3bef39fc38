"""Draws the manual's timing diagrams, by running the examples that they belong to.

A page has ``<!-- timing: NAME SIGNAL SIGNAL ... -->`` after an example that runs ``amaranth.sim``.
Each signal is an expression in the example's own names. A stream's payload is drawn only while
it is valid, and ``a@b`` draws ``a`` only while ``b`` is high. The picture is docs/timing/NAME.svg.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from amaranth import Value
from amaranth.sim import Simulator, SimulatorContext  # pyright: ignore

DOCS = Path(__file__).parents[1] / "docs"
_CYCLE, _ROW, _HIGH, _CHARACTER = 26, 24, 15, 7  # in pixels
_LONGEST_PAUSE = 4  # more cycles than this in which nothing changes are cut out

_Sample = tuple[int | None, ...]


class Diagram(NamedTuple):
    name: str
    code: str
    signals: list[str]

    @property
    def path(self) -> Path:
        return DOCS / "timing" / f"{self.name}.svg"


def diagrams() -> Iterator[Diagram]:
    for page in sorted(DOCS.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        for marker in re.finditer(r"<!-- timing: (\w+)(.*?)-->", text, re.DOTALL):
            code = re.findall(r"```python\n(.*?)```", text[: marker.start()], re.DOTALL)[-1]
            yield Diagram(marker[1], code, marker[2].split())


def record(diagram: Diagram) -> tuple[list[_Sample], list[bool]]:
    """Runs the example. Gives each cycle's values, and which signals are single bits."""
    names: dict[str, Any] = {}
    samples, bits, run = [], [], Simulator.run

    def probe(signal: str) -> tuple[Value, Value]:
        shown, _, gate = signal.partition("@")
        stream, is_payload, _ = shown.partition(".payload")
        gate = gate or (f"{stream}.valid" if is_payload else "1")
        return Value.cast(eval(shown, names)), Value.cast(eval(gate, names))

    async def watch(context: SimulatorContext) -> None:
        probes = [probe(signal) for signal in diagram.signals]
        bits.extend(len(value) == 1 for value, _ in probes)
        async for _, _, *seen in context.tick().sample(*(x for pair in probes for x in pair)):
            pairs = zip(seen[::2], seen[1::2], bits, strict=True)
            samples.append(tuple(x if shown else 0 if bit else None for x, shown, bit in pairs))

    def watched(simulator: Simulator) -> None:
        simulator.add_process(watch)
        run(simulator)

    with mock.patch.object(Simulator, "run", watched):
        exec(diagram.code, names)
    return samples, bits


def _columns(samples: Sequence[_Sample]) -> list[tuple[str, _Sample]]:
    columns = []
    for sample, group in groupby(enumerate(samples), key=lambda item: item[1]):
        cycles = [str(cycle) for cycle, _ in group]
        kept = [cycles[0], "…", cycles[-1]] if len(cycles) > _LONGEST_PAUSE else cycles
        columns += [(label, sample) for label in kept]
    return columns


def _wave(values: Sequence[int | None], is_bit: bool, left: int, low: int) -> Iterator[str]:
    x, middle, high = left, low - _HIGH // 2, low - _HIGH
    runs = [(value, len(list(group)) * _CYCLE) for value, group in groupby(values)]
    if is_bit:
        steps = "".join(f"V{high if value else low}h{width}" for value, width in runs)
        yield f'<path d="M{x} {high if values[0] else low}{steps}"/>'
        return
    for value, width in runs:
        if value is None:
            yield f'<path d="M{x} {middle}h{width}"/>'
        else:
            end = x + width
            outline = f"M{x} {middle}L{x + 2} {high}H{end - 2}L{end} {middle}L{end - 2} {low}"
            yield f'<path class="bus" d="{outline}H{x + 2}Z"/>'
            yield f'<text x="{x + width // 2}" y="{low - 4}">{value}</text>'
        x += width


def draw(diagram: Diagram) -> str:
    samples, bits = record(diagram)
    columns = _columns(samples)
    labels = [
        x.partition("@")[0].partition(".")[2].replace(".payload", "") for x in diagram.signals
    ]
    left = _CHARACTER * max(map(len, labels)) + 16
    width, height = left + _CYCLE * len(columns) + 8, _ROW * (len(labels) + 1) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        "<style>path{fill:none;stroke:#1f4e79}.bus{fill:#dcebf7}.edge{stroke:#e2e2e2}"
        "text{font:11px monospace;text-anchor:middle}.name{text-anchor:end}</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text class="name" x="{left - 8}" y="16">cycle</text>',
    ]
    for index, (label, _) in enumerate(columns):
        x = left + _CYCLE * index
        parts.append(f'<path class="edge" d="M{x} 4V{height - 4}"/>')
        parts.append(f'<text x="{x + _CYCLE // 2}" y="16">{label}</text>')
    for row, (label, is_bit) in enumerate(zip(labels, bits, strict=True)):
        low = _ROW * (row + 2) - 2
        parts.append(f'<text class="name" x="{left - 8}" y="{low - 4}">{escape(label)}</text>')
        parts += _wave([sample[row] for _, sample in columns], is_bit, left, low)
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    for each in diagrams():
        each.path.parent.mkdir(exist_ok=True)
        each.path.write_text(draw(each), encoding="utf-8")
