"""``tpugen sweep``."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tpugen.analysis.area import area_of
from tpugen.analysis.estimate import estimate
from tpugen.analysis.sweep import Point, as_csv, as_plot, idle_keys, is_plot, rows_of
from tpugen.arch.errors import InputError
from tpugen.arch.files import check_ours, claim_outputs, write_files
from tpugen.arch.topology import parse_shape
from tpugen.cli.options import Json, pairs, resolve, with_groups
from tpugen.cli.output import print_json, print_table
from tpugen.cli.workloads import MOST, Study, chip_names, whole

_MOST_POINTS = 256
_COUNTS, _PRESETS = ("batch", "context", "slices"), ("chip", "preset")
_OF_THE_WORK = (*_COUNTS, "pod", "dtype")


def _changes(varied: Mapping[str, str]) -> dict[str, Any]:
    """Those to the workload."""
    changes: dict[str, Any] = {key: x for key, x in varied.items() if key in _OF_THE_WORK}
    for key in changes.keys() & _COUNTS:
        changes[key] = whole(f"--over {key}", changes[key], most=MOST)
    return changes | ({"pod": parse_shape(changes["pod"])} if "pod" in changes else {})


@with_groups
def sweep(
    chip: Annotated[str, Argument(metavar="CHIP", help="A preset or a file, or several.")],
    over: Annotated[
        list[str],
        Option(
            metavar="KEY=A,B,C",
            help=f"A chip's key, or chip, {', '.join(_OF_THE_WORK)}. It may repeat.",
        ),
    ],
    study: Study,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.csv", help="The plot goes beside it, as SVG.")
    ] = Path("sweep.csv"),
    phase: Annotated[str, Option(help="Of a transformer: prefill, decode or train.")] = "decode",
    json: Json = False,
) -> None:
    """Estimates a workload for each of several settings, and plots its time against area."""
    work = study.workload()
    work = replace(work, phase=phase) if work.is_config else work
    values, names = _values(over), chip_names(chip)
    if len(values.keys() & _PRESETS) + bool(names[1:]) > 1:
        raise InputError("name the chips in one place")
    values = ({"chip": names} if names[1:] else {}) | values
    if prod(map(len, values.values())) > _MOST_POINTS:
        raise InputError(f"a sweep has at most {_MOST_POINTS} points")
    prices, plot = study.prices(), _plot_beside(output)

    trials = []  # all are checked before any takes its time
    for chosen in product(*values.values()):
        varied = dict(zip(values, chosen, strict=True))
        name = next((varied[key] for key in _PRESETS if key in varied), names[0])
        keys = varied.keys() - {"size", *_PRESETS, *_OF_THE_WORK}
        changed = [f"{key}={x}" for key, x in varied.items() if key in keys]
        built = resolve(name, varied.get("size", study.size), [*(study.settings or []), *changed])
        own = replace(work, **_changes(varied))
        trials.append((varied, own, study.simulated(built, own)))
    points = []
    for varied, own, machine in trials:
        (only,) = own.phases(machine, machine.chip)
        found = estimate(machine, only, prices)
        points.append(Point(varied, found, area_of(machine.chip), only.chips))
    for key in idle_keys(points):
        remedy = "; it needs --throttle" * (key == "hbm_gbps" and not study.throttle)
        warnings.warn(f"{key} has no effect on the time of this work{remedy}", stacklevel=1)

    write_files({output: as_csv(rows := rows_of(points)).encode(), plot: as_plot(points).encode()})
    if json:
        return print_json(points=rows, files=[str(output), str(plot)])
    cells = ([f"{y:.4g}" if isinstance(y, float) else y for y in x.values()] for x in rows)
    print_table([list(rows[0]), *cells])
    print(f"Written to {output} and {plot}.")


def _values(over: list[str]) -> dict[str, list[str]]:
    listed = pairs("--over", over, "KEY=A,B,C").items()
    return {key.lower(): [value.strip() for value in text.split(",")] for key, text in listed}


def _plot_beside(output: Path) -> Path:
    claim_outputs(output)
    if (plot := output.with_suffix(".svg")) == output:
        raise InputError(
            f"cannot write the table to {output}; give -o another name, ending in .csv"
        )
    claim_outputs(plot)
    check_ours(plot, is_plot)
    return plot
