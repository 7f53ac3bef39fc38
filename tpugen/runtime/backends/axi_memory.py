"""The simulated HBM for cocotb. It keeps the timing of ``axi_memory.h``, cycle for cycle.

For that, the two must draw the same random numbers, in the same order and only at the same times.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from cocotb.types import LogicArray

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import MismatchError
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.twister import twister

_DECODE_ERROR = 3
_ANSWERS = {"r": ("rdata", "rresp", "rlast"), "b": ("bresp",)}


class Hbm:
    """Pages appear, full of garbage, when they are first touched."""

    def __init__(self, settings: SimulatedHbm, chip: Chip) -> None:
        self.settings, self._capacity = settings, chip.hbm
        self._cycles_per_byte, self._channel_free = settings.cycles_per_byte(chip), 0.0
        self._pages: dict[int, bytearray] = {}
        self._random = twister(settings.seed)

    def read(self, offset: int, count: int) -> bytes:
        return b"".join(part for part, _ in self._parts(offset, count))

    def write(self, offset: int, data: bytes) -> None:
        for part, at in self._parts(offset, len(data)):
            part[:] = data[at : at + len(part)]

    def holds(self, offset: int) -> bool:
        return 0 <= offset < self._capacity

    def stalls(self) -> bool:
        share = self.settings.stall
        return share > 0 and (next(self._random) >> 11) * 2.0**-53 < share

    def due(self, now: int, count: int) -> int:
        """When a burst that arrives ``now`` is answered, after its turn on the shared channel."""
        self._channel_free = max(self._channel_free, now) + count * self._cycles_per_byte
        jitter = self.settings.jitter and next(self._random) % (self.settings.jitter + 1)
        return math.ceil(self._channel_free) + self.settings.latency + jitter

    def _parts(self, offset: int, count: int) -> Iterator[tuple[memoryview, int]]:
        done = 0
        while done < count:
            number, start = divmod(offset + done, PAGE_BYTES)
            if number not in self._pages:
                garbage = np.fromiter(twister(self.settings.seed ^ number), "<u8", PAGE_BYTES // 8)
                self._pages[number] = bytearray(garbage.tobytes())
            part = memoryview(self._pages[number])[start : start + count - done]
            yield part, done
            done += len(part)


@dataclass
class _Burst:
    offset: int
    beats: int
    due: int = 0


class AxiSlave:
    """Serves the master ``prefix`` of ``dut``, in order. A write lands only with its response.

    Between its answers it drives X.
    """

    def __init__(self, dut: Any, prefix: str, hbm: Hbm) -> None:
        self._dut, self._prefix, self._hbm = dut, prefix, hbm
        self._beat_bytes = len(self._pin("wstrb"))
        self._driven: dict[str, int] = {}
        self._drive(arready=0, awready=0, wready=0, rvalid=0, bvalid=0, rid=0, bid=0)
        self._reads: deque[_Burst] = deque()
        self._unfilled: deque[_Burst] = deque()
        self._writes: deque[tuple[_Burst, list[tuple[int, int, int]]]] = deque()
        self._beats: deque[tuple[int, int, int]] = deque()
        self._offering = {"r": False, "b": False}

    @property
    def idle(self) -> bool:
        waiting = self._reads or self._unfilled or self._writes or self._beats
        return not waiting and not any(self._offering.values())

    def cycle(self, now: int) -> None:
        """Sets the pins for the coming edge, and acts on the handshakes that it will complete."""
        hbm = self._hbm
        if self._may_offer("r", self._reads and self._reads[0].due <= now):
            self._answer_read(self._reads[0])
        if self._may_offer("b", self._writes and self._writes[0][0].due <= now):
            self._answer_write(*self._writes.popleft())
        for channel, offering in self._offering.items():
            self._drive(**{f"{channel}valid": offering})
            for name in () if offering else _ANSWERS[channel]:
                if self._driven.pop(name, None) is not None:
                    self._pin(name).value = LogicArray("X" * len(self._pin(name)))
            self._offering[channel] = offering and not self._get(f"{channel}ready")

        if self._takes("ar"):
            self._reads.append(burst := self._burst("ar"))
            burst.due = hbm.due(now, burst.beats * self._beat_bytes)
        if self._takes("aw"):
            self._unfilled.append(self._burst("aw"))
        if self._takes("w"):
            self._beats.append((self._get("wdata"), self._get("wstrb"), self._get("wlast")))
        if self._unfilled and len(self._beats) >= self._unfilled[0].beats:
            burst = self._unfilled.popleft()
            burst.due = hbm.due(now, burst.beats * self._beat_bytes)
            self._writes.append((burst, [self._beats.popleft() for _ in range(burst.beats)]))

    def _pin(self, name: str) -> Any:
        return getattr(self._dut, f"{self._prefix}_{name}")

    def _get(self, name: str) -> int:
        value = self._pin(name).value
        try:
            return int(value)
        except ValueError:
            raise MismatchError(
                f"{self._prefix}_{name} is undefined; the program may have used memory that "
                "nothing wrote, which the model back end would point out"
            ) from None

    def _drive(self, **values: int) -> None:
        for name, value in values.items():
            if self._driven.get(name) != value:
                self._pin(name).value = self._driven[name] = int(value)

    def _may_offer(self, channel: str, due: object) -> bool:
        if self._offering[channel] or not due or self._hbm.stalls():
            return False
        self._offering[channel] = True
        return True

    def _takes(self, channel: str) -> bool:
        ready = not self._hbm.stalls()
        self._drive(**{f"{channel}ready": ready})
        return ready and bool(self._get(f"{channel}valid"))

    def _burst(self, channel: str) -> _Burst:
        address, beats = self._get(f"{channel}addr"), self._get(f"{channel}len") + 1
        if (
            address % self._beat_bytes
            or address % PAGE_BYTES + beats * self._beat_bytes > PAGE_BYTES
        ):
            raise MismatchError("an AXI burst is misaligned or crosses 4 KiB")
        return _Burst(address - self._hbm.settings.base, beats)

    def _answer_read(self, burst: _Burst) -> None:
        inside = self._hbm.holds(burst.offset)
        data = self._hbm.read(burst.offset, self._beat_bytes) if inside else b""
        burst.offset += self._beat_bytes
        burst.beats -= 1
        self._drive(
            rdata=int.from_bytes(data, "little"),
            rresp=0 if inside else _DECODE_ERROR,
            rlast=burst.beats == 0,
        )
        if burst.beats == 0:
            self._reads.popleft()

    def _answer_write(self, burst: _Burst, beats: list[tuple[int, int, int]]) -> None:
        if [last for _, _, last in beats] != [0] * (burst.beats - 1) + [1]:
            raise MismatchError("WLAST does not mark the last beat of an AXI burst")
        inside, width = self._hbm.holds(burst.offset), self._beat_bytes
        self._drive(bresp=0 if inside else _DECODE_ERROR)
        if inside:
            merged = bytearray(self._hbm.read(burst.offset, burst.beats * width))
            for index, (data, lanes, _) in enumerate(beats):
                for lane, byte in enumerate(data.to_bytes(width, "little")):
                    if lanes >> lane & 1:
                        merged[index * width + lane] = byte
            self._hbm.write(burst.offset, bytes(merged))
