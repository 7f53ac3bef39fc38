"""The replication primitive: one RAM-free cell, and its wiring as data."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from amaranth import Module, Shape, Value
from amaranth.lib import data, wiring

from tpugen.rtl.common.library import Library, instance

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


@dataclass(frozen=True)
class Plan:
    """A grid as data. ``module`` and ``cell`` are the names of their Verilog modules."""

    module: str
    cell: str
    rows: int
    columns: int
    joins: Wiring


class Grid(wiring.Component):
    """``rows`` by ``columns`` instances of ``cell``, which is emitted once, as ``name``.

    The grid has the cell's ports, as arrays along its edges: an element per row for ``across``
    ports, and one per column for ``down`` ports. It adds no logic and no latency.
    """

    def __init__(
        self, name: str, cell: wiring.Component, joins: Wiring, *, rows: int, columns: int
    ) -> None:
        self.name, self.cell, self.joins = name, cell, joins
        self.rows, self.columns = rows, columns
        self.module = f"{name}_{rows}x{columns}"
        members = {port: cell.signature.members[port] for port in joins.broadcast}
        for pairs, count in ((joins.across, rows), (joins.down, columns)):
            for port in (port for pair in pairs for port in pair):
                member = cell.signature.members[port]
                members[port] = member.flow(data.ArrayLayout(member.shape, count))
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        name, unit, rows, columns = self.name, self.cell, self.rows, self.columns
        side = 1
        while side * TILE < max(rows, columns):
            side *= TILE
        if side > 1:
            tile = Grid(name, unit, self.joins, rows=min(rows, side), columns=min(columns, side))
            name, unit = tile.module, tile
            rows, columns = rows // tile.rows, columns // tile.columns

        units = [[instance(name, unit) for _ in range(columns)] for _ in range(rows)]
        for row, column in product(range(rows), range(columns)):
            m.submodules[f"r{row}c{column}"] = units[row][column]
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


def replicate(name: str, cell: wiring.Component, joins: Wiring, *, rows: int, columns: int) -> Any:
    """An instance of a :class:`Grid`. Its module and its tiles' are called ``name_RxC``."""
    grid = Grid(name, cell, joins, rows=rows, columns=columns)
    return instance(grid.module, grid)


def plans(library: Library) -> list[Plan]:
    """The whole grids of an elaborated design, without the tiles that they are built from."""
    grids = [block for block in library.blocks.values() if isinstance(block, Grid)]
    largest = {grid.name: grid for grid in sorted(grids, key=lambda x: x.rows * x.columns)}
    return [
        Plan(f"{library.prefix}_{x.module}", f"{library.prefix}_{name}", x.rows, x.columns, x.joins)
        for name, x in sorted(largest.items())
    ]
