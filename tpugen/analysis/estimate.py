"""Adds up what a phase takes on a machine."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from tpugen.analysis.roofline import Roofline
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.work import Item, Phase
from tpugen.arch.errors import InputError

Machine = Roofline | Simulated
_MOST_REPLAYED = 200  # different items


@dataclass(frozen=True)
class Estimate:
    """``seconds_by_bound`` gives each item's whole time to the resource that bounds it."""

    chip: str
    figures: str
    phase: str
    cycles: int | None
    seconds: float
    bound: str
    seconds_by_bound: dict[str, float]
    tokens_per_second: float | None
    hbm_bytes_needed: int
    fits: bool


def estimate(machine: Machine, phase: Phase) -> Estimate:
    repeats: dict[Item, float] = defaultdict(float)  # a model's layers are mostly alike
    for item, times in phase.items:
        repeats[item] += times
    spent: dict[str, float] = dict.fromkeys(("compute", "memory", "communication"), 0.0)
    for item, times in repeats.items():
        bound, seconds = max(machine.seconds(item).items(), key=lambda pair: pair[1])
        if isinstance(machine, Simulated) and len(repeats) <= _MOST_REPLAYED:
            seconds *= 1 if phase.program else machine.correction(item)
        spent[bound] += times * seconds
    if isinstance(machine, Simulated) and phase.program:
        with suppress(InputError):  # if it is too big for one program, the formulas stand
            whole = sum(spent.values())
            correction = (machine.replayed(phase.program()) or whole) / whole
            spent = {bound: seconds * correction for bound, seconds in spent.items()}
    total = sum(spent.values())
    return Estimate(
        chip=machine.name,
        figures=machine.figures,
        phase=phase.name,
        cycles=round(total * machine.clock_hz) if machine.clock_hz else None,
        seconds=total,
        bound=max(spent, key=spent.__getitem__),
        seconds_by_bound=spent,
        tokens_per_second=phase.tokens and phase.tokens / total,
        hbm_bytes_needed=round(phase.hbm_bytes),
        fits=phase.hbm_bytes <= machine.capacity,
    )
