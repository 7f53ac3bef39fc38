"""Writes a run as one HTML page, which has no script and fetches nothing."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tpugen.analysis import charts
from tpugen.analysis.charts import COLOURS, INK, LEFT, Axis, path, shape, text_of, words
from tpugen.analysis.energy import TableSpec
from tpugen.analysis.runs import Target, energy_of, save_text, timelines_of
from tpugen.arch.chip import Chip
from tpugen.arch.faults import Stall
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.runtime.device import Device
from tpugen.runtime.limits import MEANINGS, limit_of
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.timeline import KERNELS, Timeline

_BINS, _ROW = 393, 18
_CAUSES = {
    Stall.SEMAPHORE: "another queue",
    Stall.ACCUMULATOR: "an accumulator bank",
    Stall.MEMORY: "a memory",
    Stall.MXU: "the MXU",
}
_STYLE = f"""
body {{ font: 15px/1.5 system-ui, sans-serif; color: {INK}; background: white; max-width: 960px;
  margin: 2rem auto; padding: 0 1rem; }}
h2 {{ margin: 2rem 0 0; }} p {{ margin: .3rem 0 .8rem; }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }}
th, td {{ text-align: right; padding: .1rem .6rem; border-bottom: 1px solid {charts.FAINT}; }}
th:first-child, td:first-child {{ text-align: left; padding-left: 0; overflow-wrap: anywhere; }}
"""


def save_report(simulated: Device | Pod, path: Target, *, energy: TableSpec = False) -> None:
    """The last call. For a pod, the verdict and the charts are of the slowest chip.

    ``energy`` is True, or the file of a table, to show where the joules of all its chips go.
    """
    timelines = timelines_of(simulated)
    save_text(path, _page(simulated, timelines, energy_of(simulated, energy) if energy else {}))


def _energy(parts: Mapping[str, float], seconds: float) -> str:
    total = sum(parts.values())
    shares = {part: 100 * x / (total or 1) for part, x in parts.items()}
    return f"""<h2>Energy</h2><p>{total:.3g} J, or {total / seconds:.3g} W at the chip's clock.
That ranks designs, and does not predict a real chip's watts.</p>
{charts.bars("energy", Axis("% of the joules", 0, 100), shares)}"""


def _page(
    simulated: Device | Pod, timelines: Sequence[Timeline], joules: Mapping[str, float]
) -> Iterator[str]:
    chip, stats = simulated.chip, simulated.stats
    timeline = max(timelines, key=lambda x: x.total["cycles"])
    cycles, verdict = int(timeline.total["cycles"]), timeline.explained(stats)
    pod = f"{simulated.topology} of " if isinstance(simulated, Pod) else ""
    title = text_of(f"{pod}{chip.name} at size {chip.size}")
    bandwidth = hbm_bytes_per_cycle(chip, throttle=simulated._hbm.throttle)
    shares = {engine: min(100 * x / cycles, 100) for engine, x in timeline.demands.items() if x}
    counted = ""
    if stats.mxu_utilization is not None:
        counted = f", at {stats.mxu_utilization:.1%} of the MXUs' peak"
        counted += f", with {stats.hbm_bytes:,} bytes to and from HBM"
    yield f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>tpugen: {title}</title><style>{_STYLE}</style></head><body>
<h1>Limited by {MEANINGS[limit_of(timeline.demands)]}</h1>
<p>{title}: {stats.cycles:,} cycles{counted}.</p>
<p>What would help most: {verdict.advice}.</p>
<h2>Engines</h2><p>The share of the cycles in which each works. Latency has what would be left over
even if they all took turns.</p>
{charts.bars("engines", Axis("% of the cycles", 0, 100), shares)}
{_energy(joules, cycles / chip.clock_ghz / 1e9) if joules else ""}
<h2>Timeline</h2><p>The taller, the busier. Idle engines are left out.</p>
{_timeline(timeline, cycles)}
<h2>Roofline</h2><p>A point for each layer that multiplies; its area is its share of the cycles.</p>
{_roofline(chip, timeline, bandwidth)}
<h2>Stalls</h2><p>What each queue waited for, as a share of the cycles. Only the engine that bounds
the run need never wait.</p>
{_stalls(timeline, cycles * chip.cores)}
<h2>VMEM</h2><p>What each kernel takes of a core's {chip.vmem:,} bytes.</p>
{_vmem(chip, timeline, cycles)}
<h2>Layers</h2>
<table><tr><th>Layer</th><th>Cycles</th><th>Share</th><th>MXU</th><th>HBM bytes</th>
<th>Limit</th></tr>
"""
    for x in timeline.layers():
        figures = f"{x.cycles:,}", f"{x.cycles / cycles:.1%}", f"{x.mxu_utilization:.1%}"
        row = x.name, *figures, f"{x.hbm_bytes:,}", x.limit
        cells = "".join(f"<td>{text_of(y)}</td>" for y in row)
        yield f"<tr>{cells}</tr>\n"
    yield "</table></body></html>\n"


def _busy_shares(spans: np.ndarray, edges: np.ndarray) -> np.ndarray:
    lengths = spans[:, 1] - spans[:, 0]
    so_far = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)]).ravel()
    return np.diff(np.interp(edges, spans[:, :2].ravel(), so_far)) / np.diff(edges)


def _timeline(timeline: Timeline, cycles: int) -> str:
    time, edges = Axis("cycles", 0, cycles), np.linspace(0, cycles, _BINS + 1)
    tracks = {track: x for track, x in timeline.spans.items() if len(x) and track != KERNELS}
    bottom = _ROW * (len(tracks) + 1) + 4
    parts = [*charts.grid(time, 0, bottom), words(LEFT - 8, 13, "kernels", "end")]
    for start, end, tag in timeline.spans[KERNELS].tolist():
        if (width := time(end) - time(start)) > 0.3:
            tip = ": ".join(filter(None, timeline.labels[tag][1::-1]))
            box = {"x": time(start), "y": 1, "width": width, "height": _ROW - 3}
            parts.append(shape("rect", tip, **box, fill=COLOURS[tag % len(COLOURS)]))
    for row, (track, spans) in enumerate(tracks.items(), 2):
        heights = np.repeat(row * _ROW - _busy_shares(spans, edges) * (_ROW - 3), 2)
        outline = zip(
            map(time, np.repeat(edges, 2)), [row * _ROW, *heights, row * _ROW], strict=True
        )
        parts += [path(list(outline), fill=COLOURS[0])]
        parts += [words(LEFT - 8, row * _ROW - 4, ", ".join(track), "end")]
    return charts.picture("timeline", bottom + 40, parts)


def _roofline(chip: Chip, timeline: Timeline, bandwidth: float) -> str:
    layers = [x for x in timeline.layers() if x.macs]
    if not layers:
        return "<p>Nothing was multiplied.</p>"
    points = [(x.macs / max(x.hbm_bytes, 1), x.macs / max(x.cycles, 1)) for x in layers]
    peaks = {f.name: chip.peak_macs(f) for f in chip.rates}
    xs = [x for x, _ in points] + [peak / bandwidth for peak in peaks.values()]
    across = Axis("MACs per byte of HBM", min(xs) / 4, max(xs) * 4, logarithmic=True)
    lowest = min(*(y for _, y in points), across.low * bandwidth) / 1.5
    up = Axis("MACs per cycle", lowest, 2 * max(peaks.values()), 270, 10, logarithmic=True)
    parts = list(charts.grid(across, 10, 270, up))
    for peak in set(peaks.values()):
        roof = [(across.low, across.low * bandwidth), (peak / bandwidth, peak), (across.high, peak)]
        parts += [path([(across(x), up(y)) for x, y in roof], stroke=INK, fill="none")]
        named = " and ".join(name for name, same in peaks.items() if same == peak)
        parts += [words(across.end - 4, up(peak) - 5, f"{named} peak", "end")]
    for layer, (x, y) in zip(layers, points, strict=True):
        radius = max(3.0, 14 * float(layer.cycles / timeline.total["cycles"]) ** 0.5)
        look = {"fill": COLOURS[5], "fill_opacity": 0.6}
        parts += [shape("circle", layer.name, cx=across(x), cy=up(y), r=radius, **look)]
    return charts.picture("roofline", 310, parts)


def _stalls(timeline: Timeline, cycles: int) -> str:
    share, parts = Axis("% of the cycles", 0, 100), []
    stalled = {queue: causes for queue, causes in timeline.stalls.items() if causes.total()}
    for colour, (cause, meaning) in enumerate(_CAUSES.items()):
        left = LEFT + 170 * colour
        parts += [shape("rect", x=left, y=2, width=12, height=12, fill=COLOURS[colour])]
        parts += [words(left + 17, 12, meaning)]
        for row, causes in enumerate(stalled.values()):
            before = sum(count for other, count in causes.items() if other < cause)
            start, end = (share(100 * x / cycles) for x in (before, before + causes[cause]))
            box = {"x": start, "y": 26 + row * _ROW, "width": end - start, "height": _ROW - 4}
            parts += [shape("rect", f"{meaning}: {causes[cause]:,}", **box, fill=COLOURS[colour])]
    for row, queue in enumerate(stalled):
        parts += [words(LEFT - 8, 37 + row * _ROW, queue.name.lower(), "end")]
    bottom = 26 + len(stalled) * _ROW
    return charts.picture("stalls", bottom + 40, [*charts.grid(share, 22, bottom), *parts])


def _vmem(chip: Chip, timeline: Timeline, cycles: int) -> str:
    time, room = Axis("cycles", 0, cycles), Axis("bytes", 0, chip.vmem, 130, 10)
    spans = timeline.spans[KERNELS].tolist()
    steps = [(time(t), room(timeline.labels[tag].vmem_bytes)) for *ends, tag in spans for t in ends]
    outline = [(time(0), room(0)), *steps, (steps[-1][0], room(0))]
    return charts.picture(
        "VMEM", 170, [*charts.grid(time, 10, 130, room), path(outline, fill=COLOURS[2])]
    )
