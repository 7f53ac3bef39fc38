"""What tpugen's own RTL would take: by formulas, or where that is quick enough, by a replay."""

from dataclasses import dataclass
from math import prod

from tpugen.analysis.replay import replay
from tpugen.analysis.work import Attention, Collective, Item, Matmul, Stream
from tpugen.arch.chip import Chip
from tpugen.arch.cost import Attending, Tiling, collective_cycles
from tpugen.arch.errors import InputError
from tpugen.arch.formats import Format
from tpugen.arch.timing import hbm_bytes_per_cycle, vector_cycles
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels import ops
from tpugen.kernels.lang import ProgramBuilder
from tpugen.kernels.ops.products import matmul_program, tilings
from tpugen.kernels.ops.tiled_attention import most_keys
from tpugen.kernels.program import Program

_KERNEL_CYCLES = 330  # from the end of one small kernel to the end of the next
_LINK_SHARES, _HOP_CYCLES = {"all_reduce": 0.9, "all_to_all": 0.6}, 120
# The limits of a replay. The last is in flits.
_INSTRUCTIONS, _MATMUL_STEPS, _MOST_CHIPS, _LONGEST_SHARD = 1_500_000, 256, 64, 1 << 16


@dataclass(frozen=True)
class Simulated:
    chip: Chip
    throttle: bool
    figures = "RTL"

    @property
    def name(self) -> str:
        return self.chip.name

    @property
    def clock_hz(self) -> float:
        return self.chip.clock_ghz * 1e9

    @property
    def capacity(self) -> float:
        return self.chip.hbm

    @property
    def operations(self) -> dict[Format, float]:
        return {f: 2 * self.chip.peak_macs(f) * self.clock_hz for f in self.chip.rates}

    def seconds(self, item: Item) -> dict[str, float]:
        """How long it takes if each resource in turn is what bounds it."""
        match item:
            case Matmul():
                cycles = self._matmul(item)
            case Stream():
                cycles = self._stream(item)
            case Attention():
                cycles = self._attention(item)
            case Collective(name, size, topology):
                cycles = {"communication": self._collective(name, size, topology)}
        return {bound: count / self.clock_hz for bound, count in cycles.items()}

    def replayed(self, program: Program, topology: Topology = LONE_CHIP) -> float | None:
        """Its seconds, unless it is too long."""
        cycles = replay(self.chip, program, topology, throttle=self.throttle, budget=_INSTRUCTIONS)
        return cycles and cycles / self.clock_hz

    def correction(self, item: Item) -> float:
        """What a replay gives for a plain matmul or a collective, over what the formulas give.

        A long one is cut down first. It keeps its inner loops, and so mostly its formula's error.
        """
        try:
            if isinstance(item, Collective) and item.name != "permute":
                if item.topology.chips > _MOST_CHIPS:
                    return 1
                item = item._replace(size=min(item.size, _LONGEST_SHARD * self.chip.link_width))
                seconds = self.replayed(self._collective_program(item), item.topology)
            elif isinstance(item, Matmul) and item == Matmul(*item[:4]):
                dtype = next(x for x in self.chip.dtypes if x.format is item.format)
                item = self._shortened(item)
                seconds = self.replayed(matmul_program(self.chip, *item[:3], dtype, dtype))
            else:
                return 1
        except InputError:  # it is too large for one program
            return 1
        return seconds / max(self.seconds(item).values()) if seconds else 1

    def _shortened(self, x: Matmul) -> Matmul:
        while prod(steps := (tiling := _best_tiling(self.chip, x)).steps) > _MATMUL_STEPS:
            longest = steps.index(max(steps))
            block = (tiling.block_m, tiling.block_k, tiling.block_n)[longest]
            x = x._replace(
                **{"mkn"[longest]: (x.m, x.k, x.n)[longest] - steps[longest] // 2 * block}
            )
        return x

    def _collective_program(self, x: Collective) -> Program:
        p, chips = ProgramBuilder(self.chip, x.topology), x.topology.chips
        words = round_up(ceil_div(x.size, 4), chips if x.name == "all_to_all" else 1)
        result = {"all_gather": words * chips, "reduce_scatter": ceil_div(words, chips)}
        source = p.input("x", "float32" if self.chip.has_floats else "int32", [words])
        getattr(ops, x.name)(p, source, p.output("y", source.dtype, [result.get(x.name, words)]))
        return p.build()

    def _collective(self, name: str, size: int, topology: Topology) -> float:
        wires = collective_cycles(topology, self.chip.link_width, name, size)
        hops = 1 if name == "permute" else sum(extent - 1 for extent in topology.extents)
        rounds = 2 if name == "all_reduce" else 1
        return wires / _LINK_SHARES.get(name, 0.85) + rounds * hops * _HOP_CYCLES + _KERNEL_CYCLES

    def _moving(self, read: float, written: float) -> float:
        """Ports read and write at once, but a throttled HBM has one channel."""
        ports, channel = (
            hbm_bytes_per_cycle(self.chip, throttle=x) for x in (False, self.throttle)
        )
        return max(max(read, written) / ports, (read + written) / channel * (channel < ports))

    def _matmul(self, x: Matmul) -> dict[str, float]:
        cores = self.chip.cores
        by_batch = cores > 1 and x.copies % cores == 0
        chip = self.chip.model_copy(update={"cores": 1}) if by_batch else self.chip
        tiling, turns = _best_tiling(chip, x), x.copies / (cores if by_batch else 1)
        steady, ends = tiling.times
        memory = self._moving(*(x.copies * moved for moved in tiling.hbm_bytes))
        return {
            "compute": steady["compute"] * turns + ends,
            "memory": max(steady["memory"] * turns, memory) + ends,
        }

    def _stream(self, x: Stream) -> dict[str, float]:
        cycles = vector_cycles(self.chip, x.rows, x.length, x.steps) / self.chip.cores
        return {
            "compute": cycles + _KERNEL_CYCLES,
            "memory": self._moving(x.read_bytes, x.written_bytes) + _KERNEL_CYCLES,
        }

    def _attention(self, x: Attention) -> dict[str, float]:
        chip, blocks = self.chip, ceil_div(x.keys, most_keys(self.chip))
        block = Attending.best(chip, x.queries, ceil_div(x.keys, blocks), x.depth, x.depth)
        each = max(blocks * block.cycles, 2 * _KERNEL_CYCLES)
        line = x.heads * x.depth * x.format.element_bytes
        return {
            "compute": x.heads * each / chip.cores + _KERNEL_CYCLES,
            "memory": self._moving(line * (x.queries + 2 * x.keys), line * x.queries)
            + _KERNEL_CYCLES,
        }


def _best_tiling(chip: Chip, x: Matmul) -> Tiling:
    if not (best := next(tilings(chip, x.format, [x.m], x.k, x.n, x.transposed, x.epilogue), None)):
        raise InputError(f"the VMEM of {chip.name} cannot hold the smallest blocks of a matmul")
    return best
