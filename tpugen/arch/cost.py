"""The cost model: what a tiling of a matmul needs in VMEM and takes in cycles.

It serves to choose between tilings. Reported cycles always come from a simulated chip.
"""

from dataclasses import dataclass
from math import gcd

from tpugen.arch.chip import Chip
from tpugen.arch.formats import Format
from tpugen.arch.units import ceil_div, round_up

HBM_LATENCY = 40

_DMA_LATENCY = HBM_LATENCY + 30  # from the issue of a command to its semaphore, less its rows
_HANDOVER = 20  # from one engine's last write to the next engine's first read
_STEP_INSTRUCTIONS = 70  # scalar cycles to issue two loads and a matmul
_DRAIN_INSTRUCTIONS = 40  # and to issue a drain and a store


@dataclass(frozen=True)
class Tiling:
    """One core's share of a matmul, ``m`` by ``k`` by ``n``, cut into steps of one command each.

    Steps run over K, then N, then M. A resident operand is loaded once and kept: all of B, or A's
    current block of rows. Otherwise it streams through ``slots`` buffers. A finished block leaves
    in pieces of ``drain_rows``, through twice ``slots`` buffers.
    """

    chip: Chip
    format: Format
    m: int
    k: int
    n: int
    block_m: int
    block_k: int
    block_n: int
    drain_rows: int
    slots: int
    a_resident: bool
    b_resident: bool

    @property
    def steps(self) -> tuple[int, int, int]:
        """The number of blocks along M, K and N."""
        blocks = ((self.m, self.block_m), (self.k, self.block_k), (self.n, self.block_n))
        along_m, along_k, along_n = (ceil_div(extent, block) for extent, block in blocks)
        return along_m, along_k, along_n

    @property
    def buffers(self) -> dict[str, tuple[int, int, int]]:
        """For "a", "b" and "c": the number of buffers, the bytes of each, and of a line in it."""
        along_m, along_k, along_n = self.steps
        each = self.format.element_bytes
        a_count = min(along_m, 2) * along_k if self.a_resident else self.slots
        b_count = along_k * along_n if self.b_resident else self.slots
        shapes = {
            "a": (a_count, self.block_m, self.block_k * each),
            "b": (b_count, self.block_k, self.block_n * each),
            "c": (2 * self.slots, self.drain_rows, self.block_n * 4),
        }
        return {
            name: (count, round_up(lines * pitch, self.chip.row_bytes), pitch)
            for name, (count, lines, pitch) in shapes.items()
        }

    @property
    def vmem_bytes(self) -> int:
        return sum(count * size for count, size, _ in self.buffers.values())

    @property
    def cost(self) -> float:
        """Estimated cycles, plus a little for HBM traffic, to break ties."""
        chip, each = self.chip, self.format.element_bytes
        along_m, along_k, along_n = self.steps
        blocks, depth = along_m * along_n, chip.tile_depth(self.format)
        k, n = min(self.block_k, self.k), min(self.block_n, self.n)

        tile = max(chip.size, min(depth, k) * ceil_div(n * each, chip.row_bytes))
        last_rows = self.m - (along_m - 1) * self.block_m
        rows = (along_m - 1) * max(self.block_m, tile) + max(last_rows, tile)
        compute = rows * ceil_div(self.k, depth) * along_n

        load_a = self.block_m * self._run_cycles(k * each, self.k * each)
        load_b = k * self._run_cycles(n * each, self.n * each)
        loads = along_k * (
            load_a * (along_m if self.a_resident else blocks)
            + load_b * (along_n if self.b_resident else blocks)
        )
        store_row = self._run_cycles(4 * n, 4 * self.n)
        pieces = ceil_div(self.block_m, self.drain_rows)
        scalar = blocks * (along_k * _STEP_INSTRUCTIONS + pieces * _DRAIN_INSTRUCTIONS)

        # Buffers and accumulator banks bound the rate by the time that one takes to come round.
        array = chip.size * ((chip.adder_depth if chip.has_floats else 1) + 1)
        array += _HANDOVER
        drain_row = ceil_div(n, chip.size)
        banks = (compute + blocks * (array + _HANDOVER + self.block_m * drain_row)) / 2
        buffers = 0.0
        if not (self.a_resident and self.b_resident):
            buffers = (compute + loads + blocks * along_k * (_DMA_LATENCY + array)) / self.slots

        # Until the first block is done, nothing is resident yet.
        warm_up = (along_k - 1) * max(load_a + load_b - compute / blocks / along_k, 0)
        head = load_a + load_b
        tail = last_rows * max(drain_row, store_row) + min(self.drain_rows, last_rows) * drain_row
        steady = max(compute + warm_up, loads, self.m * along_n * store_row, scalar, banks, buffers)
        return head + steady + tail + 2 * _DMA_LATENCY + array + 0.02 * loads

    def _run_cycles(self, length: int, pitch: int) -> float:
        """The mean cycles to move ``length`` bytes, from multiples of ``pitch``."""

        def units(width: int) -> float:
            return (length + width - gcd(pitch, length, width)) / width

        axi = self.chip.axi
        return max(units(self.chip.row_bytes), units(axi.data_width // 8) / axi.ports)
