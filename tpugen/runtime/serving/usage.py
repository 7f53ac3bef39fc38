"""What the steps of a language model have taken."""

from dataclasses import dataclass, field

from tpugen.runtime.stats import Stats


@dataclass
class Usage:
    """The lists have an item for each step of decoding. The golden model has no cycles.

    ``hbm_rate`` is the bytes that all chips can read in a cycle.
    """

    clock_ghz: float
    hbm_rate: float
    prefill_cycles: int | None = None
    decode_cycles: list[int | None] = field(default_factory=list[int | None])
    decode_hbm_bytes: list[int] = field(default_factory=list[int])
    decode_tokens: int = 0

    @property
    def tokens_per_second(self) -> float | None:
        """In decoding, of the whole batch, at the chip's clock."""
        return self._per_cycle(self.decode_tokens * self.clock_ghz * 1e9)

    @property
    def hbm_utilization(self) -> float | None:
        """The share of that rate at which decoding reads."""
        return self._per_cycle(sum(self.decode_hbm_bytes) / self.hbm_rate)

    def _per_cycle(self, amount: float) -> float | None:
        cycles = sum(filter(None, self.decode_cycles))
        return amount / cycles if cycles and amount else None

    def _add(self, stats: Stats, tokens: int, *, prefill: bool) -> None:
        if prefill:
            self.prefill_cycles = stats.cycles and (self.prefill_cycles or 0) + stats.cycles
            return
        self.decode_cycles.append(stats.cycles)
        self.decode_hbm_bytes.append(stats.counters.get("hbm_read_bytes", 0))
        self.decode_tokens += tokens
