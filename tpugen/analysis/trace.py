"""Writes a run in the Trace Event format, which Perfetto opens. A cycle shows as a nanosecond."""

import json
from collections.abc import Iterator, Sequence

from tpugen.analysis.runs import Target, save_text, timelines_of
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.timeline import Timeline


def save_trace(simulated: Device | Pod, path: Target) -> None:
    """The last call, with a track for each queue of each core, each tile and each link."""
    save_text(path, _text(timelines_of(simulated)))


def _text(timelines: Sequence[Timeline]) -> Iterator[str]:
    yield '{"displayTimeUnit":"ns","traceEvents":[\n'
    for number, event in enumerate(_events(timelines)):
        yield f"{',' * bool(number)}{event}\n"
    yield "]}\n"


def _events(timelines: Sequence[Timeline]) -> Iterator[str]:
    """A core, a SparseCore or a chip's links are a process, and each of their tracks a thread."""
    processes: dict[str, int] = {}
    for chip, timeline in enumerate(timelines):
        names = [json.dumps(": ".join(filter(None, (x.layer, x.kernel)))) for x in timeline.labels]
        for number, (track, spans) in enumerate(timeline.spans.items(), 1):
            group = f"chip {chip}, " * (len(timelines) > 1) + track.group
            if group not in processes:
                processes[group] = (len(processes) + 1) << 16
                yield _naming("process_name", processes[group], processes[group], group)
            pid, tid = processes[group], processes[group] + number
            yield _naming("thread_name", pid, tid, track.name)
            for start, end, tag in spans.tolist():
                times = f'"ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}'
                yield f'{{"ph":"X","pid":{pid},"tid":{tid},{times},"name":{names[tag]}}}'


def _naming(kind: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})
