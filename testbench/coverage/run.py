"""Runs programs on an instrumented chip, and writes one report of all three kinds of coverage."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import ChipFault, MismatchError
from tpugen.arch.faults import Cause, Unit
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.verilator import Simulator
from tpugen.runtime.driver import Driver, Limits
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.testbench.coverage.code import CodeCoverage, Point
from tpugen.testbench.coverage.functional import Bin, FunctionalCoverage
from tpugen.testbench.programs.faults import INPUTS, Faulty, faulty_programs, past_hbm
from tpugen.testbench.programs.trials import ring_of, run_trial

_TRIALS = 60
_LIMITS = Limits(cycles=20_000, watchdog=3000)
_OVER_LINK_0 = "lui t0, 0x3ff80; set dst_hi, t0; "


@dataclass(frozen=True)
class Coverage:
    points: Counter[Point]
    bins: Counter[Bin]

    def share(self, kind: str) -> float:
        counts = [count for point, count in self.points.items() if point.kind == kind]
        return sum(map(bool, counts)) / len(counts)


def covered_chip() -> Chip:
    """A small one that has every kind of block, and more than one of what takes turns."""
    settings = {"formats.fp8": 2, "mxus": 2, "links": 4, "max_pod": "4x4", "cube": 0}
    settings |= {"sparsecores": 2, "sparse_tiles": 2, "spmem": "16 KiB", "vmem": "16 KiB"}
    return load_chip("v4", 4, settings | {"axi.data_width": 64, "axi.ports": 2, "axi.max_burst": 4})


def measure_coverage(seed: int, folder: Path) -> Coverage:
    """Every program is checked, too. The report goes to ``folder``."""
    chip = covered_chip()
    simulator = Simulator(chip, coverage=True)
    code, functional = CodeCoverage(), FunctionalCoverage(chip)
    folder.mkdir(parents=True, exist_ok=True)

    def output(number: int) -> Path:
        return folder / f"chip{number}.dat"

    def collect() -> None:
        for file in folder.glob("chip*.dat"):
            code.take(file)

    hbm = SimulatedHbm(latency=5, jitter=30, stall=0.3, seed=seed)
    machine = Machine(chip, ring_of(chip, 1), hbm, "verilator", simulator=simulator, output=output)
    with closing(machine):
        for cause, unit in _provoke_faults(chip, machine):
            functional.add_fault(cause, unit)
    collect()
    for trial in range(_TRIALS * seed, _TRIALS * (seed + 1)):
        run_trial(chip, trial, simulator, output=output, inspect=functional.add_trial)
        collect()
    coverage = Coverage(code.points(), functional.bins)
    (folder / "report.md").write_text("\n".join(_report(coverage)))
    return coverage


def _provoke_faults(chip: Chip, machine: Machine) -> Iterable[tuple[Cause, Unit]]:
    contents = [{name: array.tobytes() for name, array in INPUTS.items()}]

    def provoke(case: Faulty, *cut: tuple[int, int]) -> tuple[Cause, Unit]:
        wires = SimulatedWires(latency=2, cut=cut)
        try:
            machine.run(
                case.build(chip)[0], contents, wires, _LIMITS, 0 if cut else _LIMITS.watchdog
            )
        except ChipFault as fault:
            if (fault.cause, fault.unit) == (case.cause, case.unit):
                return fault.cause, fault.unit
        raise MismatchError(f"{case} did not fault so")

    yield from map(provoke, faulty_programs(chip))
    yield provoke(Faulty("bad: addi t0, t0, 1; j bad", Cause.HOST_ABORT, Unit.CONTROL))
    unheard = Faulty(_OVER_LINK_0 + "bad: notify zero; sync inbox0, 1", Cause.LINK_DOWN, Unit.ICI)
    yield provoke(unheard, (0, 0))
    host = Driver(machine.backends[0], chip, hbm_base=0)
    host.write("hbm_limit", 1 << 20)
    too_far = _OVER_LINK_0 + "set src, s0; li t0, HBM + 0x200000; set dst, t0; set length, 4; "
    too_far += "bad: send zero; sync inbox0, 1"
    yield provoke(Faulty(too_far, Cause.ADDRESS_OUT_OF_RANGE, Unit.RECEIVE))
    host.write("hbm_limit", 250 << 32)
    yield from map(provoke, past_hbm(Cause.AXI_ERROR))


def _report(coverage: Coverage) -> Iterable[str]:
    def tally(counts: Iterable[tuple[str, int]]) -> Mapping[str, str]:
        hit, total = Counter[str](), Counter[str]()
        for name, count in counts:
            hit.update({name: bool(count), "all": bool(count)})
            total.update([name, "all"])
        return {x: f"{hit[x]:,} of {n:,} ({hit[x] / n:.1%})" for x, n in total.items()}

    lines, toggles = (
        tally((point.module, n) for point, n in coverage.points.items() if point.kind == kind)
        for kind in ("lines", "toggles")
    )
    groups = tally((group, count) for (group, _), count in coverage.bins.items())
    yield from ("# Coverage", "", "| Plan | Cases |", "| --- | --- |")
    yield from (f"| {group} | {groups[group]} |" for group in sorted(groups))
    yield from ("", "| Module | Lines and branches | Toggles |", "| --- | --- | --- |")
    yield from (f"| {x} | {lines.get(x, '')} | {toggles[x]} |" for x in sorted(toggles))
    yield from ("", "## Not reached", "")
    yield from (f"- {group}: {name}" for (group, name), n in coverage.bins.items() if not n)
    missed = sorted(x for x, n in coverage.points.items() if not n and x.kind == "lines")
    yield from (f"- {point.module}.v, line {point.line}: {point.what}" for point in missed)
    yield ""
