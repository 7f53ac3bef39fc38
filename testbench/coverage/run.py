"""Runs programs on an instrumented chip, and writes one report of all three kinds of coverage."""

from contextlib import closing
from pathlib import Path

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.planner import plan_cables
from tpugen.arch.topology import Topology
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.kinds import limits_for
from tpugen.runtime.backends.verilator import Simulator
from tpugen.runtime.compare import compare
from tpugen.runtime.operands import input_bytes
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.testbench.coverage.code import CodeCoverage
from tpugen.testbench.coverage.faults import provoke_faults
from tpugen.testbench.coverage.functional import FunctionalCoverage
from tpugen.testbench.coverage.report import Coverage, markdown
from tpugen.testbench.programs.chips import small_v4
from tpugen.testbench.programs.traffic import random_traffic
from tpugen.testbench.programs.trials import MOST_CYCLES, ring_of, run_trial

_TRIALS = 60


def measure_coverage(seed: int, folder: Path) -> Coverage:
    """Every program is checked, too. The report goes to ``folder``."""
    chip = small_v4({"vmem": "16 KiB"})
    simulator = Simulator(chip, coverage=True)
    code, functional = CodeCoverage(), FunctionalCoverage(chip)
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("chip*.dat"):
        stale.unlink()

    def output(number: int) -> Path:
        return folder / f"chip{number}.dat"

    def collect() -> None:
        for file in folder.glob("chip*.dat"):
            code.take(file)

    hbm = SimulatedHbm(latency=5, jitter=30, stall=0.3, seed=seed)
    machine = Machine(chip, ring_of(chip, 1), hbm, "verilator", simulator=simulator, output=output)
    with closing(machine):
        for cause, unit in provoke_faults(chip, machine):
            functional.add_fault(cause, unit)
    collect()
    torus = plan_cables(Topology("4x4"))
    machine = Machine(chip, torus, hbm, "verilator", simulator=simulator, output=output)
    with closing(machine):
        _cross_traffic(chip, torus.topology, machine, hbm, seed)
    collect()
    for trial in range(_TRIALS * seed, _TRIALS * (seed + 1)):
        run_trial(chip, trial, simulator, output=output, inspect=functional.add_trial)
        collect()
    coverage = Coverage(code.points(), functional.bins)
    (folder / "report.md").write_text("\n".join(markdown(coverage)))
    return coverage


def _cross_traffic(
    chip: Chip, topology: Topology, machine: Machine, hbm: SimulatedHbm, seed: int
) -> None:
    """Packets that turn corners and change channel, which the trials' small rings never need."""
    traffic = random_traffic(chip, topology, seed, sends=24, longest=400)
    contents = [input_bytes(traffic.program, own) for own in traffic.inputs]
    limits = limits_for(chip, "verilator", hbm, MOST_CYCLES)
    outputs, _ = machine.run(traffic.program, contents, SimulatedWires(), limits, watchdog=0)
    compare({"landed": np.stack([own["landed"] for own in outputs])}, {"landed": traffic.landed})
