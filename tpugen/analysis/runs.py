"""What a trace and a report both start from."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tpugen.arch.errors import InputError
from tpugen.arch.files import write_files
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.timeline import Timeline

Target = str | os.PathLike[str]


def timelines_of(simulated: Device | Pod) -> Sequence[Timeline]:
    """One for each chip, of the last call."""
    if not getattr(simulated, "_timelines", None):
        raise InputError("give a Device or a Pod that was made with trace=True, and has run")
    return simulated._timelines


def save_text(path: Target, pieces: Iterable[str]) -> None:
    write_files({Path(path): (piece.encode(errors="replace") for piece in pieces)})
