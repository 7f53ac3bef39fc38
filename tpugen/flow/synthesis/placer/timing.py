"""Estimates every path's delay, and turns that into weights that pull slow wires short."""

from collections import Counter
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tpugen.flow.synthesis.placer import fabric
from tpugen.flow.synthesis.placer.netlist import DSP, FF, LUT, RAM, Cell, Netlist, pins

Floats = NDArray[np.float32]

_START, _END = -1, -2
_DEDICATED = ("FCI", "DI", "WD", "WAD0", "WAD1", "WAD2", "WAD3")  # ports with no routed wire
_SOFTNESS = 0.7  # a path that is shorter by this many nanoseconds pulls e times less
_MEMORY = 0.9  # of its weight that a wire keeps, or it would grow long again at once


class Timing:
    """A graph whose nodes are nets. Each arc is a wire, from ``source`` to ``sink``, and a cell."""

    def __init__(self, cells: Mapping[str, Cell], netlist: Netlist) -> None:
        points = {name: int(netlist.claim_point[claim]) for name, claim in netlist.claims.items()}
        driver = {net: points[name] for name in points for _, net in pins(cells[name], "output")}
        fanout = Counter(net for name in points for _, net in pins(cells[name], "input"))
        arcs = []
        for name, point in points.items():
            for tail, head, delay, routed in _arcs(cells[name]):
                if routed and tail in driver:
                    delay += fabric.WIRE_BASE + fabric.PER_DOUBLED_FANOUT * np.log2(fanout[tail])
                arcs.append(
                    (tail, head, delay, driver.get(tail, point) if routed else point, point)
                )

        order: TopologicalSorter[int] = TopologicalSorter({_END: [_START]})
        for tail, head, *_ in arcs:
            order.add(head, tail)
        order.prepare()
        number: dict[int, int] = {}
        level_starts = [0]
        while ready := order.get_ready():
            number |= {node: len(number) + n for n, node in enumerate(ready)}
            level_starts.append(len(number))
            order.done(*ready)

        table = np.array(sorted((number[head], number[tail], *rest) for tail, head, *rest in arcs))
        self._head, self._tail, self.source, self.sink = table.T[[0, 1, 3, 4]].astype(np.int32)
        self._fixed = table[:, 2].astype(np.float32)
        self._levels = [slice(*x) for x in pairwise(np.searchsorted(self._head, level_starts))]
        self._start, self._end, self._nodes = number[_START], number[_END], len(number)
        self.weights: Floats = np.zeros(len(arcs), np.float32)

    def update(self, places: NDArray[np.floating] | NDArray[np.integer], total: float) -> None:
        """Moves ``weights`` towards ones that sum to ``total``, for points at ``places``."""
        span = np.abs(places[:, self.source] - places[:, self.sink]).astype(np.float32)
        delay = self._fixed + fabric.PER_TILE * (span + np.minimum(span, fabric.NEAR)).sum(0)
        before, after = np.full((2, self._nodes), -np.inf, np.float32)
        before[self._start] = after[self._end] = 0
        for arcs in self._levels:
            np.maximum.at(before, self._head[arcs], before[self._tail[arcs]] + delay[arcs])
        for arcs in reversed(self._levels):
            np.maximum.at(after, self._tail[arcs], after[self._head[arcs]] + delay[arcs])
        period = max(float(before[self._end]), 0.0)
        longest = before[self._tail] + delay + after[self._head]
        pull = np.exp((longest - period) / _SOFTNESS) * (self.source != self.sink)
        self.weights = _MEMORY * self.weights + (1 - _MEMORY) * total * pull / (pull.sum() + 1e-9)

    def slow(self) -> NDArray[np.intp]:
        """The arcs whose weights are worth acting on."""
        return np.flatnonzero(self.weights > 0.02)


def _arcs(cell: Cell) -> Iterator[tuple[int, int, float, bool]]:
    """From a net, to a net, the cell's delay, and whether a routed wire comes first."""
    kind, inputs, outputs = cell["type"], dict(pins(cell, "input")), dict(pins(cell, "output"))
    if kind == LUT:
        for port, net in inputs.items():
            if port.startswith("W"):
                yield net, _END, 0, port not in _DEDICATED
                continue
            to_sum, to_carry = (fabric.THROUGH_LUT, fabric.INTO_CARRY)
            if port == "FCI":
                to_sum, to_carry = (fabric.OUT_OF_CARRY, fabric.ALONG_CARRY)
            for name, output in outputs.items():
                yield net, output, to_sum if name == "F" else to_carry, port not in _DEDICATED
        if "WRE" in inputs and "F" in outputs:
            yield _START, outputs["F"], fabric.CLOCK_TO_LUT_RAM, False
    elif kind == DSP and outputs:
        inside = _END - 1 - min(outputs.values())  # one node, in place of an arc for each pair
        yield from ((net, inside, fabric.THROUGH_DSP, True) for net in inputs.values())
        yield from ((inside, net, 0, False) for net in outputs.values())
    else:
        yield from ((net, _END, 0, port not in _DEDICATED) for port, net in inputs.items())
        if launch := {FF: fabric.CLOCK_TO_FF, RAM: fabric.CLOCK_TO_RAM}.get(kind):
            yield from ((_START, net, launch, False) for net in outputs.values())
