"""Watches what an engine says of its own progress, which counters and the watchdog rely on."""

from tpugen.arch.faults import Stall
from tpugen.testbench.bench import Bench


class EngineWatch:
    """Counts the cycles in which the engine at ``port`` is ``moving``, and keeps its ``stalls``.

    It fails if the engine claims both at once.
    """

    def __init__(self, bench: Bench, port: str) -> None:
        self._bench, self._port = bench, port
        self.moving, self.stalls = 0, set[int]()
        bench.agents.append(self._cycle)

    def assert_idle(self) -> None:
        assert self._news() == (0, Stall.NONE), f"{self._port} has no work, and is not quiet"

    def _news(self) -> tuple[int, int]:
        return self._bench.get(f"{self._port}_moving"), self._bench.get(f"{self._port}_stall")

    def _cycle(self) -> None:
        moving, stall = self._news()
        assert not (moving and stall), f"{self._port} moves, and says that it is stalled"
        self.moving += moving
        self.stalls |= {stall} - {Stall.NONE}
