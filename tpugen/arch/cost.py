"""The cost model: what a tiling of a matmul needs in VMEM and takes in cycles, and the least
that a collective takes.

It serves to choose between tilings. Reported cycles always come from a simulated chip.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from tpugen.arch.chip import Chip
from tpugen.arch.formats import Format
from tpugen.arch.routing import total_distance
from tpugen.arch.topology import UNPLUGGED, Topology
from tpugen.arch.units import ceil_div

HBM_LATENCY = 40

_DMA_LATENCY = HBM_LATENCY + 30  # from the issue of a command to its semaphore, less its rows
_HANDOVER = 20  # from one engine's last write to the next engine's first read
_STEP_CYCLES = 60  # for the scalar unit to issue a step's loads and its matmul
_BLOCK_CYCLES = 50  # and a drain and a store


@dataclass(frozen=True)
class Tiling:
    """A matmul of ``m`` by ``k`` by ``n``, cut into steps of one command each.

    Steps run over K innermost, and over M outermost if ``rows_outer``. An operand is loaded again
    whenever a loop moves that lies outside it or cuts it. Each has up to ``slots`` buffers.
    Weights that are ``transposed`` lie as N by K. An epilogue may load ``extras``.
    """

    chip: Chip
    format: Format
    m: int
    k: int
    n: int
    block_m: int
    block_k: int
    block_n: int
    rows_outer: bool
    slots: int
    transposed: bool = False
    extras: bool = False

    @cached_property
    def steps(self) -> tuple[int, int, int]:
        """The number of blocks along M, K and N."""
        blocks = ((self.m, self.block_m), (self.k, self.block_k), (self.n, self.block_n))
        along_m, along_k, along_n = (ceil_div(extent, block) for extent, block in blocks)
        return along_m, along_k, along_n

    @cached_property
    def loads(self) -> tuple[int, int]:
        """How many blocks of each operand are loaded."""
        along_m, along_k, along_n = self.steps
        every = along_m * along_k * along_n
        a_stays = along_k == 1 and (self.rows_outer or along_m == 1)
        b_stays = along_k == 1 and (not self.rows_outer or along_n == 1)
        return along_m if a_stays else every, along_n if b_stays else every

    @cached_property
    def vmem_bytes(self) -> int:
        each, (along_m, _, along_n) = self.format.element_bytes, self.steps
        counts = (*self.loads, along_m * along_n)
        k = min(self.block_k, self.k)
        sizes = (
            self.block_m * self.block_k * each,
            k * self.block_n * each,
            self.block_m * self.block_n * 4,
        )
        return sum(min(count, self.slots) * size for count, size in zip(counts, sizes, strict=True))

    @property
    def hbm_bytes(self) -> tuple[float, float]:
        """Those that it reads, and those that it writes."""
        (along_m, along_k, along_n), (of_a, of_b) = self.steps, self.loads
        elements = (self.m * of_a / along_m + self.n * of_b / along_n) * self.k / along_k
        return elements * self.format.element_bytes, 4 * self.m * self.n

    @property
    def cost(self) -> float:
        """Estimated cycles, plus a little for HBM traffic, to break ties."""
        steady, ends = self.times
        return max(steady.values()) + ends + 0.02 * self._load_cycles[2]

    @cached_property
    def _load_cycles(self) -> tuple[float, float, float]:
        """For a block of each operand, and for all blocks."""
        each, k, n = self.format.element_bytes, min(self.block_k, self.k), min(self.block_n, self.n)
        load_a = self.block_m * self._run_cycles(k * each, self.k * each)
        lines, length, pitch = (n, k, self.k) if self.transposed else (k, n, self.n)
        load_b = lines * self._run_cycles(length * each, pitch * each)
        return load_a, load_b, load_a * self.loads[0] + load_b * self.loads[1]

    @cached_property
    def times(self) -> tuple[dict[str, float], float]:
        """The cycles of the steady state if compute bounds it or memory does, and of its ends."""
        chip, each = self.chip, self.format.element_bytes
        along_m, along_k, along_n = self.steps
        blocks, depth = along_m * along_n, chip.tile_depth(self.format)
        k, n = min(self.block_k, self.k), min(self.block_n, self.n)

        # Reads of weights give way to activations in VMEM's banks, about one time in three.
        tile = max(chip.size, 1.5 * min(depth, k) * ceil_div(n * each, chip.row_bytes))
        last_rows = self.m - (along_m - 1) * self.block_m
        rows = (along_m - 1) * max(self.block_m, tile) + max(last_rows, tile)
        compute = rows * ceil_div(self.k, depth) * along_n

        load_a, load_b, loads = self._load_cycles
        store_row, drain_row = self._run_cycles(4 * n, 4 * self.n), ceil_div(n, chip.size)
        scalar = blocks * (along_k * _STEP_CYCLES + _BLOCK_CYCLES)

        # Banks and buffers bound the rate by the time that one of them takes to come round.
        array = chip.size * ((chip.adder_depth if chip.has_floats else 1) + 1) + _HANDOVER
        if self.extras and along_k > 1:  # then their loads, and all behind, await the last epilogue
            compute += (blocks - 1) * (array + _DMA_LATENCY + 2 * self.block_m * drain_row)
        banks = (compute + blocks * (array + _HANDOVER + self.block_m * drain_row)) / 2
        refills = (compute + loads + blocks * along_k * (_DMA_LATENCY + array)) / self.slots
        stores = blocks * (self.block_m * (drain_row + store_row) + _DMA_LATENCY) / self.slots

        share = min(ceil_div(count, chip.cores) / count for count in (along_m, along_n))
        steady = {
            "compute": share * max(compute, scalar, banks),
            "memory": share * max(loads, self.m * along_n * store_row, refills, stores),
        }
        ends = load_a + load_b + last_rows * (drain_row + store_row) + 2 * _DMA_LATENCY + array
        return steady, ends

    def _run_cycles(self, length: int, pitch: int) -> float:
        """The mean cycles to move ``length`` bytes, from multiples of ``pitch``."""

        def units(width: int) -> float:
            return (length + width - gcd(pitch, length, width)) / width

        axi = self.chip.axi
        return max(units(self.chip.row_bytes), units(axi.data_width // 8) / axi.ports)


def hbm_bytes_per_cycle(chip: Chip, *, throttle: bool) -> float:
    """What the cores' ports can read, or if it is less, what a throttled HBM can move."""
    ports = chip.cores * min(chip.row_bytes, chip.axi.ports * chip.axi.data_width // 8)
    return min(ports, chip.hbm_gbps / chip.clock_ghz) if throttle else ports


def collective_cycles(topology: Topology, link_width: int, name: str, size: int) -> float:
    """The fewest cycles that the links' raw width allows, for inputs of ``size`` bytes.

    All links together must carry the collective's traffic, and those of the chip that has fewest
    must carry its own.
    """
    chips, degrees = topology.chips, (topology.neighbours != UNPLUGGED).sum(axis=1)
    if chips == 1:
        return 0.0
    others = size * (chips - 1) / chips
    if name == "permute":  # to a neighbour
        return size / link_width
    own = {"all_reduce": size, "all_gather": others * chips}.get(name, others)
    total = chips * (2 * others if name == "all_reduce" else own)
    if name == "all_to_all":
        total = size / chips * total_distance(topology)
    return float(max(total / degrees.sum(), own / degrees.min()) / link_width)
