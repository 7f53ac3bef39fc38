"""The systolic array, with the skew that hides its wavefront from the rest of the MXU."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.delay import DelayLines
from tpugen.rtl.common.grid import replicate
from tpugen.rtl.mxu.cell import CELL_WIRING, Cell, beat_layout
from tpugen.rtl.mxu.geometry import Geometry


class SystolicArray(wiring.Component):
    """Takes a beat for every row at once, and gives all their ``sums`` ``latency`` cycles later.

    Row *r* runs *r* adders late and column *c* runs *c* cycles late. Each column's sum starts at
    +0 and takes the rows in ascending order. Cycles count only while ``enable`` is high.
    """

    enable: Signal
    beats: Any
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        self.latency = g.size * (g.adder_latency + 1) + g.term_latency
        super().__init__(
            {
                "enable": In(1),
                "beats": In(data.ArrayLayout(beat_layout(g), g.size)),
                "sums": Out(data.ArrayLayout(32, g.size)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        cells = replicate("mxu_cell", Cell(g), CELL_WIRING, rows=g.size, columns=g.size)
        m.submodules.cells = cells
        m.d.comb += cells.enable.eq(self.enable)
        lines = DelayLines(m, self.enable, longest=g.size * g.adder_latency)
        lanes = range(g.size)
        skewed = (lines.delay(f"skew{r}", self.beats[r], r * g.adder_latency) for r in lanes)
        level = (lines.delay(f"deskew{c}", cells.south[c], g.size - 1 - c) for c in lanes)
        m.d.comb += [cells.west.eq(Cat(skewed)), self.sums.eq(Cat(level))]
        return m
