"""A link's wires, and a far end for them."""

from collections import deque
from collections.abc import Callable

from tpugen.models.ici_link import Flit
from tpugen.testbench.bench import Bench

LATENCY = 16


class Wire:
    """Carries flits from ``source`` to ``sink``. With stalls, it harms a few in every hundred."""

    def __init__(
        self, bench: Bench, source: Callable[[], Flit | None], sink: Callable[[Flit | None], None]
    ) -> None:
        self._bench, self._source, self._sink = bench, source, sink
        self._flits = deque[Flit | None]([None] * LATENCY)
        self.is_cut = False
        bench.agents.append(self._cycle)

    def _cycle(self) -> None:
        flit, random = self._source(), self._bench.random
        if flit and random.random() < self._bench.stall / 30:
            flipped = flit.data ^ 1 << random.randrange(8 * self._bench.chip.link_width)
            flit = random.choice([None, Flit(flipped, flit.last), Flit(flit.data, not flit.last)])
        self._flits.append(None if self.is_cut else flit)
        self._sink(self._flits.popleft())


def from_port(bench: Bench, port: str) -> Callable[[], Flit | None]:
    def sample() -> Flit | None:
        valid = bench.get(f"{port}_valid")
        return Flit(bench.get(f"{port}_data"), bool(bench.get(f"{port}_last"))) if valid else None

    return sample


def to_port(bench: Bench, port: str) -> Callable[[Flit | None], None]:
    def drive(flit: Flit | None) -> None:
        bench.drive(**{f"{port}_valid": flit is not None})
        if flit:
            bench.drive(**{f"{port}_data": flit.data, f"{port}_last": flit.last})
        else:
            bench.scramble(f"{port}_data")
            bench.scramble(f"{port}_last")

    return drive
