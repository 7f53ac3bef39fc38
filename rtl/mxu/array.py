"""The systolic array, with the skew that hides its wavefront from the rest of the MXU."""

from typing import cast

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.delay import DelayLines
from tpugen.rtl.common.grid import Grid, add_grid
from tpugen.rtl.common.logic import elements
from tpugen.rtl.common.types import View
from tpugen.rtl.mxu import packed_cell
from tpugen.rtl.mxu.cell import CELL_WIRING, Cell, beat_layout
from tpugen.rtl.mxu.geometry import Geometry


def cell_of(geometry: Geometry) -> wiring.Component:
    return Cell(geometry) if geometry.macs_per_dsp == 1 else packed_cell.PackedCell(geometry)


class SystolicArray(wiring.Component):
    """Takes a beat for every row at once, and gives all their ``sums`` ``latency`` cycles later.

    Row *r* runs *r* adders late and column *c* runs *c* cycles late. Each column's sum starts at
    +0 and takes the rows in ascending order. Cycles count only while ``enable`` is high.

    Ports:
        enable: Time passes only while this is high.
        beats: For each row of cells, its activation and any weight that is being loaded.
        sums: Each column's sum.
    """

    enable: Signal
    beats: View
    sums: View

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        self._columns, self._packed = g.size // g.macs_per_dsp, g.macs_per_dsp > 1
        self.latency = g.size * g.adder_latency + self._columns + g.term_latency + self._packed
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
        cells = Grid(
            "mxu_cell", lambda: cell_of(g), CELL_WIRING, rows=g.size, columns=self._columns
        )
        add_grid(m, "cells", cells)
        m.d.comb += cells.enable.eq(self.enable)
        lines = DelayLines(m, self.enable, longest=g.size * g.adder_latency)
        skewed = (
            lines.delay(f"skew{r}", x, r * g.adder_latency)
            for r, x in enumerate(elements(self.beats))
        )
        level = [
            lines.delay(f"deskew{c}", x, self._columns - 1 - c)
            for c, x in enumerate(elements(cells.south))
        ]
        if self._packed:
            level = [packed_cell.unpack(m, f"pair{c}", cast(View, x)) for c, x in enumerate(level)]
        m.d.comb += [cells.west.eq(Cat(skewed)), self.sums.eq(Cat(level))]
        return m
