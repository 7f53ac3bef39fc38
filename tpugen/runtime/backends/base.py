"""What every back end offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.timing import HBM_LATENCY


@dataclass(frozen=True)
class SimulatedHbm:
    """How the memory behind the AXI masters behaves. Unwritten bytes hold garbage.

    A burst is answered ``latency`` cycles after it arrives, plus up to ``jitter`` more, so masters
    overtake each other. Each channel also stalls in a share ``stall`` of the cycles. ``base`` is
    the AXI address of HBM's first byte.

    With ``throttle``, the bursts of all masters, reads and writes alike, first take their turn on
    one channel, which carries the chip's ``hbm_gbps`` at its ``clock_ghz``.
    """

    latency: int = HBM_LATENCY
    jitter: int = 0
    stall: float = 0.0
    seed: int = 0
    base: int = 0
    throttle: bool = False

    def __post_init__(self) -> None:
        rules = {
            "latency must be from 1 to 1,000,000": 1 <= self.latency <= 10**6,
            "jitter must be from 0 to 1,000,000": 0 <= self.jitter <= 10**6,
            "stall must be at least 0 and below 1": 0 <= self.stall < 1,
            "seed must be from 0 to 2**30": 0 <= self.seed <= 1 << 30,
            "base must be a multiple of 4 KiB": self.base >= 0 and self.base % PAGE_BYTES == 0,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{rule}, in {self}")

    def check(self, chip: Chip) -> None:
        """Refuses settings that ``chip`` cannot have."""
        if self.base + chip.hbm > 1 << chip.axi.addr_width:
            raise InputError(f"HBM at {self.base:#x} ends past the reach of axi.addr_width")
        self.cycles_per_byte(chip)

    def cycles_per_byte(self, chip: Chip) -> float:
        """The time that a byte takes on the shared channel."""
        if self.throttle and chip.hbm_gbps < chip.clock_ghz / 1000:
            raise InputError(
                f"to throttle HBM, chip {chip.name} needs an hbm_gbps of at least a thousandth of "
                f"clock_ghz, not {chip.hbm_gbps:g}"
            )
        return chip.clock_ghz / chip.hbm_gbps if self.throttle else 0.0


@dataclass(frozen=True)
class Limits:
    """When to give up on a program: after ``cycles`` in all, or ``watchdog`` with no progress."""

    cycles: int
    watchdog: int


class Backend(Protocol):
    """A chip and its HBM. HBM keeps its contents from one program to the next."""

    build_seconds: float
    # The RTL's hash and the tools' versions, for citing a result.
    rtl_hash: str | None
    tools: Mapping[str, str]

    def read_hbm(self, offset: int, count: int) -> bytes: ...
    def write_hbm(self, offset: int, data: bytes) -> None: ...
    def read_register(self, address: int) -> int: ...
    def write_register(self, address: int, value: int) -> None: ...
    def run(self, limit: int) -> bool:
        """Runs until the interrupt, for at most ``limit`` cycles. Returns the interrupt."""
        ...

    def close(self) -> None: ...
