"""What a chip did in a run, as far as its counters tell."""

from collections.abc import Mapping
from dataclasses import dataclass

from tpugen.arch.chip import Chip
from tpugen.arch.formats import Format
from tpugen.arch.widths import vector_pipes


@dataclass(frozen=True)
class Activity:
    """``counters`` are summed over the chip's cores, as is every figure here but ``cycles``."""

    chip: Chip
    counters: Mapping[str, int]
    cycles: int

    def count(self, *names: str) -> int:
        return sum(self.counters.get(name, 0) for name in names)

    def working(self, queue: str) -> int:
        """The cycles in which the queue's engine had a command, and was not held up."""
        return max(self.count(f"{queue}_busy") - self.count(f"{queue}_stalled"), 0)

    def macs(self, format: Format) -> int:
        return self.count(f"macs_{format.name}")

    @property
    def core_cycles(self) -> int:
        return self.chip.cores * self.cycles

    @property
    def sums(self) -> float:
        """The useful sums that left the foot of a column."""
        return sum(self.macs(format) / self.chip.tile_depth(format) for format in self.chip.rates)

    @property
    def core_hbm_bytes(self) -> int:
        return self.count("hbm_read_bytes", "hbm_write_bytes")

    @property
    def sparse_hbm_bytes(self) -> int:
        return self.count("sparse_read_bytes", "sparse_write_bytes")

    @property
    def pipe_steps(self) -> int:
        return vector_pipes(self.chip) * self.working("vector")

    @property
    def matrix_bytes(self) -> float:
        """Those that VMEM's ports move for the MXUs: activations, weights and drained sums."""
        chip = self.chip
        rows = chip.mxu_ports * (chip.weight_rows * self.working("weights") + self.working("drain"))
        return chip.port_bytes * (self.sums / chip.columns + rows)

    @property
    def vmem_bytes(self) -> float:
        """Those that all of its ports move.

        No counter has a routine's loads and stores, so each step is taken to make one. A chip is
        taken to receive as much as it sends.
        """
        copied = self.core_hbm_bytes + 2 * self.count("sent_bytes")
        return self.matrix_bytes + self.chip.port_bytes * self.pipe_steps + copied
