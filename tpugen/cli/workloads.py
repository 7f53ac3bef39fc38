"""The arguments that say what ``estimate`` and ``sweep`` are to work on."""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tpugen.analysis.energy import Table, table_for
from tpugen.analysis.parallelism import KINDS
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.workloads import Workload
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.topology import parse_shape
from tpugen.cli.options import (
    Energy,
    EnergyTable,
    Inputs,
    Settings,
    Size,
    Throttle,
    load_inputs,
    matmul_shape,
    pairs,
)
from tpugen.runtime.backends.base import SimulatedHbm

MOST, _MOST_ELEMENTS = 1 << 24, 1 << 31


@dataclass
class Study:
    """The arguments that both commands have."""

    file: Annotated[
        Path | None,
        Argument(metavar="[WORKLOAD]", help="A model, a SCALE-Sim CSV, or a config.json."),
    ] = None
    matmul: Annotated[
        str | None, Option("--matmul", metavar="MxKxN", help="Replaces the workload.")
    ] = None
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="What is multiplied. Default: bf16.")
    ] = None
    inputs: Inputs = None
    shapes: Annotated[
        list[str] | None, Option("--shape", metavar="NAME=AxB", help="A model's input, as zeros.")
    ] = None
    batch: Annotated[
        int | None, Option(min=1, max=MOST, help="Sequences. Default: one a replica.")
    ] = None
    context: Annotated[int | None, Option(min=1, max=MOST, help="Their tokens. Default: 2048.")] = (
        None
    )
    pod: Annotated[str, Option("--pod", metavar="SHAPE", help="A torus, such as 4x4x8.")] = "1"
    parallel: Annotated[
        str | None, Option(metavar="KIND=N,...", help=f"{', '.join(KINDS)}. Data takes the rest.")
    ] = None
    slices: Annotated[int, Option(min=1, max=MOST, help="Such pods, which share the batch.")] = 1
    dcn_gbps: Annotated[
        float | None,
        Option(min=1e-6, max=1e6, metavar="GB/s", help="Between slices, for each chip."),
    ] = None
    recompute: Annotated[
        bool, Option("--recompute", help="Training runs each layer again for its gradients.")
    ] = False
    throttle: Throttle = False
    energy: Energy = False
    table: EnergyTable = None
    size: Size = None
    settings: Settings = None

    def workload(self, phase: str | None = None) -> Workload:
        if (self.file is None) == (self.matmul is None):
            raise InputError("give a workload, or else --matmul MxKxN")
        arrays = load_inputs(self.inputs) | _zeros(self.shapes)
        kinds = pairs("--parallel", self.parallel.split(",") if self.parallel else [], "KIND=N")
        return Workload(
            self.file or matmul_shape("--matmul", self.matmul or ""),
            self.dtype,
            arrays,
            pod=parse_shape(self.pod),
            batch=self.batch,
            context=self.context,
            ways={kind.lower(): whole("--parallel", text) for kind, text in kinds.items()},
            slices=self.slices,
            dcn_gbps=self.dcn_gbps,
            recompute=self.recompute,
            phase=phase,
        )

    def prices(self) -> Table | None:
        return table_for(self.table or self.energy)

    def simulated(self, chip: Chip, work: Workload) -> Simulated:
        chip.check_pod(work.topology)
        SimulatedHbm(throttle=self.throttle).cycles_per_byte(chip)  # which refuses too slow an HBM
        return Simulated(chip, self.throttle)


def _zeros(shapes: list[str] | None) -> dict[str, np.ndarray]:
    arrays = {}
    for name, text in pairs("--shape", shapes, "NAME=AxB").items():
        shape = [whole("--shape", part, least=0) for part in re.split(r"[x\u00d7,]", text.lower())]
        if prod(shape) > _MOST_ELEMENTS:
            raise InputError(f"an input of {shape} is too big for the chip")
        arrays[name] = np.broadcast_to(np.uint8(0), shape)
    return arrays


def whole(option: str, text: str, *, least: int = 1, most: int = 10**9 - 1) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not least <= int(text) <= most:
        raise InputError(f"{option} takes whole numbers from {least} up to {most:,}, not {text!r}")
    return int(text)


def chip_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    return [text] if Path(text).is_file() or not names else names
