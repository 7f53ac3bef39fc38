"""``tpugen matmul`` and ``tpugen exec``."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.formats import DTYPES
from tpugen.cli.options import (
    Backend,
    Check,
    ChipName,
    Json,
    Settings,
    Size,
    Throttle,
    Waves,
    pairs,
    resolve,
)
from tpugen.cli.output import print_json, print_table
from tpugen.kernels.elf import load_program
from tpugen.runtime.array_files import check_writable, load_array, save_array, save_arrays
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.runtime.operands import random_operands

_Arrays = Mapping[str, np.ndarray]


def matmul(
    chip: ChipName,
    a: Annotated[Path | None, Argument(metavar="[A.npy]")] = None,
    b: Annotated[Path | None, Argument(metavar="[B.npy]")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="C.npy")] = None,
    random: Annotated[
        str | None, Option(metavar="MxKxN", help="Multiplies seeded random matrices instead.")
    ] = None,
    dtype: Annotated[
        str | None, Option(metavar="A[,B]", help=f"The operands' types: {', '.join(DTYPES)}.")
    ] = None,
    size: Size = None,
    settings: Settings = None,
    backend: Backend = None,
    throttle: Throttle = False,
    check: Check = False,
    waves: Waves = None,
    json: Json = False,
) -> None:
    """Multiplies two matrices on the chip."""
    resolved = resolve(chip, size, settings)
    check_writable(output)
    if random is None and a and b:
        left, right = load_array(a), load_array(b)
    elif random is not None and not a:
        left, right = random_operands(resolved, *_shape(random), dtype)
    else:
        raise InputError("give two .npy files, or --random MxKxN")

    def work(device: Device) -> _Arrays:
        return {"c": device.matmul(left, right, dtype)}

    device, results = _simulate(work, resolved, backend, throttle, waves, check)
    if output:
        save_array(output, results["c"])
    _report(device, results, check, json)


def execute(
    chip: ChipName,
    program: Annotated[Path, Argument(metavar="PROGRAM", help="An ELF file, or assembly.")],
    inputs: Annotated[list[str] | None, Option("--input", "-i", metavar="NAME=X.npy")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT.npz")] = None,
    max_cycles: Annotated[
        int | None, Option(metavar="N", help="Aborts a program that runs longer.")
    ] = None,
    size: Size = None,
    settings: Settings = None,
    backend: Backend = None,
    throttle: Throttle = False,
    check: Check = False,
    waves: Waves = None,
    json: Json = False,
) -> None:
    """Runs a program on the chip."""
    resolved = resolve(chip, size, settings)
    check_writable(output)
    loaded = load_program(program)
    files = pairs("--input", inputs, "NAME=X.npy")
    arrays = {name: load_array(Path(path)) for name, path in files.items()}

    def work(device: Device) -> _Arrays:
        return device.execute(loaded, arrays, max_cycles=max_cycles)

    device, results = _simulate(work, resolved, backend, throttle, waves, check)
    if output:
        save_arrays(output, results)
    _report(device, results, check, json)


def _shape(text: str) -> tuple[int, int, int]:
    parts = re.split(r"\s*[x\u00d7,*]\s*", text.strip().lower())
    if len(parts) != 3 or not all(re.fullmatch(r"[0-9]{1,30}", part) for part in parts):
        raise InputError(f"--random takes MxKxN, such as 64x64x64, not {text!r}")
    m, k, n = map(int, parts)
    return m, k, n


def _simulate(
    work: Callable[[Device], _Arrays],
    chip: Chip,
    backend: str | None,
    throttle: bool,
    waves: Path | None,
    check: bool,
) -> tuple[Device, _Arrays]:
    check_writable(waves)
    hbm = SimulatedHbm(throttle=throttle)
    with Device(chip, backend=backend, hbm=hbm, waves=waves) as device:
        if check and device.backend == "model":
            raise InputError("--check compares the RTL with the model; choose an RTL back end")
        # The model goes first: it is quick, and it explains a race that the RTL would only show.
        expected = work(Device(chip, backend="model")) if check else None
        results = work(device)
    if expected is not None:
        compare(results, expected)
    return device, results


def _report(device: Device, results: _Arrays, checked: bool, json: bool) -> None:
    stats = device.stats
    if json:
        outputs = {n: {"dtype": str(x.dtype), "shape": x.shape} for n, x in results.items()}
        check = "bit-exact" if checked else None
        print_json(
            device.chip, backend=device.backend, check=check, outputs=outputs, **asdict(stats)
        )
        return
    rows = [("chip", f"{device.chip.name} at size {device.chip.size}, on {device.backend}")]
    rows += [("output", f"{name}: {x.dtype}{list(x.shape)}") for name, x in results.items()]
    if stats.cycles is not None:
        rows += [
            ("cycles", f"{stats.cycles:,}"),
            ("MXU utilisation", f"{stats.mxu_utilization:.2%}"),
        ]
    rows += [("MACs", f"{stats.macs:,}"), ("HBM bytes", f"{stats.hbm_bytes:,}")]
    rows += [("time", f"{stats.build_seconds:.1f} s to build, {stats.sim_seconds:.1f} s to run")]
    print_table(rows + [("check", "bit-exact against the golden model")] * checked)
