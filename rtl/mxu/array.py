"""The systolic array, with the skew that hides its wavefront from the rest of the MXU."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.delay import DelayLines
from tpugen.rtl.common.grid import Grid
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
        cells: Any = Grid("mxu_cell", Cell(g), CELL_WIRING, rows=g.size, columns=g.size)
        m.submodules.cells = cells
        m.d.comb += cells.enable.eq(self.enable)
        lines = DelayLines(m, self.enable, longest=g.size * g.adder_latency)
        for index in range(g.size):
            skewed = lines.delay(f"skew{index}", self.beats[index], index * g.adder_latency)
            level = lines.delay(f"deskew{index}", cells.south[index], g.size - 1 - index)
            m.d.comb += [cells.west[index].eq(skewed), self.sums[index].eq(level)]
        return m
