"""Chips as their makers describe them: a peak, a bandwidth and a capacity."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

from tpugen.analysis.totals import Account, add_up
from tpugen.analysis.work import (
    NETWORK,
    Attention,
    Collective,
    Item,
    Matmul,
    Phase,
    Stream,
    Transfer,
    product_work,
)
from tpugen.arch.chip import Chip
from tpugen.arch.cost import collective_cycles
from tpugen.arch.errors import InputError
from tpugen.arch.formats import BF16, FP8, Format
from tpugen.arch.generations import PUBLISHED_LINK_GBPS, published_peak
from tpugen.runtime.limits import Limit, Work

_USABLE_LINK = 0.9  # of a link's raw rate, as "How to Scale Your Model" measures
_ADVICE = {
    Limit.MXU: "take more chips, or a narrower type",
    Limit.HBM: "take a larger batch, or more chips to share the weights",
    Limit.LINKS: "give each chip more work",
}


@dataclass(frozen=True)
class Roofline:
    """Each rate is per second. Without ``link_bytes``, collectives take no time."""

    name: str
    figures: str
    operations: Mapping[Format, float]
    bandwidth: float
    capacity: float
    link_bytes: float = inf
    clock_hz: None = None

    def slowed(self, share: float) -> "Roofline":
        return replace(self, bandwidth=share * self.bandwidth)

    def account(self, phase: Phase) -> Account:
        """With no clock, its work counts seconds in place of cycles."""
        return Account(add_up(self.work, phase.steps), "the figures are a roofline")

    def demands(self, work: Work) -> dict[Limit, float]:
        return {
            Limit.MXU: work["peak"],
            Limit.HBM: work["hbm_bytes"] / self.bandwidth,
            Limit.LINKS: max(work["link 0"], work[NETWORK]),
        }

    def advice(self, limit: Limit, work: Work) -> str:
        return _ADVICE[limit]

    def work(self, item: Item) -> Work:
        work = Work()
        match item:
            case Matmul(m, k, n, format, count):
                work.add(product_work(format, count * m * k * n, self.operations[format] / 2))
                work["hbm_bytes"] = count * (item.weight_bytes + m * (k + n) * format.element_bytes)
            case Attention(format=format):
                work.add(product_work(format, item.macs, self.operations[format] / 2))
                work["hbm_bytes"] = sum(item.hbm_bytes)
            case Stream():
                work["hbm_bytes"] = item.read_bytes + item.written_bytes
            case Collective(name, size, topology):
                work["link 0"] = collective_cycles(topology, 1, name, size) / self.link_bytes
            case Transfer(seconds):
                work[NETWORK] = seconds
        work["cycles"] = max(self.demands(work).values())
        return work


def published(chip: Chip) -> Roofline:
    if not (peak := published_peak(chip)):
        raise InputError(
            "published figures are for a preset at its true size, with nothing changed"
        )
    operations = {format: peak * 1e12 * rate for format, rate in chip.rates.items()}
    link = PUBLISHED_LINK_GBPS.get(chip.name, inf) * 1e9 * _USABLE_LINK
    # Google's totals for a pod count a chip's GiB as GB.
    return Roofline(
        chip.name, "published", operations, chip.hbm_gbps * 1e9, (chip.hbm >> 30) * 1e9, link
    )


# FP8 TFLOPS, GB/s and GB, as the press gives them. bf16 is assumed to run at half the rate.
OTHER_CHIPS = {
    name: Roofline(
        name, "press, unverified", {FP8: peak * 1e12, BF16: peak * 5e11}, speed * 1e9, room * 1e9
    )
    for name, (peak, speed, room) in {
        "b200": (4500, 8000, 192),
        "r200": (17500, 22000, 288),
        "m5-max": (140, 614, 128),
        "m5-ultra": (280, 1200, 512),
    }.items()
}
