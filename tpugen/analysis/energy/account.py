"""Adds up a run's energy, part by part."""

from collections import defaultdict
from collections.abc import Mapping

from tpugen.analysis.energy.activity import Activity
from tpugen.analysis.energy.logic import REGIONS, logic_events
from tpugen.analysis.energy.memories import ram_byte, ram_traffic
from tpugen.analysis.energy.table import Table
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError

_PICO = 1e-12


def check_counters(chip: Chip) -> None:
    if not chip.counters:
        raise InputError(
            f"a run's energy comes from the performance counters, and chip {chip.name} has none; "
            "set counters to true"
        )


def joules(chip: Chip, counters: Mapping[str, int], cycles: int, table: Table) -> dict[str, float]:
    """The energy of each part that ``chip`` has, over a run of ``cycles``.

    ``counters`` are one chip's, as in ``Stats.counters``. One that is missing counts as 0.
    """
    run, parts = Activity(chip, counters, cycles), defaultdict[str, float](float)
    for region, energy in logic_joules(run, table).items():
        parts[REGIONS[region].part] += energy
    for part, depth, count in ram_traffic(run):
        parts[part] += _PICO * count * ram_byte(table, depth)
    parts["links"] += _PICO * table.cost({"byte.link": run.count("sent_bytes")})
    parts["HBM"] += _PICO * table.cost({"byte.hbm": run.core_hbm_bytes + run.sparse_hbm_bytes})
    optional = {"links": chip.links, "SparseCores": chip.sparsecores}
    return {part: energy for part, energy in parts.items() if optional.get(part, True)}


def counters_for(work: Mapping[str, float]) -> dict[str, int]:
    """What the counters would show after some work that has only been estimated."""
    named = {f"{queue}_busy": queue for queue in ("weights", "drain", "vector")}
    named |= {"hbm_read_bytes": "hbm_bytes", "sparse_read_bytes": "sparse_bytes"}
    found = {**work, **{counter: work.get(name, 0) for counter, name in named.items()}}
    found.setdefault("matmul_busy", max(work.get("matmul", 0), work.get("weights", 0)))
    return {name: round(x) for name, x in found.items()}


def logic_joules(run: Activity, table: Table) -> dict[str, float]:
    """By region."""
    scale = _PICO * table.logic_scale
    return {region: scale * table.cost(logic_events(region, run)) for region in REGIONS}
