"""Runs random programs on the RTL and on the model, which must end in the same state.

A trial's seed decides all of it, on simulators of its own, so that it can be replayed alone.
"""

import random
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import dump_chip
from tpugen.arch.errors import ChipFault, HazardError, MismatchError
from tpugen.arch.faults import Cause
from tpugen.arch.planner import Plan, plan_cables
from tpugen.arch.topology import UNPLUGGED, Topology
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.kinds import limits_for
from tpugen.runtime.backends.verilator import Simulator
from tpugen.runtime.compare import compare
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.runtime.stats import PodStats
from tpugen.testbench.programs.generator import RandomProgram, random_program

MOST_CYCLES = 500_000  # past which a program has hung
_UNTIMED = ("instructions", "hbm_read_bytes", "hbm_write_bytes", "sent_bytes", "macs_")
_FAILURES = Path("build", "failures")


@dataclass(frozen=True)
class Trial:
    """What a seed stands for. A first run may end in a "reset" or "abort" after ``cut`` cycles."""

    case: RandomProgram
    plan: Plan
    hbm: SimulatedHbm
    wires: SimulatedWires
    first_run: str | None
    cut: int


@dataclass(frozen=True)
class Outcome:
    """A trial that passed, and its two machines while they are still open."""

    trial: Trial
    stats: PodStats
    rtl: Machine
    model: Machine


def ring_of(chip: Chip, chips: int) -> Plan:
    """Every even link leads to the next chip. One chip's links lead back to itself."""
    plan = plan_cables(Topology(chips))
    neighbours = np.full_like(plan.neighbours, UNPLUGGED)
    steps = np.array([1, -1] * (chip.links // 2), int)
    neighbours[:, : chip.links] = (np.arange(chips)[:, None] + steps) % chips
    return replace(plan, neighbours=neighbours)


def draw_trial(chip: Chip, seed: int) -> Trial:
    r = random.Random(f"trial {seed}")
    ring = r.choices([1, 2, 4], [85, 12, 3])[0] if chip.links else 0
    hbm = SimulatedHbm(
        latency=r.choice([1, 2, 5, 10, 40]),
        jitter=r.choice([0, 0, 4, 30]),
        stall=r.choice([0, 0.1, 0.3, 0.5]),
        seed=r.getrandbits(30),
        base=r.randrange((1 << chip.axi.addr_width) - chip.hbm + 1) >> 12 << 12,
    )
    harm = r.choice([0, 0, 0.005])
    return Trial(
        case=random_program(chip, seed, ring=ring),
        plan=ring_of(chip, max(ring, 1)),
        hbm=hbm,
        wires=SimulatedWires(r.randint(12, 60), harm, harm, seed=r.getrandbits(30)),
        first_run=r.choices(["reset", "abort", None], [3, 1, 4])[0],
        cut=r.randint(1, 4000),
    )


def run_trial(
    chip: Chip,
    seed: int,
    simulator: Simulator,
    *,
    output: Callable[[int], Path | None] = lambda number: None,
    inspect: Callable[[Outcome], None] | None = None,
) -> PodStats:
    """Raises :class:`MismatchError` with the seed, the first difference and a way to replay it.

    ``output`` names each chip's waves or coverage. With ``inspect``, the RTL's run is traced.
    """
    trial = draw_trial(chip, seed)
    options = {"simulator": simulator, "output": output, "traced": bool(inspect)}
    with (
        closing(Machine(chip, trial.plan, trial.hbm, "fast", **options)) as rtl,
        closing(Machine(chip, trial.plan, trial.hbm, "model")) as model,
    ):
        try:
            stats = _compare(chip, trial, rtl, model)
        except (ChipFault, HazardError, MismatchError) as error:
            replay = f"Replay it with waves: make replay GEN={saved_chip(chip)} SEED={seed}"
            raise MismatchError(f"seed {seed}: {error}\n{replay}") from None
        if inspect:
            inspect(Outcome(trial, stats, rtl, model))
    return stats


def _compare(chip: Chip, trial: Trial, rtl: Machine, model: Machine) -> PodStats:
    contents = [{"memory": own["memory"].tobytes()} for own in trial.case.chip_inputs]
    job = (trial.case.program, contents, trial.wires)
    limits = limits_for(chip, "fast", trial.hbm, MOST_CYCLES)
    if trial.first_run == "reset":
        rtl.cut_short(*job, trial.cut)
    elif trial.first_run == "abort":
        try:
            rtl.run(*job, replace(limits, cycles=trial.cut), limits.watchdog)
        except ChipFault as fault:
            if fault.cause is not Cause.HOST_ABORT:
                raise
    (got, stats), (wanted, expected) = (x.run(*job, limits, limits.watchdog) for x in (rtl, model))
    for number, memories in enumerate(zip(got, wanted, strict=True)):
        compare(*({f"chip {number}'s memory": own["memory"]} for own in memories))
    cores = zip(stats.core_counters, expected.core_counters, strict=True)
    for core, (counted, due) in enumerate(cores):
        for name in (name for name in due if name.startswith(_UNTIMED)):
            if counted[name] != due[name]:
                raise MismatchError(f"core {core} counts {counted[name]} {name}, not {due[name]}")
    return stats


def saved_chip(chip: Chip) -> str:
    """Writes its file, for a command that repeats a failure. Gives the path as a shell word."""
    path = _FAILURES.absolute() / f"{chip.config_hash:08x}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dump_chip(chip))
    return shlex.quote(str(path))
