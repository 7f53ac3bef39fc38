"""Chips as their makers describe them: a peak, a bandwidth and a capacity."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tpugen.analysis.work import Attention, Collective, Item, Matmul, Stream
from tpugen.arch.chip import Chip
from tpugen.arch.cost import collective_cycles
from tpugen.arch.errors import InputError
from tpugen.arch.formats import BF16, FP8, Format
from tpugen.arch.generations import PUBLISHED_LINK_GBPS, published_peak

_USABLE_LINK = 0.9  # of a link's raw rate, as "How to Scale Your Model" measures


@dataclass(frozen=True)
class Roofline:
    """Each rate is per second. Without ``link_bytes``, collectives are left out."""

    name: str
    figures: str
    operations: Mapping[Format, float]
    bandwidth: float
    capacity: float
    link_bytes: float | None = None
    clock_hz: None = None

    def slowed(self, share: float) -> "Roofline":
        return replace(self, bandwidth=share * self.bandwidth)

    def seconds(self, item: Item) -> dict[str, float]:
        """How long each resource would take on its own."""
        match item:
            case Matmul(m, k, n, format, count):
                macs, moved = count * m * k * n, count * (m * k + k * n + m * n)
            case Attention(heads, queries, keys, depth, format):
                macs, moved = (
                    2 * heads * queries * keys * depth,
                    2 * heads * (queries + keys) * depth,
                )
            case Stream():
                return {"memory": (item.read_bytes + item.written_bytes) / self.bandwidth}
            case Collective(name, size, topology):
                on_each_link = collective_cycles(topology, 1, name, size)
                return {"communication": on_each_link / self.link_bytes if self.link_bytes else 0}
        return {
            "compute": 2 * macs / self.operations[format],
            "memory": moved * format.element_bytes / self.bandwidth,
        }


def published(chip: Chip) -> Roofline:
    if not (peak := published_peak(chip)):
        raise InputError(
            "published figures are for a preset at its true size, with nothing changed"
        )
    operations = {format: peak * 1e12 * rate for format, rate in chip.rates.items()}
    link = PUBLISHED_LINK_GBPS.get(chip.name, 0) * 1e9 * _USABLE_LINK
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
