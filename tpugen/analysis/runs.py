"""What traces, reports and energy start from: the last call of a device or a pod."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from tpugen.analysis.energy import TableSpec, check_counters, joules, load_table, table_for
from tpugen.arch.errors import InputError
from tpugen.arch.files import write_files
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.stats import PodStats
from tpugen.runtime.timeline import Timeline

Target = str | os.PathLike[str]


def timelines_of(simulated: Device | Pod) -> Sequence[Timeline]:
    """One for each chip, of the last call."""
    if not getattr(simulated, "_timelines", None):
        raise InputError("give a Device or a Pod that was made with trace=True, and has run")
    return simulated._timelines


def energy_of(simulated: Device | Pod, table: TableSpec = True) -> dict[str, float]:
    """The joules of the last call, by part of the chip. ``table`` may be the file of one's own."""
    stats = getattr(simulated, "stats", None)
    if not (stats and stats.cycles):
        raise InputError("give a Device or a Pod that has run, and not on the golden model")
    check_counters(simulated.chip)
    prices, parts = table_for(table) or load_table(None), Counter[str]()
    for own in stats.chips if isinstance(stats, PodStats) else [stats]:
        parts.update(joules(simulated.chip, own.counters, stats.cycles, prices))
    return dict(parts)


def save_text(path: Target, pieces: Iterable[str]) -> None:
    write_files({Path(path): (piece.encode(errors="replace") for piece in pieces)})
