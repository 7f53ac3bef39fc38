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


def joules(chip: Chip, counters: Mapping[str, int], cycles: int, table: Table) -> dict[str, float]:
    """The energy of each part that ``chip`` has, over a run of ``cycles``.

    ``counters`` are one chip's, as in ``Stats.counters``. One that is missing counts as 0.
    """
    if not chip.counters:
        raise InputError(
            f"energy comes from the performance counters, and chip {chip.name} has none; "
            "set counters to true"
        )
    run, parts = Activity(chip, counters, cycles), defaultdict[str, float](float)
    for region, energy in logic_joules(run, table).items():
        parts[REGIONS[region].part] += energy
    for part, depth, count in ram_traffic(run):
        parts[part] += _PICO * count * ram_byte(table, depth)
    parts["links"] += _PICO * table.cost({"byte.link": run.count("sent_bytes")})
    parts["HBM"] += _PICO * table.cost({"byte.hbm": run.core_hbm_bytes + run.sparse_hbm_bytes})
    optional = {"links": chip.links, "SparseCores": chip.sparsecores}
    return {part: energy for part, energy in parts.items() if optional.get(part, True)}


def logic_joules(run: Activity, table: Table) -> dict[str, float]:
    """By region."""
    scale = _PICO * table.logic_scale
    return {region: scale * table.cost(logic_events(region, run)) for region in REGIONS}
