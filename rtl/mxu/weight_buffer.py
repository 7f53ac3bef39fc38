"""Gathers weight tiles, by row or by column, and sends each into the array by column."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.formats import DTYPE_BITS
from tpugen.rtl.common.fifo import Fifo, add_fifo
from tpugen.rtl.common.logic import assign, delayed, rotate_up, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import Stream, fires
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.operands import to_operands, to_words

TILES = 4
LATENCY = 2


class WeightBuffer(wiring.Component):
    """Holds four tiles. Takes one vector per cycle, and sends one column per cycle.

    A tile lies diagonally over ``size`` narrow RAMs: the word of row *r* and column *c* is in RAM
    (*r* + *c*) mod ``size``, at address *c*. A row and a column each touch every RAM once, so a
    tile may arrive either way.

    ``start`` is allowed while ``available``. The tile's columns then appear in ``column`` back to
    back, from ``LATENCY`` cycles later, zeroed past the tile's extents. ``sending`` is high in the
    ``size - 1`` cycles after ``start``.
    """

    weights: Stream
    available: Signal
    start: Signal
    sending: Signal
    column: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                "weights": In(stream.Signature(g.weights)),
                "available": Out(1),
                "start": In(1),
                "sending": Out(1),
                "column": Out(data.ArrayLayout(g.operand, g.size)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        extents = {"dtype": DTYPE_BITS, "last_byte": g.last_byte, "last_column": range(g.size)}
        tiles = add_fifo(m, "tiles", data.StructLayout(extents), TILES)
        rams = [
            Ram(width=8 * g.word_bytes, lanes=g.word_bytes, depth=TILES * g.size)
            for _ in range(g.size)
        ]
        for lane, ram in enumerate(rams):
            m.submodules[f"lane{lane}"] = ram
        self._gather(m, tiles, rams)
        self._send(m, tiles, rams)
        return m

    def _gather(self, m: Module, tiles: Fifo, rams: list[Ram]) -> None:
        g, item = self._geometry, self.weights.payload
        tile = Signal(exact_log2(TILES))
        m.d.comb += [
            self.weights.ready.eq(tiles.tail.ready),
            tiles.tail.valid.eq(self.weights.valid & item.last),
            *assign(
                tiles.tail.payload,
                dtype=item.dtype,
                last_byte=item.last_byte,
                last_column=item.last_column,
            ),
        ]
        with m.If(fires(tiles.tail)):
            m.d.sync += tile.eq(tile + 1)

        # At double rate, two rows of the tile share a row of cells, and each writes half a word.
        half = wire(m, "half", ~item.transposed & g.by_format(item.dtype, lambda f: g.rates[f] > 1))
        lane_bytes = Mux(
            item.transposed,
            g.by_format(item.dtype, g.cell_bytes),
            g.by_format(item.dtype, lambda format: format.element_bytes),
        )
        turn = wire(m, "turn", Mux(half, item.index >> 1, item.index)[: exact_log2(g.size)])
        words = wire(m, "words", to_words(g, item.vector, lane_bytes == 1))
        words = delayed(m, "diagonal", rotate_up(m, "words", words, turn, 8 * g.word_bytes))
        enables = Mux(fires(self.weights), Mux(half, 1 << item.index[0], 0b11), 0)
        enables = delayed(m, "enables", enables[: g.word_bytes], reset=True)
        turn, tile = delayed(m, "turn", turn), delayed(m, "tile", tile)
        transposed = delayed(m, "transposed", item.transposed)
        for lane, ram in enumerate(rams):
            m.d.comb += assign(
                ram,
                write_enable=enables,
                write_address=Cat(Mux(transposed, turn, lane - turn)[: len(turn)], tile),
                write_data=words.word_select(lane, 8 * g.word_bytes),
            )

    def _send(self, m: Module, tiles: Fifo, rams: list[Ram]) -> None:
        g, tile_info = self._geometry, tiles.head.payload
        position = Signal(exact_log2(TILES * g.size))
        column = position[: exact_log2(g.size)]
        reading = wire(m, "reading", self.start | self.sending)
        m.d.comb += [
            self.available.eq(tiles.head.valid & ~self.sending),
            tiles.head.ready.eq(column.all()),
        ]
        m.d.sync += self.sending.eq(reading & ~column.all())
        with m.If(reading):
            m.d.sync += position.eq(position + 1)
        for ram in rams:  # `start` comes too late in its cycle to reach them all
            m.d.comb += assign(ram, read_enable=tiles.head.valid, read_address=position)

        back = delayed(m, "back", (-column)[: len(column)])
        live = delayed(m, "live", reading & (column <= tile_info.last_column))
        diagonal = Cat(ram.read_data for ram in rams)
        words = Mux(live, rotate_up(m, "column", diagonal, back, 8 * g.word_bytes), 0)
        late = delayed(m, "tile_info", tile_info, LATENCY)
        words = delayed(m, "column_words", words)
        m.d.comb += self.column.eq(to_operands(m, "weight", g, words, late.dtype, late.last_byte))
