"""What whole kernels cost by the timing model: a tiling of a matmul, attention, a collective."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tpugen.arch import timing
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.formats import BF16, Format
from tpugen.arch.packed import Packed
from tpugen.arch.routing import total_distance
from tpugen.arch.timing import DMA_LATENCY, side_by_side
from tpugen.arch.topology import UNPLUGGED, Topology
from tpugen.arch.units import ceil_div

_STEP_CYCLES = 60  # for the scalar unit to issue a step's loads and its matmul
_BLOCK_CYCLES = 50  # and a drain and a store
_PANEL_CYCLES = 30  # and each further panel's command


_SHARING = 4  # so long must a step be, for the scalar unit to give a task its turn


def _cut(extent: int, block: int) -> list[tuple[int, int]]:
    """The count and the size of the blocks before the last, and of the last."""
    whole, rest = divmod(extent - 1, block)
    return [(whole, block), (1, rest + 1)]


class _Product(NamedTuple):
    chip: Chip
    format: Format
    m: int
    k: int
    n: int
    transposed: bool
    packed: Packed | None
    epilogue: float

    @lru_cache(maxsize=1 << 12)  # noqa: B019, as a search asks again for each K and each order
    def cycles(self, block_m: int, block_n: int) -> tuple[Sequence[float], Sequence[float]]:
        """Those of the MXUs, the vector unit and a bank: for all blocks, and for a whole one."""
        heights, widths = _cut(self.m, block_m), _cut(self.n, block_n)
        blocks = [(i * j, self._block(m, n)) for i, m in heights for j, n in widths]
        return [sum(count * x[n] for count, x in blocks) for n in range(3)], blocks[0][1]

    def _block(self, m: int, n: int) -> tuple[float, float, float]:
        chip, form = self.chip, {"transposed": self.transposed, "packed": self.packed}
        return (
            timing.product_cycles(chip, self.format, m, self.k, n, **form),
            timing.vector_cycles(chip, m, n, self.epilogue),
            timing.bank_cycles(chip, m, n),
        )


@dataclass(frozen=True)
class Tiling:
    """A matmul of ``m`` by ``k`` by ``n``, cut into steps of one command each.

    Steps run over K innermost, and over M outermost if ``rows_outer``. An operand is loaded again
    whenever a loop moves that lies outside it or cuts it. Each has up to ``slots`` buffers.
    Weights lie as K by N, unless ``transposed`` or ``packed``. An ``epilogue`` takes so many
    bundles for each vector. Activations and results that ``stay`` in VMEM need no buffer or DMA.
    Other activations that are ``near`` come from VMEM, whose banks they must share with the MXUs.
    Other results that are ``near`` go to VMEM, by the queue that also loads.
    One that is ``shared`` has a task under it, which needs the scalar unit too.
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
    epilogue: float = 0
    stay: tuple[bool, bool] = (False, False)
    near: tuple[bool, bool] = (False, False)
    shared: bool = False
    packed: Packed | None = None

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
        k, sums = min(self.block_k, self.k), self.block_m * self.block_n * 4
        buffers = (
            (self.loads[0], self.block_m * self.block_k * each * (not self.stay[0])),
            (self.loads[1], self._column_bytes(k) * self.block_n),
            (along_m * along_n, sums * (not self.stay[1])),
            (min(along_m * along_n, 2), sums * bool(self.epilogue)),
        )
        return sum(min(count, self.slots) * size for count, size in buffers)

    @property
    def hbm_bytes(self) -> tuple[float, float]:
        """Those that it reads, and those that it writes."""
        (along_m, along_k, along_n), (of_a, of_b) = self.steps, self.loads
        of_a *= not self.stay[0]
        read = self.m * self.k * self.format.element_bytes * of_a / along_m
        read += self.n * self._column_bytes(self.k) * of_b / along_n
        return read / along_k, 4 * self.m * self.n * (not self.stay[1])

    def _column_bytes(self, k: int) -> int:
        return self.packed.lines(k) if self.packed else k * self.format.element_bytes

    @property
    def cost(self) -> float:
        """Estimated cycles, plus a little for HBM traffic, to break ties."""
        steady, ends = self.times
        load_a, _, loads = self._load_cycles
        crowding = timing.FITTED.sharing * load_a * self.loads[0] * self.near[0]
        slack, bound = sorted(steady.values())
        # Behind a narrow port, loads that are nearly as busy as the MXUs keep holding them up.
        narrow = self.chip.port_bytes < self.chip.row_bytes
        waiting = timing.FITTED.sharing * slack * (slack / bound) ** 4 * narrow
        return bound + waiting + ends + crowding + 0.02 * loads

    @cached_property
    def _load_cycles(self) -> tuple[float, float, float]:
        """For a block of each operand, and for all blocks."""
        each, k, n = self.format.element_bytes, min(self.block_k, self.k), min(self.block_n, self.n)
        load_a = self.block_m * self._run_cycles(k * each, self.k * each) * (not self.stay[0])
        load_a *= timing.FITTED.copy_conflicts if self.near[0] else 1
        lines, length, pitch = (n, k, self.k) if self.transposed else (k, n, self.n)
        lines, each = (self.packed.lines(k), 1) if self.packed else (lines, each)
        load_b = lines * self._run_cycles(length * each, pitch * each)
        return load_a, load_b, load_a * self.loads[0] + load_b * self.loads[1]

    @cached_property
    def times(self) -> tuple[dict[str, float], float]:
        """The cycles of the steady state if compute bounds it or memory does, and of its ends."""
        chip, (along_m, along_k, along_n) = self.chip, self.steps
        blocks, n = along_m * along_n, min(self.block_n, self.n)
        last_rows = self.m - (along_m - 1) * self.block_m

        product = _Product(
            chip, self.format, self.m, self.k, self.n, self.transposed, self.packed, self.epilogue
        )
        (compute, vector, draining), (multiplying, finishing, _) = product.cycles(self.block_m, n)
        load_a, load_b, loads = self._load_cycles
        store_row = self._run_cycles(4 * n, 4 * self.n) * (not self.stay[1])
        loads += self.m * along_n * store_row * timing.FITTED.copy_conflicts * self.near[1]
        drain_row = timing.draining_cycles(chip, self.block_m, n) / self.block_m
        panels = (ceil_div(n, chip.columns) - 1) * _PANEL_CYCLES
        scalar = along_k * (_STEP_CYCLES + panels) + _BLOCK_CYCLES * (1 + bool(self.epilogue))
        scalar = blocks * (scalar + panels) * (_SHARING if self.shared else 1)

        # Banks and buffers bound the rate by the time that one of them takes to come round.
        array = timing.array_latency(chip)
        banks = (compute + draining) / 2
        refills = (compute + loads + blocks * along_k * (DMA_LATENCY + array)) / self.slots
        leaving = blocks * (self.block_m * (drain_row + store_row) + DMA_LATENCY) + vector

        # If the first weights come for free, it is the last that hold up the end.
        reuse = along_m if along_k == 1 and not self.rows_outer else 1
        loads += multiplying / along_k * reuse * self.stay[0]

        share = min(ceil_div(count, chip.cores) / count for count in (along_m, along_n))
        stores = self.m * along_n * store_row
        steady = {
            "compute": share * max(side_by_side(compute, vector), scalar, banks),
            "memory": share * max(loads, stores, refills, leaving / self.slots),
        }
        # Beside activations that stay, the first weights come while the kernel before is at work.
        ends = load_a + load_b * (not self.stay[0]) + 2 * DMA_LATENCY + array
        ends += last_rows * (drain_row + store_row)
        return steady, ends + min(multiplying, finishing)

    def _run_cycles(self, length: int, pitch: int) -> float:
        return timing.hbm_run_cycles(self.chip, length, pitch, length)


@dataclass(frozen=True)
class Attending:
    """``rows`` queries of one head against a block of ``keys``.

    A row's weights are added up by the vector unit, or else ``by_mxus``, as a product with ones.
    """

    chip: Chip
    rows: int
    keys: int
    depth: int
    width: int
    by_mxus: bool

    @classmethod
    def best(cls, chip: Chip, rows: int, keys: int, depth: int, width: int) -> "Attending":
        choices = (cls(chip, rows, keys, depth, width, by_mxus) for by_mxus in (False, True))
        return min(choices, key=lambda x: x.cycles)

    @property
    def cycles(self) -> float:
        """Among others, whose work overlaps it."""
        products, draining, vector = self._times
        return max(side_by_side(products, vector), (products + draining) / ACCUMULATOR_BANKS)

    @property
    def alone(self) -> float:
        """From its first product to its result."""
        return sum(self._times) + 3 * timing.FITTED.vector

    @property
    def lanes(self) -> float:
        """The vector unit's cycles."""
        return self._times[2]

    @cached_property
    def _times(self) -> tuple[float, float, float]:
        chip, rows, keys = self.chip, self.rows, self.keys
        shapes = [(self.depth, keys, True), (keys, self.width, False)]
        shapes += [(keys, 1, True)] * self.by_mxus
        products = sum(
            timing.product_cycles(chip, BF16, rows, k, n, transposed=transposed)
            for k, n, transposed in shapes
        )
        draining = sum(timing.bank_cycles(chip, rows, n) for _, n, _ in shapes)
        # The highest score, the weights and the result each take a pass.
        reductions = timing.across_lanes(chip) * (2 - self.by_mxus)
        vector = timing.vector_cycles(chip, rows, keys, 3.5 if self.by_mxus else 4, reductions)
        return products, draining, vector + timing.vector_cycles(chip, rows, self.width, 2, 1)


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
