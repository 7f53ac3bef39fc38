"""A run's energy: the chip's own counters, times an energy for each event."""

from tpugen.analysis.energy.account import joules
from tpugen.analysis.energy.table import Table, load_table

__all__ = ["Table", "joules", "load_table"]
