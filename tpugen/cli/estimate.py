"""``tpugen estimate`` and ``tpugen sweep``."""

import re
from dataclasses import asdict
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tpugen.analysis.area import area_of
from tpugen.analysis.estimate import Estimate, Machine, estimate
from tpugen.analysis.roofline import OTHER_CHIPS, published
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.sweep import Point, as_csv, as_plot, is_plot
from tpugen.analysis.workloads import Workload
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, load_chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.files import check_ours, claim_outputs, write_files
from tpugen.arch.topology import Topology, parse_shape
from tpugen.cli.options import (
    ChipName,
    Inputs,
    Json,
    Settings,
    Size,
    Throttle,
    load_inputs,
    matmul_shape,
    pairs,
    resolve,
)
from tpugen.cli.output import print_json, print_table
from tpugen.runtime.backends.base import SimulatedHbm

_MOST_POINTS, _MOST_ELEMENTS = 256, 1 << 31
_STAND_IN = "v7"  # for which a model is compiled, to estimate it on another maker's chip

File = Annotated[
    Path | None,
    Argument(metavar="[WORKLOAD]", help="A model, a SCALE-Sim CSV, or a config.json."),
]
Shape = Annotated[str | None, Option("--matmul", metavar="MxKxN", help="Replaces the workload.")]
Dtype = Annotated[str | None, Option(metavar="NAME", help="What is multiplied. Default: bf16.")]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=AxB", help="A model's input, as zeros.")
]
Batch = Annotated[int | None, Option(min=1, max=1 << 24, help="Sequences. Default: one a replica.")]
Context = Annotated[int | None, Option(min=1, max=1 << 24, help="Their tokens. Default: 2048.")]
PodShape = Annotated[str, Option("--pod", metavar="SHAPE", help="A torus, such as 4x4x8.")]
Parallel = Annotated[
    str | None,
    Option(metavar="KIND=N,...", help="tensor, pipeline, expert or data, which takes the rest."),
]


def _workload(
    file: Path | None,
    matmul: str | None,
    dtype: str | None,
    inputs: list[str] | None,
    shapes: list[str] | None,
    batch: int | None,
    context: int | None,
    pod: str,
    parallel: str | None,
) -> Workload:
    if (file is None) == (matmul is None):
        raise InputError("give a workload, or else --matmul MxKxN")
    arrays, ways = load_inputs(inputs), {}
    for name, text in pairs("--shape", shapes, "NAME=AxB").items():
        shape = [_whole("--shape", part, least=0) for part in re.split(r"[x\u00d7,]", text.lower())]
        if prod(shape) > _MOST_ELEMENTS:
            raise InputError(f"an input of {shape} is too big for the chip")
        arrays[name] = np.broadcast_to(np.uint8(0), shape)
    for kind, text in pairs(
        "--parallel", parallel.split(",") if parallel else [], "KIND=N"
    ).items():
        ways[kind.lower()] = _whole("--parallel", text, least=1)
    source = file or matmul_shape("--matmul", matmul or "")
    return Workload(source, dtype, arrays, batch, context, Topology(parse_shape(pod)), ways)


def _whole(option: str, text: str, *, least: int) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or int(text) < least:
        raise InputError(f"{option} takes whole numbers from {least} up, not {text!r}")
    return int(text)


def _simulated(chip: Chip, work: Workload, throttle: bool) -> Simulated:
    chip.check_pod(work.pod)
    SimulatedHbm(throttle=throttle).cycles_per_byte(chip)
    return Simulated(chip, throttle)


def estimate_workload(
    chips: Annotated[
        str,
        Argument(
            metavar="CHIP", help=f"Several, with commas, or all. Also {', '.join(OTHER_CHIPS)}."
        ),
    ],
    file: File = None,
    matmul: Shape = None,
    dtype: Dtype = None,
    inputs: Inputs = None,
    shapes: Shapes = None,
    batch: Batch = None,
    context: Context = None,
    pod: PodShape = "1",
    parallel: Parallel = None,
    figures: Annotated[str, Option(help="rtl, or published for the real chip's roofline.")] = "rtl",
    bandwidth: Annotated[
        float, Option(min=0.01, max=1, help="The share of a roofline's bandwidth that is reached.")
    ] = 1.0,
    throttle: Throttle = False,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Estimates cycles, time and the bound, without simulating."""
    work = _workload(file, matmul, dtype, inputs, shapes, batch, context, pod, parallel)
    if (figures := figures.strip().lower()) not in ("rtl", "published"):
        raise unknown("figures", figures, ("rtl", "published"))
    everything = chips.strip().lower() == "all"
    names = (
        [*PRESETS, *OTHER_CHIPS]
        if everything
        else [chips]
        if Path(chips).is_file()
        else chips.split(",")
    )

    def open_machine(name: str) -> tuple[Machine, Chip]:
        if other := OTHER_CHIPS.get(name.strip().lower()):
            return other.slowed(bandwidth), load_chip(_STAND_IN)
        machine = _simulated(chip := resolve(name.strip(), size, settings), work, throttle)
        return published(chip).slowed(bandwidth) if figures == "published" else machine, chip

    results, left_out, chip = list[Estimate](), dict[str, InputError](), None
    for name in names:
        try:
            machine, chip = open_machine(name)
            results += [estimate(machine, phase) for phase in work.phases(machine, chip)]
        except InputError as error:
            left_out[name] = error
    if left_out and not (everything and results):
        raise list(left_out.values())[-1]
    if json:
        alone = len(names) == 1 and results[0].chip not in OTHER_CHIPS
        top = {k: x for k, x in asdict(results[0]).items() if len(results) == 1 and k != "chip"}
        reasons = {name: str(error) for name, error in left_out.items()}
        estimates = list(map(asdict, results))
        return print_json(chip if alone else None, **top, estimates=estimates, left_out=reasons)
    _print_estimates(results, work.pod.chips)
    for name, error in left_out.items():
        print(f"Left out {name}: {error}.")


def _print_estimates(results: list[Estimate], chips: int) -> None:
    rows = [
        ("chip", "figures", "work", "cycles", "time", "bound", "tokens/s", "HBM a chip", "fits")
    ]
    for x in results:
        scale, unit = next(
            (s, u)
            for s, u in ((1, "s"), (1e3, "ms"), (1e6, "us"), (1e9, "ns"))
            if x.seconds * s >= 1 or u == "ns"
        )
        cycles, rate = f"{x.cycles:,}" if x.cycles else "-", x.tokens_per_second
        timing = (
            cycles,
            f"{x.seconds * scale:,.4g} {unit}",
            x.bound,
            f"{rate:,.1f}" if rate else "-",
        )
        room = f"{x.hbm_bytes_needed / 1e9:,.3f} GB", "yes" if x.fits else "NO"
        rows.append((x.chip, x.figures, x.phase, *timing, *room))
    print_table(rows)
    if chips > 1:
        print(f"Figures for {chips:,} chips are extrapolated from small simulated pods.")
        if any(x.chip in OTHER_CHIPS for x in results):
            print("Those of other makers' chips leave communication out.")


def sweep(
    chip: ChipName,
    over: Annotated[
        list[str], Option(metavar="KEY=A,B,C", help="Repeat it for every combination.")
    ],
    file: File = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.csv", help="The plot goes beside it, as SVG.")
    ] = Path("sweep.csv"),
    matmul: Shape = None,
    dtype: Dtype = None,
    inputs: Inputs = None,
    shapes: Shapes = None,
    batch: Batch = None,
    context: Context = None,
    pod: PodShape = "1",
    parallel: Parallel = None,
    phase: Annotated[str, Option(help="Of a transformer: prefill, decode or train.")] = "decode",
    throttle: Throttle = False,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Estimates a workload for each of several settings, and plots cycles against area."""
    work = _workload(file, matmul, dtype, inputs, shapes, batch, context, pod, parallel)
    values = {key: text.split(",") for key, text in pairs("--over", over, "KEY=A,B,C").items()}
    if prod(map(len, values.values())) > _MOST_POINTS:
        raise InputError(f"a sweep has at most {_MOST_POINTS} points")
    claim_outputs(output)
    if (plot := output.with_suffix(".svg")) == output:
        raise InputError(
            f"cannot write the table to {output}; give -o another name, ending in .csv"
        )
    claim_outputs(plot)
    check_ours(plot, is_plot)
    found = []
    for chosen in product(*values.values()):
        varied = {key: value.strip() for key, value in zip(values, chosen, strict=True)}
        given = [*(settings or []), *(f"{key}={x}" for key, x in varied.items() if key != "size")]
        machine = _simulated(resolve(chip, varied.get("size", size), given), work, throttle)
        phases = {x.name: x for x in work.phases(machine, machine.chip)}
        if len(phases) > 1 and phase not in phases:
            raise unknown("phase", phase, phases)
        found.append(
            (varied, machine.chip, estimate(machine, phases.get(phase) or phases.popitem()[1]))
        )
    points = [Point(x, e.cycles or 0, e.seconds, e.bound, area_of(built)) for x, built, e in found]
    write_files({output: as_csv(points).encode(), plot: as_plot(points).encode()})
    if json:
        return print_json(points=[x.row for x in points], files=[str(output), str(plot)])
    print_table(
        [
            list(points[0].row),
            *([f"{y:.4g}" if isinstance(y, float) else y for y in x.row.values()] for x in points),
        ]
    )
    print(f"Written to {output} and {plot}.")
