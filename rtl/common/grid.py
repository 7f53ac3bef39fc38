"""The replication primitive: one RAM-free cell, and its wiring as data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from amaranth import Module, Shape, Value
from amaranth.lib import data, wiring

from tpugen.rtl.common.sharing import Shared, unbuilt
from tpugen.rtl.common.types import View

# Grids are built from tiles of this side, and those from smaller tiles. No module then has more
# than 16 instances, and a simulator can compile a tile once for all of its copies.
TILE = 4


@dataclass(frozen=True)
class Wiring:
    """How a cell's ports join. A pair is (input, output): the output feeds the next cell's input.

    ``across`` pairs run along the rows and ``down`` pairs along the columns. ``broadcast`` inputs
    reach every cell. Nothing outside the grid may read the outputs that are ``spent``.
    """

    across: tuple[tuple[str, str], ...] = ()
    down: tuple[tuple[str, str], ...] = ()
    broadcast: tuple[str, ...] = ()
    spent: tuple[str, ...] = ()


class Grid(wiring.Component):
    """Rows and columns of one kind of cell, each joined to its neighbours.

    It adds no logic and no latency.

    Ports:
        *: The cell's port of this name: one for all cells, or one for each row or column.
    """

    def __init__(
        self,
        name: str,
        make_cell: Callable[[], wiring.Component],
        joins: Wiring,
        *,
        rows: int,
        columns: int,
    ) -> None:
        self.name, self._make_cell, self.joins = name, make_cell, joins
        self.rows, self.columns = rows, columns
        self.module = f"{name}_{rows}x{columns}"
        cell = unbuilt(make_cell()).signature.members
        members = {port: cell[port] for port in joins.broadcast}
        for pairs, count in ((joins.across, rows), (joins.down, columns)):
            for port in (port for pair in pairs for port in pair):
                members[port] = cell[port].flow(data.ArrayLayout(cell[port].shape, count))
        super().__init__(members)

    if TYPE_CHECKING:

        def __getattr__(self, port: str) -> View: ...

    def elaborate(self, platform: object) -> Module:
        m = Module()
        name, make, rows, columns = self.name, self._make_cell, self.rows, self.columns
        side = 1
        while side * TILE < max(rows, columns):
            side *= TILE
        if side > 1:
            high, wide = min(rows, side), min(columns, side)
            make = partial(Grid, name, make, self.joins, rows=high, columns=wide)
            name, rows, columns = f"{name}_{high}x{wide}", rows // high, columns // wide

        units = [[make() for _ in range(columns)] for _ in range(rows)]
        for row, column in product(range(rows), range(columns)):
            m.submodules[f"r{row}c{column}"] = Shared(name, units[row][column])
            for port in self.joins.broadcast:
                m.d.comb += getattr(units[row][column], port).eq(getattr(self, port))
        for pair in self.joins.across:
            self._chain(m, pair, units)
        for pair in self.joins.down:
            self._chain(m, pair, [list(column) for column in zip(*units, strict=True)])
        return m

    def _chain(self, m: Module, pair: tuple[str, str], lines: list[list[wiring.Component]]) -> None:
        """Joins each line of units end to end, between its share of the grid's two ports."""
        into, out_of = pair

        def share(port: str, index: int) -> Value:
            width = Shape.cast(lines[0][0].signature.members[port].shape).width
            return Value.cast(getattr(self, port)).word_select(index, width)

        for index, line in enumerate(lines):
            wire = share(into, index)
            for unit in line:
                m.d.comb += Value.cast(getattr(unit, into)).eq(wire)
                wire = Value.cast(getattr(unit, out_of))
            m.d.comb += share(out_of, index).eq(wire)


def add_grid(m: Module, label: str, grid: Grid) -> Grid:
    """As a submodule. Exported, it and its tiles are modules called ``name_RxC``."""
    m.submodules[label] = Shared(grid.module, grid)
    return grid
