"""What a run measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpugen.runtime.driver import Driver


@dataclass(frozen=True)
class Layer:
    """The part of a run that belongs to one label of its program."""

    name: str
    cycles: int
    macs: int
    mxu_utilization: float
    hbm_bytes: int
    limit: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Stats:
    """The last call's figures, from the chip's own counters. The model has no cycles.

    ``cycles`` runs from the start to the interrupt, program fetch included. ``macs`` leaves out
    padding. ``mxu_utilization`` is their share of the whole chip's peak for their types.
    ``build_seconds`` is 0 if the simulator was cached. ``counters`` add up ``core_counters``.
    ``tile_counters`` has the first SparseCore's tiles, then the second's, and so on.
    In a pod, ``link_counters`` has an entry for each link, which the model leaves at zero.
    ``rtl_hash`` and the versions in ``tools`` say what was simulated, and by what.
    ``layers`` shares the run among the program's labels, ``limit`` names the engine that bounds it,
    and ``advice`` what would help most. Those three need ``fast`` or ``verilator``.
    ``host_bytes`` is what the host wrote to HBM and read from it. ``copy_cycles`` come before
    ``cycles``: in them the chip copied DeviceArrays, which the other figures leave out.
    A chip with ``counters: false`` has no ``mxu_utilization``, and counts no MACs and no bytes.
    """

    cycles: int | None = None
    macs: int = 0
    mxu_utilization: float | None = None
    hbm_bytes: int = 0
    build_seconds: float = 0.0
    sim_seconds: float = 0.0
    counters: Mapping[str, int] = field(default_factory=dict[str, int])
    core_counters: Sequence[Mapping[str, int]] = ()
    tile_counters: Sequence[Mapping[str, int]] = ()
    rtl_hash: str | None = None
    tools: Mapping[str, str] = field(default_factory=dict[str, str])
    link_counters: Sequence[Mapping[str, int]] = ()
    layers: Sequence[Layer] = field(default=(), kw_only=True)
    host_bytes: int = field(default=0, kw_only=True)
    copy_cycles: int | None = field(default=None, kw_only=True)
    limit: str | None = field(default=None, kw_only=True)
    advice: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class PodStats(Stats):
    """The same for a pod: the slowest chip's ``cycles`` and ``limit``, and sums of the rest.

    After a collective, ``link_utilization`` is the fewest cycles that the links' raw width allows
    for it, over ``cycles``. ``chips`` has the figures of each.
    """

    link_utilization: float | None = None
    chips: Sequence[Stats] = ()


def combine(chips: Sequence[Stats], *, build: float, sim: float) -> PodStats:
    first, cycles = chips[0], max(chip.cycles or 0 for chip in chips)
    busy = sum((chip.mxu_utilization or 0) * (chip.cycles or 0) for chip in chips)
    slowest = max(chips, key=lambda chip: chip.cycles or 0)
    return PodStats(
        limit=slowest.limit,
        advice=slowest.advice,
        cycles=cycles or None,
        macs=sum(chip.macs for chip in chips),
        mxu_utilization=busy / (cycles * len(chips)) if first.mxu_utilization is not None else None,
        hbm_bytes=sum(chip.hbm_bytes for chip in chips),
        build_seconds=build,
        sim_seconds=sim,
        counters={name: sum(chip.counters[name] for chip in chips) for name in first.counters},
        core_counters=tuple(core for chip in chips for core in chip.core_counters),
        tile_counters=tuple(tile for chip in chips for tile in chip.tile_counters),
        link_counters=tuple(link for chip in chips for link in chip.link_counters),
        rtl_hash=first.rtl_hash,
        tools=first.tools,
        host_bytes=sum(chip.host_bytes for chip in chips),
        copy_cycles=first.copy_cycles and max(chip.copy_cycles or 0 for chip in chips),
        chips=tuple(chips),
    )


def measure(driver: Driver, *, timed: bool, sim: float, links: int = 0) -> Stats:
    """Reads the figures of the run that has just ended."""
    chip = driver.chip
    cores = tuple(driver.counters(core) for core in range(chip.cores))
    counters = {name: sum(core[name] for core in cores) for name in cores[0]}
    moved = ["hbm_read_bytes", "hbm_write_bytes"]
    for name in ("sparse_read_bytes", "sparse_write_bytes") if chip.sparsecores else ():
        counters[name] = driver.read(name)
        moved.append(name)
    cycles = driver.read("cycles") if timed else None
    macs = {format: counters.get(f"macs_{format.name}", 0) for format in chip.rates}
    busy = sum(count / chip.peak_macs(format) for format, count in macs.items())
    return Stats(
        cycles=cycles,
        macs=sum(macs.values()),
        mxu_utilization=busy / cycles if cycles and chip.counters else None,
        hbm_bytes=sum(counters.get(name, 0) for name in moved),
        sim_seconds=sim,
        counters=counters,
        core_counters=cores,
        tile_counters=tuple(map(driver.tile_counters, range(chip.sparsecores * chip.sparse_tiles))),
        link_counters=tuple(map(driver.link_counters, range(links))),
        rtl_hash=driver.backend.rtl_hash,
        tools=driver.backend.tools,
    )
