"""What each item would take of tpugen's own RTL, by the timing model's formulas."""

from functools import lru_cache

from tpugen.analysis.work import (
    NETWORK,
    Attention,
    Collective,
    Item,
    Matmul,
    Stream,
    Transfer,
    product_work,
)
from tpugen.arch import timing
from tpugen.arch.chip import Chip
from tpugen.arch.cost import Attending, Tiling, collective_cycles
from tpugen.arch.errors import InputError
from tpugen.arch.formats import BF16
from tpugen.arch.units import ceil_div
from tpugen.kernels.ops.products import tilings
from tpugen.kernels.ops.tiled_attention import most_keys
from tpugen.runtime.limits import Work

_KERNEL_CYCLES = 330  # from the end of one small kernel to the end of the next
_INDEX_CYCLES, _INDEX_INSTRUCTIONS = 45, 25
_SOFTMAX_STEPS = 20  # in integers
_LINK_SHARES, _HOP_CYCLES = {"all_reduce": 0.9, "all_to_all": 0.6}, 120


def best_tiling(chip: Chip, x: Matmul) -> Tiling:
    shape = x.format, [x.m], x.k, x.n, x.transposed, x.epilogue
    if not (best := next(tilings(chip, *shape, packed=x.packed), None)):
        raise InputError(f"the VMEM of {chip.name} cannot hold the smallest blocks of a matmul")
    return best


class Formulas:
    def __init__(self, chip: Chip, *, throttle: bool) -> None:
        self._chip, self._throttle = chip, throttle
        self.work = lru_cache(maxsize=None, typed=True)(self._work)

    def _work(self, item: Item) -> Work:
        match item:
            case Matmul():
                return self._matmul(item)
            case Attention():
                return self._attention(item)
            case Stream():
                return self._stream(item)
            case Collective():
                return self._collective(item)
            case Transfer(seconds):
                return Work(
                    dict.fromkeys(("cycles", NETWORK), seconds * self._chip.clock_ghz * 1e9)
                )

    def _kernel(self, busy: float, ends: float, lanes: float, read: float, written: float) -> Work:
        """Ports read and write at once, but a throttled HBM has one channel."""
        chip = self._chip
        ports, channel = (
            timing.hbm_bytes_per_cycle(chip, throttle=x) for x in (False, self._throttle)
        )
        moving = max(max(read, written) / ports, (read + written) / channel * (channel < ports))
        row = chip.port_bytes * chip.hbm_channels
        found = {"cycles": max(busy, moving) + ends, "hbm_bytes": read + written}
        found |= {"load": read / row, "store": written / row}
        return Work(found | {"vector": lanes / timing.FITTED.vector_conflicts})

    def _stream(self, x: Stream) -> Work:
        lanes, cores = timing.vector_cycles(self._chip, x.rows, x.length, x.steps), self._chip.cores
        busy = max(lanes, _INDEX_CYCLES * x.indices) / cores
        found = self._kernel(busy, _KERNEL_CYCLES, lanes, x.read_bytes, x.written_bytes)
        found.add({"instructions": _INDEX_INSTRUCTIONS * x.indices, "commands": x.indices})
        return found

    def _product(self, x: Matmul, passes: float) -> dict[str, float]:
        """Its weights enter the MXUs in each of the ``passes``."""
        chip, form = self._chip, {"transposed": x.transposed, "packed": x.packed}
        tiles = x.copies * ceil_div(x.k, chip.tile_depth(x.format)) * ceil_div(x.n, chip.columns)
        width = min(x.n, chip.columns)
        return {
            "matmul": tiles * timing.rows_each(chip, x.m, width),
            "weights": tiles * passes * timing.tile_reads(chip, x.format, x.k, width, **form),
            "drain": x.copies * timing.draining_cycles(chip, x.m, x.n),
            **product_work(x.format, x.copies * x.m * x.k * x.n, chip.peak_macs(x.format)),
        }

    def _matmul(self, x: Matmul) -> Work:
        cores = self._chip.cores
        by_batch = cores > 1 and x.copies % cores == 0
        chip = self._chip.model_copy(update={"cores": 1}) if by_batch else self._chip
        tiling, turns = best_tiling(chip, x), x.copies / (cores if by_batch else 1)
        (steady, ends), (read, written) = tiling.times, tiling.hbm_bytes
        lanes = x.copies * timing.vector_cycles(chip, x.m, x.n, x.epilogue)
        moved = x.copies * read, x.copies * written
        found = self._kernel(max(steady.values()) * turns, ends, lanes, *moved)
        found.add(self._product(x, tiling.steps[0]))
        return found

    def _attention(self, x: Attention) -> Work:
        chip, blocks = self._chip, ceil_div(x.keys, most_keys(self._chip))
        format = BF16 if BF16 in chip.rates else x.format
        scores = Matmul(x.queries, x.depth, x.keys, format, x.heads, transposed=True)
        sums = Matmul(x.queries, x.keys, x.width, format, x.heads)
        if format is not BF16:  # which the fused kernel needs
            count = x.heads * x.queries * x.keys
            softmax = Stream(x.heads * x.queries, x.keys, _SOFTMAX_STEPS, 4 * count, count)
            return Work.total(map(self.work, (scores, softmax, sums)))
        block = Attending.best(chip, x.queries, ceil_div(x.keys, blocks), x.depth, x.width)
        busy = x.heads * max(blocks * block.cycles, 2 * _KERNEL_CYCLES) / chip.cores
        found = self._kernel(busy, _KERNEL_CYCLES, x.heads * blocks * block.lanes, *x.hbm_bytes)
        for product in (scores, sums):
            found.add(self._product(product, 1))
        return found

    def _collective(self, x: Collective) -> Work:
        width, extents = self._chip.link_width, x.topology.extents
        wires = collective_cycles(x.topology, width, x.name, x.size)
        hops = 1 if x.name == "permute" else sum(extent - 1 for extent in extents)
        latency = (2 if x.name == "all_reduce" else 1) * hops * _HOP_CYCLES + _KERNEL_CYCLES
        sent = wires * width * (1 if x.name == "permute" else 2 * len(extents))
        busy = wires / _LINK_SHARES.get(x.name, 0.85)
        return Work({"cycles": busy + latency, "link 0": busy, "sent_bytes": sent})
