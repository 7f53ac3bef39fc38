"""Uses a block's row ports, and checks them against an array of bytes."""

from collections import deque

import numpy as np

from tpugen.testbench.bench import Bench
from tpugen.testbench.row_memory import span_bytes, span_data, spans
from tpugen.testbench.streams import StreamDriver, StreamMonitor


class RowWriter:
    """Writes random runs through ``port``, and the same bytes to ``expected``."""

    def __init__(self, bench: Bench, port: str, expected: np.ndarray) -> None:
        self._bench, self._expected, self._runs = bench, expected, 0
        self.requests = StreamDriver(bench, f"{port}_request")
        self.done, self.errors = bench.pulses(f"{port}_done"), bench.pulses(f"{port}_error")

    @property
    def idle(self) -> bool:
        assert len(self.done) <= self._runs, "a write was reported twice"
        return len(self.done) == self._runs

    def write(self, offset: int, length: int) -> None:
        row_bytes = self._bench.chip.port_bytes
        for span in spans(offset, length, row_bytes):
            row = self._bench.random.getrandbits(8 * row_bytes)
            data = np.frombuffer(span_data(span, row, row_bytes), np.uint8)
            self._expected[span_bytes(span, row_bytes)] = data
            self.requests.queue.append({"span": span, "data": row, "notify": not span["more"]})
        self._runs += 1


class RowReader:
    """Reads runs through ``port``, and fails unless they are as ``expected`` has them."""

    def __init__(self, bench: Bench, port: str, expected: np.ndarray) -> None:
        self._row_bytes, self._expected = bench.chip.port_bytes, expected
        self._due: deque[tuple[dict[str, int], bytes | None]] = deque()
        self.requests = StreamDriver(bench, f"{port}_request")
        self.answers = StreamMonitor(bench, f"{port}_answer", self._check)

    @property
    def idle(self) -> bool:
        return not self._due

    def read(self, offset: int, length: int, *, fails: bool = False) -> None:
        for span in spans(offset, length, self._row_bytes):
            data = self._expected[span_bytes(span, self._row_bytes)].tobytes()
            self._due.append((span, None if fails else data))
            self.requests.queue.append(span)

    def _check(self, answer: dict[str, int]) -> None:
        span, expected = self._due.popleft()
        data = None if answer["error"] else span_data(span, answer["data"], self._row_bytes)
        assert data == expected, f"{span} gave {data}, not {expected}"
