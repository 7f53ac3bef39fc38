"""What tpugen's own RTL would take: by a replay, or if there can be none, by the formulas.

Work that is too long to replay has a *sample* in its place. Each layer of that is then scaled by
what the formulas give for the whole, over what they give for the sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

from tpugen.analysis.formulas import Formulas, best_tiling
from tpugen.analysis.replay import account
from tpugen.analysis.totals import Account, add_up, scaled, total_of
from tpugen.analysis.work import Collective, Item, Matmul, Phase, Sample, Step
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.formats import Format
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels import ops
from tpugen.kernels.lang import KernelError, ProgramBuilder
from tpugen.kernels.ops.products import matmul_program
from tpugen.runtime.advice import advice_for
from tpugen.runtime.limits import Limit, Work, demands

# The limits of a replay.
_INSTRUCTIONS, _MOST_ITEMS, _MATMUL_STEPS, _MOST_FLITS = 5_000_000, 200, 256, 1 << 16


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

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self.chip, throttle=self.throttle)

    def demands(self, work: Work) -> dict[Limit, float]:
        return demands(self.chip, work, throttle=self.throttle)

    def advice(self, limit: Limit, work: Work) -> str:
        return advice_for(self.chip, limit, work, throttle=self.throttle)

    def account(self, phase: Phase) -> Account:
        try:
            if phase.sample:
                return Account(self._sampled(phase.steps, phase.sample(self.chip)))
            if len({x.item for x in phase.steps}) > _MOST_ITEMS:
                raise InputError(f"it has more than {_MOST_ITEMS} different layers")
            return Account(add_up(lru_cache(maxsize=None, typed=True)(self._alone), phase.steps))
        except InputError as error:
            reason = error.reason if isinstance(error, KernelError) else str(error)
            return Account(add_up(self._formulas.work, phase.steps), reason)

    def _replayed(self, sample: Sample) -> dict[str, Work]:
        settings = {"throttle": self.throttle, "budget": _INSTRUCTIONS}
        if not (found := account(self.chip, sample.program, sample.topology, **settings)):
            raise InputError(f"its replay needs its data, or over {_INSTRUCTIONS:,} instructions")
        return found

    def _sampled(self, steps: Sequence[Step], sample: Sample) -> Mapping[str, Work]:
        replayed = self._replayed(sample)
        if sample.steps is None:
            return replayed
        whole, part = (add_up(self._formulas.work, x) for x in (steps, sample.steps))
        found = {
            name: scaled(replayed.pop(name, Work()), work, part[name]) if name in part else work
            for name, work in whole.items()
        }
        return found | replayed

    def _alone(self, item: Item) -> Work:
        """A long one is cut down. It keeps its inner loops, and so mostly its formula's error."""
        if isinstance(item, Matmul):
            short = self._shortened(item._replace(copies=1))
            dtype = next(x for x in self.chip.dtypes if x.format is item.format)
            sample = Sample(matmul_program(self.chip, *short[:3], dtype, dtype))
        else:
            assert isinstance(item, Collective)
            short = item._replace(size=min(item.size, _MOST_FLITS * self.chip.link_width))
            sample = self._collective(short)
        return scaled(total_of(self._replayed(sample)), *map(self._formulas.work, (item, short)))

    def _shortened(self, x: Matmul) -> Matmul:
        while prod(steps := (tiling := best_tiling(self.chip, x)).steps) > _MATMUL_STEPS:
            longest = steps.index(max(steps))
            block = (tiling.block_m, tiling.block_k, tiling.block_n)[longest]
            x = x._replace(
                **{"mkn"[longest]: (x.m, x.k, x.n)[longest] - steps[longest] // 2 * block}
            )
        return x

    def _collective(self, x: Collective) -> Sample:
        p, chips = ProgramBuilder(self.chip, x.topology), x.topology.chips
        p._flights.room = self.chip.vmem  # as nothing runs beside it
        words = round_up(ceil_div(x.size, 4), chips if x.name == "all_to_all" else 1)
        result = {"all_gather": words * chips, "reduce_scatter": ceil_div(words, chips)}
        source = p.input("x", "float32" if self.chip.has_floats else "int32", [words])
        getattr(ops, x.name)(p, source, p.output("y", source.dtype, [result.get(x.name, words)]))
        return Sample(p.build(), x.topology)
