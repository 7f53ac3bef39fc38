"""``tpugen matmul``, ``tpugen run`` and ``tpugen exec``."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tpugen.analysis.energy import check_counters, table_for
from tpugen.analysis.report import save_report
from tpugen.analysis.runs import energy_of
from tpugen.analysis.trace import save_trace
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.files import claim_outputs, write_files
from tpugen.cli.models import compile_file
from tpugen.cli.options import (
    Backend,
    ChipName,
    Dtypes,
    DumpFolder,
    Energy,
    EnergyTable,
    Inputs,
    Json,
    MaxCycles,
    Precision,
    Settings,
    Size,
    Throttle,
    load_inputs,
    matmul_shape,
    resolve,
    with_groups,
)
from tpugen.cli.output import print_json, print_layers, print_table, shares_of
from tpugen.flow.c_kernels import open_program
from tpugen.kernels.formats.bundle import is_bundle, load_bundle
from tpugen.runtime.array_files import as_npy, as_npz, load_array
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.kinds import backend_name
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.runtime.host.bundles import as_arrays
from tpugen.runtime.operands import random_operands

_Arrays = Mapping[str, np.ndarray]


@dataclass
class _Simulation:
    """The options that all three commands have."""

    size: Size = None
    settings: Settings = None
    backend: Backend = None
    port: Annotated[
        str | None,
        Option(
            metavar="DEVICE",
            help="A board's serial port, or pynq's bitstream. Default: TPUGEN_PORT.",
        ),
    ] = None
    throttle: Throttle = False
    check: Annotated[bool, Option("--check", help="Compares the result with the golden model.")] = (
        False
    )
    waves: Annotated[Path | None, Option(metavar="FILE", help="Writes an FST waveform.")] = None
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Writes a timeline, for Perfetto.")
    ] = None
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Writes a page on where the cycles went.")
    ] = None
    energy: Energy = False
    table: EnergyTable = None
    json: Json = False

    def __post_init__(self) -> None:
        backend_name(self.backend)  # so that a bad one is known before a model is compiled
        self._prices = table_for(self.table or self.energy)

    def prepare(self, chip: str, output: Path | None) -> Chip:
        claim_outputs(output, self.waves, self.trace, self.report)
        return resolve(chip, self.size, self.settings)

    def run(self, chip: Chip, work: Callable[[Device], _Arrays]) -> tuple[Device, _Arrays]:
        hbm, traced = SimulatedHbm(throttle=self.throttle), bool(self.trace or self.report)
        with Device(
            chip, backend=self.backend, hbm=hbm, waves=self.waves, port=self.port, trace=traced
        ) as device:
            if self.check and device.backend == "model":
                raise InputError("--check compares the RTL with the model; choose an RTL back end")
            if self._prices:
                check_counters(chip)
                if device.backend == "model":
                    raise InputError("--energy needs cycles, which the model does not count")
            # The model goes first: it is quick, and explains a race that the RTL would only show.
            expected = work(Device(chip, backend="model")) if self.check else None
            results = work(device)
        if self.trace:
            save_trace(device, self.trace)
        if self.report:
            save_report(device, self.report, energy=self._prices or False)
        if expected is not None:
            compare(results, expected)
        return device, results

    def show(self, device: Device, results: _Arrays, checked: str = "") -> None:
        """``checked`` is what else the results have been compared with."""
        joules = energy_of(device, self._prices) if self._prices else {}
        _print_run(device, results, checked or "the golden model" * self.check, joules, self.json)


@with_groups
def matmul(
    chip: ChipName,
    a: Annotated[Path | None, Argument(metavar="[A.npy]")] = None,
    b: Annotated[Path | None, Argument(metavar="[B.npy]")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="C.npy")] = None,
    random: Annotated[
        str | None, Option(metavar="MxKxN", help="Multiplies seeded random matrices instead.")
    ] = None,
    dtype: Dtypes = None,
    *,
    simulation: _Simulation,
) -> None:
    """Multiplies two matrices on the chip."""
    resolved = simulation.prepare(chip, output)
    if random is None and a and b:
        left, right = load_array(a), load_array(b)
    elif random is not None and not a:
        left, right = random_operands(resolved, *matmul_shape("--random", random), dtype)
    else:
        raise InputError("give two .npy files, or --random MxKxN")

    def work(device: Device) -> _Arrays:
        return {"c": device.matmul(left, right, dtype)}

    device, results = simulation.run(resolved, work)
    if output:
        write_files({output: as_npy(results["c"])})
    simulation.show(device, results)


@with_groups
def run(
    chip: ChipName,
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, or StableHLO.")],
    inputs: Inputs = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT.npz")] = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="What floats are multiplied in: bf16 or fp8_e4m3.")
    ] = None,
    precision: Precision = None,
    dump: DumpFolder = None,
    max_cycles: MaxCycles = None,
    *,
    simulation: _Simulation,
) -> None:
    """Compiles a model, and runs it on the chip."""
    resolved = simulation.prepare(chip, output)
    arrays = load_inputs(inputs)
    compiled = compile_file(resolved, model, arrays, dtype, precision, dump)

    def work(device: Device) -> _Arrays:
        return device._launch(compiled, arrays, max_cycles=max_cycles)

    device, results = simulation.run(resolved, work)
    if output:
        write_files({output: as_npz(results)})
    simulation.show(device, results)


@with_groups
def execute(
    chip: ChipName,
    program: Annotated[
        Path, Argument(metavar="PROGRAM", help="A bundle, or an ELF, assembly or C file.")
    ],
    inputs: Inputs = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT.npz")] = None,
    max_cycles: MaxCycles = None,
    *,
    simulation: _Simulation,
) -> None:
    """Runs a program on the chip. A bundle with no inputs runs its test vector."""
    resolved = simulation.prepare(chip, output)
    arrays, expected = load_inputs(inputs), None
    if is_bundle(program):
        bundle = load_bundle(program)
        loaded = bundle.program
        if not arrays:
            arrays, expected = (as_arrays(loaded, x) for x in (bundle.inputs, bundle.expected))
    else:
        loaded = open_program(resolved, program)

    def work(device: Device) -> _Arrays:
        return device.execute(loaded, arrays, max_cycles=max_cycles)

    device, results = simulation.run(resolved, work)
    if expected:
        compare(results, expected)
    if output:
        write_files({output: as_npz(results)})
    simulation.show(device, results, "the test vector" * bool(expected))


def _print_run(
    device: Device, results: _Arrays, checked: str, joules: Mapping[str, float], json: bool
) -> None:
    stats = device.stats
    if json:
        outputs = {n: {"dtype": str(x.dtype), "shape": x.shape} for n, x in results.items()}
        check = "bit-exact" if checked else None
        spent = {"energy_joules": sum(joules.values()), "energy_by_part": joules} if joules else {}
        figures = asdict(stats) | spent
        print_json(device.chip, backend=device.backend, check=check, outputs=outputs, **figures)
        return
    if stats.layers:
        print_layers(stats.layers)
    rows = [("chip", f"{device.chip.name} at size {device.chip.size}, on {device.backend}")]
    rows += [("output", f"{name}: {x.dtype}{list(x.shape)}") for name, x in results.items()]
    if stats.cycles is not None:
        rows += [("cycles", f"{stats.cycles:,}")]
    if stats.mxu_utilization is not None:
        rows += [("MXU utilisation", f"{stats.mxu_utilization:.2%}")]
    if stats.limit:
        rows += [("limit", f"{stats.limit}; {stats.advice}")]
    if device.chip.counters:
        rows += [("MACs", f"{stats.macs:,}"), ("HBM bytes", f"{stats.hbm_bytes:,}")]
    rows += [("energy", shares_of(joules, "J"))] * bool(joules)
    rows += [("time", f"{stats.build_seconds:.1f} s to build, {stats.sim_seconds:.1f} s to run")]
    print_table(rows + [("check", f"bit-exact against {checked}")] * bool(checked))
