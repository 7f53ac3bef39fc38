"""Both ends of the row port: a memory that serves one, and requests for a block that does."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from tpugen.testbench.bench import Bench
from tpugen.testbench.streams import StreamDriver, StreamMonitor


def spans(offset: int, length: int, row_bytes: int) -> Iterator[dict[str, int]]:
    """The requests that cover one run of bytes."""
    end = offset + length - 1
    for row in range(offset // row_bytes, end // row_bytes + 1):
        start, more = row * row_bytes, row < end // row_bytes
        last = row_bytes - 1 if more else end - start
        yield {"row": row, "first": max(offset - start, 0), "last": last, "more": more}


def span_bytes(span: dict[str, int], row_bytes: int) -> slice:
    start = span["row"] * row_bytes
    return slice(start + span["first"], start + span["last"] + 1)


def span_data(span: dict[str, int], row: int, row_bytes: int) -> bytes:
    """The bytes of the row ``row`` that ``span`` names."""
    return row.to_bytes(row_bytes, "little")[span["first"] : span["last"] + 1]


class RowMemory:
    """Serves a block's row ports from ``bytes``, ``latency`` cycles late.

    A read's other bytes are garbage, and a write lands at the last moment. It fails on a request
    outside ``bytes``, or one that breaks the promise of ``more``. Rows in ``failing`` give errors.
    """

    def __init__(self, bench: Bench, contents: np.ndarray, *, latency: int = 2) -> None:
        self._bench, self._latency, self._row_bytes = bench, latency, bench.chip.port_bytes
        self.bytes = contents.copy()
        self.failing: set[int] = set()
        self._promised: dict[str, int | None] = {}

    def serve_reads(self, port: str) -> StreamMonitor:
        bench, due = self._bench, deque[tuple[int, Any]]()
        answers = StreamDriver(bench, f"{port}_answer")

        def cycle() -> None:
            if due and due[0][0] <= bench.now:
                span = due.popleft()[1]
                row = bytearray(bench.random.randbytes(self._row_bytes))
                where = span_bytes(span, self._row_bytes)
                row[span["first"] : span["last"] + 1] = self.bytes[where].tobytes()
                answers.queue.append({"data": bytes(row), "error": span["row"] in self.failing})

        bench.agents.append(cycle)
        return StreamMonitor(
            bench, f"{port}_request", lambda span: due.append((self._accept(port, span), span))
        )

    def serve_writes(self, port: str) -> StreamMonitor:
        bench, due = self._bench, deque[tuple[int, Any]]()

        def cycle() -> None:
            done = error = False
            if due and due[0][0] <= bench.now and not bench.holds_back(f"{port}_done"):
                write = due.popleft()[1]
                span, done = write["span"], write["notify"]
                error = span["row"] in self.failing
                data = span_data(span, write["data"], self._row_bytes)
                self.bytes[span_bytes(span, self._row_bytes)] = np.frombuffer(data, np.uint8)
            bench.drive(**{f"{port}_done": done, f"{port}_error": error})

        bench.agents.append(cycle)
        return StreamMonitor(
            bench,
            f"{port}_request",
            lambda item: due.append((self._accept(port, item["span"]), item)),
        )

    def _accept(self, port: str, span: dict[str, int]) -> int:
        """Checks a request, and returns the cycle in which it is due."""
        assert span["row"] < len(self.bytes) // self._row_bytes, f"{port} is out of range: {span}"
        assert span["first"] <= span["last"], f"{port} asks for no bytes: {span}"
        if (promised := self._promised.get(port)) is not None:
            assert (span["row"], span["first"]) == (promised, 0), f"{port} broke off a run: {span}"
        self._promised[port] = span["row"] + 1 if span["more"] else None
        return self._bench.now + self._latency
