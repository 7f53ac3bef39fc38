"""Drives and watches valid/ready streams."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from tpugen.testbench.bench import Bench


class StreamDriver:
    """Offers ``queue``'s items on the stream ``name``, with X or garbage in between.

    ``sent`` gains the cycle in which each item is taken.
    """

    def __init__(self, bench: Bench, name: str, items: Iterable[Any] = ()) -> None:
        self._bench, self._name, self._offering = bench, name, False
        self.queue = deque(items)
        self.sent: list[int] = []
        bench.scramble(f"{name}_payload")
        bench.agents.append(self._cycle)

    @property
    def idle(self) -> bool:
        return not self.queue and not self._offering

    def _cycle(self) -> None:
        bench, name = self._bench, self._name
        if self._offering:
            if not bench.get(f"{name}_ready"):
                return
            self.sent.append(bench.now)
        was_offering = self._offering
        self._offering = bool(self.queue) and not bench.holds_back(name)
        bench.drive(**{f"{name}_valid": self._offering})
        if self._offering:
            bench.drive(**{f"{name}_payload": self.queue.popleft()})
        elif was_offering:
            bench.scramble(f"{name}_payload")


class StreamMonitor:
    """Takes the items of the stream ``name`` into ``items``, and their cycles into ``times``.

    ``on_item`` is called with each item. While ``paused``, it takes none.
    """

    def __init__(
        self, bench: Bench, name: str, on_item: Callable[[Any], None] | None = None
    ) -> None:
        self._bench, self._name, self._on_item = bench, name, on_item
        self._ready = self.paused = False
        self.items: list[Any] = []
        self.times: list[int] = []
        bench.agents.append(self._cycle)

    def _cycle(self) -> None:
        bench, name = self._bench, self._name
        if self._ready and bench.get(f"{name}_valid"):
            self.items.append(bench.read(f"{name}_payload"))
            self.times.append(bench.now)
            if self._on_item:
                self._on_item(self.items[-1])
        self._ready = not bench.holds_back(name) and not self.paused
        bench.drive(**{f"{name}_ready": self._ready})


def assert_back_to_back(times: list[int], *, slack: int = 0) -> None:
    """Fails if the cycles in ``times`` have more than ``slack`` cycles of gaps in all."""
    gaps = times[-1] - times[0] + 1 - len(times)
    assert gaps <= slack, f"{len(times)} transfers had {gaps} idle cycles between them"
