"""A run's energy: the chip's own counters, times an energy for each event."""

from tpugen.analysis.energy.account import check_counters, counters_for, joules
from tpugen.analysis.energy.table import Table, TableSpec, load_table, table_for

__all__ = [
    "Table",
    "TableSpec",
    "check_counters",
    "counters_for",
    "joules",
    "load_table",
    "table_for",
]
