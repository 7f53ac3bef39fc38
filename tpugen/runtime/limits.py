"""Names the engine that limits some work, by the same rule for a run and for an estimate."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from functools import reduce
from typing import Self

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.timing import FITTED
from tpugen.runtime.stats import Layer

MOVERS = (Queue.LOAD, Queue.STORE, Queue.WEIGHTS, Queue.MATMUL, Queue.DRAIN, Queue.VECTOR)
_INSTRUCTION_CYCLES = 1.2  # with the jumps and the loads that kernels have among them


class Work(dict[str, float]):
    """What some work comes to, summed over a chip's cores. What it lacks is 0.

    It has "cycles", "macs", the cycles that those take at "peak", "hbm_bytes", "sparse_bytes",
    "instructions" and "commands". Under a queue's name are the cycles in which its engine moves
    data, and under "link 0" and so on those of each link.
    """

    def __missing__(self, name: str) -> float:
        return 0

    def add(self, amounts: Mapping[str, float]) -> Self:
        for name, amount in amounts.items():
            self[name] += amount
        return self

    @classmethod
    def total(cls, parts: Iterable[Mapping[str, float]]) -> Self:
        return reduce(cls.add, parts, cls())


class Limit(StrEnum):
    """Of two that are equally busy, the first is named."""

    MXU = auto()
    HBM = auto()
    VECTOR = auto()
    WEIGHTS = auto()
    LINKS = auto()
    SPARSE = auto()
    SCALAR = auto()
    LATENCY = auto()


MEANINGS = {
    Limit.MXU: "the MXUs",
    Limit.HBM: "HBM",
    Limit.VECTOR: "the vector unit",
    Limit.WEIGHTS: "weights entering the MXUs",
    Limit.LINKS: "the links",
    Limit.SPARSE: "the SparseCores",
    Limit.SCALAR: "the scalar unit",
    Limit.LATENCY: "latency",
}


def demands(chip: Chip, work: Work, *, throttle: bool) -> dict[Limit, float]:
    """The cycles that each would take if nothing held it up. Latency has those that are left over
    even if they all took turns."""
    each = Work({name: x / chip.cores for name, x in work.items()})
    moved = work["hbm_bytes"] + work["sparse_bytes"]
    channel = moved * chip.clock_ghz / chip.hbm_gbps if throttle else 0
    # Behind narrow masters, a row takes several cycles.
    beats = max(8 * chip.port_bytes / (chip.axi.ports * chip.axi.data_width), 1)
    found: dict[Limit, float] = {
        Limit.MXU: max(each["matmul"], each["drain"]),
        Limit.HBM: max(beats * each["load"], beats * each["store"], channel),
        Limit.VECTOR: each["vector"],
        Limit.WEIGHTS: each["weights"],
        Limit.LINKS: max((x for name, x in work.items() if name.startswith("link ")), default=0),
        Limit.SPARSE: work["sparse"],
        Limit.SCALAR: _INSTRUCTION_CYCLES * each["instructions"]
        + (FITTED.command - 1) * each["commands"],
    }
    in_turn = sum(found.values()) - min(found[Limit.MXU], found[Limit.WEIGHTS])
    return found | {Limit.LATENCY: max(work["cycles"] - in_turn, 0)}


def limit_of(busy: Mapping[Limit, float]) -> Limit:
    return max(Limit, key=lambda engine: busy.get(engine, 0))


def layer_of(chip: Chip, name: str, work: Work, *, throttle: bool) -> Layer:
    cycles, limit = round(work["cycles"]), limit_of(demands(chip, work, throttle=throttle))
    share = float(work["peak"] / max(cycles, work["peak"], 1))
    moved = round(work["hbm_bytes"] + work["sparse_bytes"])
    return Layer(name, cycles, round(work["macs"]), share, moved, limit=limit)
