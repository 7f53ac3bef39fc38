"""The arguments that say what ``estimate`` and ``sweep`` are to work on."""

import re
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tpugen.analysis.parallelism import KINDS
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.workloads import Workload
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.topology import parse_shape
from tpugen.cli.options import load_inputs, matmul_shape, pairs
from tpugen.runtime.backends.base import SimulatedHbm

MOST, _MOST_ELEMENTS = 1 << 24, 1 << 31

File = Annotated[
    Path | None,
    Argument(metavar="[WORKLOAD]", help="A model, a SCALE-Sim CSV, or a config.json."),
]
Shape = Annotated[str | None, Option("--matmul", metavar="MxKxN", help="Replaces the workload.")]
Dtype = Annotated[str | None, Option(metavar="NAME", help="What is multiplied. Default: bf16.")]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=AxB", help="A model's input, as zeros.")
]
Batch = Annotated[int | None, Option(min=1, max=MOST, help="Sequences. Default: one a replica.")]
Context = Annotated[int | None, Option(min=1, max=MOST, help="Their tokens. Default: 2048.")]
PodShape = Annotated[str, Option("--pod", metavar="SHAPE", help="A torus, such as 4x4x8.")]
Parallel = Annotated[
    str | None, Option(metavar="KIND=N,...", help=f"{', '.join(KINDS)}. Data takes the rest.")
]
Slices = Annotated[int, Option(min=1, max=MOST, help="Such pods, which share the batch.")]
Network = Annotated[
    float | None,
    Option(min=1e-6, max=1e6, metavar="GB/s", help="Between slices, for each chip."),
]
Recompute = Annotated[
    bool, Option("--recompute", help="Training runs each layer again for its gradients.")
]


def workload(
    file: Path | None,
    matmul: str | None,
    dtype: str | None,
    inputs: list[str] | None,
    shapes: list[str] | None,
    pod: str,
    parallel: str | None,
) -> Workload:
    if (file is None) == (matmul is None):
        raise InputError("give a workload, or else --matmul MxKxN")
    arrays, kinds = load_inputs(inputs), parallel.split(",") if parallel else []
    for name, text in pairs("--shape", shapes, "NAME=AxB").items():
        shape = [whole("--shape", part, least=0) for part in re.split(r"[x\u00d7,]", text.lower())]
        if prod(shape) > _MOST_ELEMENTS:
            raise InputError(f"an input of {shape} is too big for the chip")
        arrays[name] = np.broadcast_to(np.uint8(0), shape)
    given = pairs("--parallel", kinds, "KIND=N").items()
    ways = {kind.lower(): whole("--parallel", text) for kind, text in given}
    source = file or matmul_shape("--matmul", matmul or "")
    return Workload(source, dtype, arrays, pod=parse_shape(pod), ways=ways)


def whole(option: str, text: str, *, least: int = 1, most: int = 10**9 - 1) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not least <= int(text) <= most:
        raise InputError(f"{option} takes whole numbers from {least} up to {most:,}, not {text!r}")
    return int(text)


def chip_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    return [text] if Path(text).is_file() or not names else names


def simulated(chip: Chip, work: Workload, throttle: bool) -> Simulated:
    chip.check_pod(work.topology)
    SimulatedHbm(throttle=throttle).cycles_per_byte(chip)
    return Simulated(chip, throttle)
