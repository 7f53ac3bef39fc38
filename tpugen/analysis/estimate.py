"""What a phase takes on a machine, and what limits it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tpugen.analysis.energy import Table, counters_for, joules
from tpugen.analysis.roofline import Roofline
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.totals import total_of
from tpugen.analysis.work import ASIDE, Phase
from tpugen.arch.errors import InputError
from tpugen.runtime.limits import Limit, Work, limit_of

Machine = Roofline | Simulated
_BOUNDS = {
    "compute": (Limit.MXU, Limit.VECTOR, Limit.SCALAR),
    "memory": (Limit.HBM, Limit.WEIGHTS, Limit.SPARSE, Limit.LATENCY),
    "communication": (Limit.LINKS,),
}


@dataclass(frozen=True)
class EstimatedLayer:
    """As a layer of a run's stats. A roofline has no ``cycles``."""

    name: str
    cycles: int | None
    seconds: float
    macs: int
    mxu_utilization: float
    hbm_bytes: int
    limit: str


@dataclass(frozen=True)
class Estimate:
    """For each chip of a pod, but for the tokens and the energy, which are those of all.

    ``method`` is "replay", or else "formula" for the ``reason`` given. ``limit`` and ``advice`` are
    as for a run. ``seconds_by_bound`` gives each layer's whole time to its limit's kind, and
    ``bound`` is the kind that has most.
    """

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
    method: str
    reason: str | None
    limit: str
    advice: str
    mxu_utilization: float
    layers: list[EstimatedLayer] = field(repr=False)
    energy_joules: float | None = None
    energy_by_part: dict[str, float] | None = None


def _layer(machine: Machine, name: str, work: Work) -> EstimatedLayer:
    time, clock = work["cycles"], machine.clock_hz
    return EstimatedLayer(
        name=name,
        cycles=round(time) if clock else None,
        seconds=time / (clock or 1),
        macs=round(work["macs"]),
        mxu_utilization=work["peak"] / (max(time, work["peak"]) or 1),
        hbm_bytes=round(work["hbm_bytes"] + work["sparse_bytes"]),
        limit=limit_of(machine.demands(work)),
    )


def _energy(machine: Machine, work: Work, chips: int, table: Table) -> dict[str, Any]:
    if not isinstance(machine, Simulated):
        raise InputError(
            f"energy is that of tpugen's own RTL, and not of {machine.figures} figures"
        )
    each = joules(machine.chip, counters_for(work), round(work["cycles"]), table)
    parts = {part: chips * x for part, x in each.items()}
    return {"energy_joules": sum(parts.values()), "energy_by_part": parts}


def estimate(machine: Machine, phase: Phase, energy: Table | None = None) -> Estimate:
    account, shown = machine.account(phase), defaultdict[str, Work](Work)
    for name, work in account.layers.items():
        shown[name.partition(ASIDE)[0] if phase.tokens else name].add(work)
    layers = [_layer(machine, *x) for x in shown.items()]
    whole = _layer(machine, "", total := total_of(shown))
    spent = {
        bound: sum((x.seconds for x in layers if x.limit in limits), 0.0)
        for bound, limits in _BOUNDS.items()
    }
    return Estimate(
        chip=machine.name,
        figures=machine.figures,
        phase=phase.name,
        cycles=whole.cycles,
        seconds=whole.seconds,
        bound=max(spent, key=spent.__getitem__),
        seconds_by_bound=spent,
        tokens_per_second=phase.tokens and phase.tokens / whole.seconds,
        hbm_bytes_needed=round(phase.hbm_bytes),
        fits=phase.hbm_bytes <= machine.capacity,
        method="formula" if account.reason else "replay",
        reason=account.reason,
        limit=whole.limit,
        advice=machine.advice(Limit(whole.limit), total),
        mxu_utilization=whole.mxu_utilization,
        layers=layers,
        **(_energy(machine, total, phase.chips, energy) if energy else {}),
    )
