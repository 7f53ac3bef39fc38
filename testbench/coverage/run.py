"""Runs programs on an instrumented chip, and writes one report of all three kinds of coverage."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, MismatchError
from tpugen.arch.faults import Unit
from tpugen.arch.ici import CHANNELS
from tpugen.arch.planner import Plan, plan_cables
from tpugen.arch.routing import SECOND_CHANNEL
from tpugen.arch.topology import Topology
from tpugen.flow.export import export
from tpugen.runtime.backends.base import Limits, SimulatedHbm
from tpugen.runtime.backends.verilator import Simulator, VerilatorBackend
from tpugen.runtime.compare import compare
from tpugen.runtime.operands import input_bytes
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.testbench.coverage.code import CodeCoverage
from tpugen.testbench.coverage.faults import provoke_faults
from tpugen.testbench.coverage.functional import FunctionalCoverage
from tpugen.testbench.coverage.registers import exercise_registers
from tpugen.testbench.coverage.report import Coverage, markdown
from tpugen.testbench.coverage.waivers import load_waivers
from tpugen.testbench.programs.chips import small_v4
from tpugen.testbench.programs.extremes import extreme_program
from tpugen.testbench.programs.refusals import refused_program
from tpugen.testbench.programs.script import ExtremeProgram
from tpugen.testbench.programs.traffic import random_traffic
from tpugen.testbench.programs.trials import MOST_CYCLES, ring_of, run_trial

_EXTREMES, _REFUSALS = 20, 400
_LEAST_TRIALS, _MOST_TRIALS = 60, 100
_LIMITS = Limits(MOST_CYCLES, watchdog=20_000)


def covered_chip() -> Chip:
    """Its IMEM is the largest, so that every bit of a command's address can change."""
    widths = {"formats.int8": 2, "sublanes": 1, "vector_alus": 4}
    return small_v4({"vmem": "16 KiB", "imem": "1 MiB", **widths})


def measure_coverage(seed: int, folder: Path) -> Coverage:
    """The report goes to ``folder``."""
    with TemporaryDirectory() as scratch:
        stimulus = Stimulus(covered_chip(), seed, Path(scratch))
        for part in stimulus.parts:
            part()
    coverage = Coverage(stimulus.code.points(), stimulus.functional.bins, load_waivers())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.md").write_text("\n".join(markdown(coverage)))
    return coverage


class Stimulus:
    """Each of ``parts`` raises :class:`MismatchError` if the RTL does not do what it should."""

    def __init__(self, chip: Chip, seed: int, scratch: Path) -> None:
        self._chip, self._seed, self._simulator = chip, seed, Simulator(chip, coverage=True)
        self._random = random.Random(f"coverage {seed}")
        self.code, self.functional = CodeCoverage(export(chip), scratch), FunctionalCoverage(chip)

    @property
    def parts(self) -> list[Callable[[], None]]:
        return [
            self.registers,
            self.faults,
            self.refusals,
            self.extremes,
            self.traffic,
            self.trials,
        ]

    def registers(self) -> None:
        backend = VerilatorBackend(self._chip, SimulatedHbm(), self.code.output(0), self._simulator)
        with closing(backend):
            exercise_registers(self._chip, backend, self._seed)
        self.code.collect()

    def faults(self) -> None:
        with self._rtl(ring_of(self._chip, 1), SimulatedHbm(5, 30, 0.3, self._seed)) as rtl:
            for cause, unit in provoke_faults(self._chip, rtl):
                self.functional.add_fault(cause, unit)

    def refusals(self) -> None:
        for first in range(0, _REFUSALS, 10):
            seeds = range(_REFUSALS * self._seed, _REFUSALS * (self._seed + 1))[first:][:10]
            self._compare(refused_program, seeds, faults=True)

    def extremes(self) -> None:
        for first in range(0, _EXTREMES, 2):
            seeds = range(_EXTREMES * self._seed, _EXTREMES * (self._seed + 1))[first:][:2]
            self._compare(extreme_program, seeds, faults=False)

    def traffic(self) -> None:
        """Packets that turn corners and change channel, which the trials' rings never need."""
        torus = plan_cables(Topology("4x4"))
        for plan, harm in ((torus, 0.0), (_along_a_tree(torus, self._random), 0.002)):
            seed = self._random.getrandbits(30)
            traffic = random_traffic(self._chip, plan.topology, seed, sends=16, longest=500)
            contents = [input_bytes(traffic.program, own) for own in traffic.inputs]
            wires = SimulatedWires(corrupt=harm, drop=harm, seed=seed)
            with self._rtl(plan, self._hbm()) as rtl:
                outputs, _ = rtl.run(traffic.program, contents, wires, _LIMITS, watchdog=0)
            landed = np.stack([own["landed"] for own in outputs])
            compare({"landed": landed}, {"landed": traffic.landed})

    def trials(self) -> None:
        """They go on until the plan is complete, so they come last."""
        options = {"output": self.code.output, "inspect": self.functional.add_trial}
        for number in range(_MOST_TRIALS):
            if number >= _LEAST_TRIALS and self.functional.is_complete:
                return
            run_trial(self._chip, _MOST_TRIALS * self._seed + number, self._simulator, **options)
            self.code.collect()

    def _compare(
        self, draw: Callable[[Chip, int], ExtremeProgram], seeds: range, *, faults: bool
    ) -> None:
        """Runs the programs one after another, on one chip and on one model."""
        chip, plan, hbm = self._chip, ring_of(self._chip, 1), self._hbm()
        with self._rtl(plan, hbm) as rtl, closing(Machine(chip, plan, hbm, "model")) as model:
            for seed in seeds:
                case = draw(chip, seed)
                (fault, got), (due, wanted) = _outcome(rtl, case), _outcome(model, case)
                if fault != due or bool(due) != faults:
                    raise MismatchError(
                        f"{draw.__name__} {seed} ends in {fault}, and the model in {due}"
                    )
                compare({f"{draw.__name__} {seed}": got}, {f"{draw.__name__} {seed}": wanted})

    def _hbm(self) -> SimulatedHbm:
        r, room = self._random, (1 << self._chip.axi.addr_width) - self._chip.hbm
        timing = r.choice([1, 5, 5, 100]), r.choice([0, 30]), r.choice([0, 0.2, 0.6])
        return SimulatedHbm(*timing, seed=r.getrandbits(30), base=r.randrange(room) >> 12 << 12)

    @contextmanager
    def _rtl(self, plan: Plan, hbm: SimulatedHbm) -> Iterator[Machine]:
        options = {"simulator": self._simulator, "output": self.code.output}
        with closing(Machine(self._chip, plan, hbm, "verilator", **options)) as machine:
            yield machine
        self.code.collect()


def _outcome(machine: Machine, case: ExtremeProgram) -> tuple[tuple[object, ...], np.ndarray]:
    """The program's fault, or else the bytes that it wrote."""
    (backend,) = machine.backends
    for offset, data in case.placed:
        backend.write_hbm(offset, data)
    try:
        machine.run(case.program, [{}], SimulatedWires(), _LIMITS, _LIMITS.watchdog)
    except ChipFault as fault:
        # If both operands of a matmul are out of range, either engine may be the first to say so.
        unit = Unit.MATMUL if fault.unit is Unit.WEIGHTS else fault.unit
        return (fault.cause, unit, fault.core, fault.pc), np.zeros(0, np.uint8)
    written = b"".join(backend.read_hbm(run.start, len(run)) for run in case.written)
    return (), np.frombuffer(written, np.uint8)


def _along_a_tree(plan: Plan, r: random.Random) -> Plan:
    """Routes that keep to a random spanning tree, where no choice of channels can deadlock.

    They crowd a few links, and take turns that the planner's never do.
    """
    neighbours: list[list[int]] = plan.neighbours[:, : 2 * len(plan.topology.extents)].tolist()
    tables, reached = np.zeros_like(plan.tables), [0]
    while len(reached) < len(neighbours):
        parent = r.choice(reached)
        link, child = r.choice(list(enumerate(neighbours[parent])))
        if child not in reached:
            tables[reached, child] = tables[reached, parent]
            tables[parent, child], tables[child] = link, link ^ 1
            reached.append(child)
    channels = np.reshape([r.randrange(CHANNELS) for _ in range(tables.size)], tables.shape)
    return replace(plan, tables=(tables + SECOND_CHANNEL * channels).astype(tables.dtype))
