"""What a phase takes on a machine, and what limits it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tpugen.analysis.energy import Table, counters_for, joules
from tpugen.analysis.roofline import Roofline
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.totals import total_of
from tpugen.analysis.work import ASIDE, NETWORK, Phase
from tpugen.arch.errors import InputError
from tpugen.runtime.limits import Limit, Work, limit_of

Machine = Roofline | Simulated
_NETWORK = "raise --dcn-gbps, or give each chip more work"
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
    """In a pod, MACs, bytes and utilisation are the mean chip's. Tokens and energy are of all.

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


def _layer(machine: Machine, name: str, work: Work, mean: Work) -> EstimatedLayer:
    """``work`` is that of the busiest chip."""
    time, clock = work["cycles"], machine.clock_hz
    return EstimatedLayer(
        name=name,
        cycles=round(time) if clock else None,
        seconds=time / (clock or 1),
        macs=round(mean["macs"]),
        mxu_utilization=mean["peak"] / (max(time, work["peak"]) or 1),
        hbm_bytes=round(mean["hbm_bytes"] + mean["sparse_bytes"]),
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
    account, shares = machine.account(phase), {x.layer: x.share for x in phase.steps}
    busiest, means = (defaultdict[str, Work](Work) for _ in range(2))
    for name, work in account.layers.items():
        shown, share = name.partition(ASIDE)[0] if phase.tokens else name, shares.get(name, 1)
        busiest[shown].add(work)
        means[shown].add({key: x * (1 if key == "cycles" else share) for key, x in work.items()})
    layers = [_layer(machine, name, work, means[name]) for name, work in busiest.items()]
    whole = _layer(machine, "", total := total_of(busiest), mean := total_of(means))
    networked = total[NETWORK] >= max(machine.demands(total).values())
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
        advice=_NETWORK if networked else machine.advice(Limit(whole.limit), total),
        mxu_utilization=whole.mxu_utilization,
        layers=layers,
        **(_energy(machine, mean, phase.chips, energy) if energy else {}),
    )
