"""Draws the README's picture: a timeline of the engines, from the trace of a run on the RTL.

It has no background, and its greys and colours suit both a light page and a dark one.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from yardsticks import bert_layer

import tpugen
from tpugen.analysis.charts import COLOURS, Axis, brief, path, shape, words
from tpugen.analysis.runs import timelines_of
from tpugen.runtime.timeline import Timeline, Track

PICTURE = Path(__file__).parents[1] / "docs" / "run.svg"

_ENGINES = {
    "load": "DMA in",
    "weights": "MXU weights",
    "matmul": "MXU products",
    "drain": "MXU results",
    "vector": "Vector unit",
    "store": "DMA out",
}
# Each stage has the layers of the model that are drawn in one colour.
_STAGES = {
    "Q, K and V": ("q", "k", "v"),
    "attention": ("attention",),
    "projection + norm": ("out",),
    "MLP up + GELU": ("up",),
    "MLP down + norm": ("down",),
}
_WIDTH, _LEFT, _TOP, _ROW, _BAR = 830, 96, 26, 19, 14  # in pixels
_GREY = "#737d88"


def run() -> Timeline:
    layer = bert_layer(tokens=64, width=128, heads=2, hidden=256)
    with tpugen.Device("v5e", size=8, trace=True) as device:
        device.run(layer.model, layer.inputs)
        (timeline,) = timelines_of(device)
    return timeline


def _legend() -> Iterator[str]:
    x = _LEFT
    for stage, colour in zip(_STAGES, COLOURS, strict=False):
        yield shape("rect", x=x, y=4, width=11, height=11, rx=2, fill=colour)
        yield words(x + 16, 14, stage)
        x += 44 + 7 * len(stage)


def _bars(timeline: Timeline, queue: str, axis: Axis, top: int) -> Iterator[str]:
    """A bar for each stretch of cycles in which the queue has a command in flight."""
    spans = timeline.spans[Track("core 0", queue)]
    layers = np.array([label.layer for label in timeline.labels])[spans[:, 2]]
    for own, colour in zip(_STAGES.values(), COLOURS, strict=False):
        edges = [(axis(start), axis(end)) for start, end, _ in spans[np.isin(layers, own)].tolist()]
        boxes = [f"M{left:.1f} {top}H{right:.1f}v{_BAR}H{left:.1f}z" for left, right in edges]
        if boxes:
            yield shape("path", d="".join(boxes), fill=colour)


def draw(timeline: Timeline) -> str:
    if unknown := {x.layer for x in timeline.labels}.difference(*_STAGES.values()):
        raise ValueError(f"the layers {sorted(unknown)} have no colour; add them to _STAGES")
    axis = Axis("cycles", 0, timeline.total["cycles"], _LEFT, _WIDTH - 4)
    bottom = _TOP + _ROW * len(_ENGINES)
    parts = [*_legend(), words(_LEFT - 16, bottom + 12, axis.title, "end")]
    for tick in axis.ticks:
        parts.append(path([(axis(tick), bottom - 5), (axis(tick), bottom)], stroke=_GREY))
        parts.append(words(min(axis(tick), _WIDTH - 16), bottom + 12, brief(tick), "middle"))
    for row, (queue, name) in enumerate(_ENGINES.items()):
        top = _TOP + _ROW * row
        lane = {"x": _LEFT, "y": top, "width": axis.end - _LEFT, "height": _BAR}
        parts += [words(_LEFT - 8, top + 11, name, "end"), shape("rect", **lane, opacity=0.13)]
        parts += _bars(timeline, queue, axis, top)
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 18}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_GREY}"'
    box = f'viewBox="0 0 {_WIDTH} {bottom + 18}"'
    return "\n".join([f"<svg {frame} {box} {style}>", *parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(run()), encoding="utf-8")
