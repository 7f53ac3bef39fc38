"""Gathers weight tiles, by row or by column, and sends each into the array by column."""

from collections.abc import Sequence
from itertools import chain, product

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.formats import DTYPE_BITS
from tpugen.arch.timing import BUFFERED_TILES
from tpugen.rtl.common.fifo import Fifo, add_fifo
from tpugen.rtl.common.logic import assign, chunks, delayed, rotate_up, wire
from tpugen.rtl.common.ports import port_names
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.operands import to_operands, to_words

LATENCY = 2
_Squares = dict[tuple[int, int], list[Ram]]


class WeightBuffer(wiring.Component):
    """Holds four tiles. In each cycle it takes ``weight_rows`` vectors, and sends as many columns.

    A tile lies diagonally over ``size`` narrow RAMs: the word of row *r* and column *c* is in RAM
    (*r* + *c*) mod ``size``, at address *c*. A row and a column each touch every RAM once, so a
    tile may arrive either way. For two vectors in a cycle, it lies in four such squares of half
    the side, by whether *r* and *c* are odd. Two neighbouring rows, or columns, then never meet.

    ``start`` is allowed while ``available``. The tile then appears in ``columns`` back to back,
    from two cycles later, zeroed past its extents. ``sending`` is high in all those cycles
    that follow ``start``.

    Ports:
        weights: Each tile's rows or columns.
        available: A whole tile is ready to be sent.
        start: Sends that tile.
        sending: A tile is still being sent.
        columns: The tile's columns, as an operand for each row of cells.
    """

    weights: Stream
    available: Signal
    start: Signal
    sending: Signal
    columns: Sequence[View]

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        self._side = g.size // g.weight_rows
        super().__init__(
            {
                "weights": In(stream.Signature(g.weights)),
                "available": Out(1),
                "start": In(1),
                "sending": Out(1),
                "columns": Out(data.ArrayLayout(g.operand, g.size)).array(g.weight_rows),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, side = self._geometry, self._side
        extents = {"dtype": DTYPE_BITS, "last_byte": g.last_byte, "last_column": range(g.size)}
        tiles = add_fifo(m, "tiles", data.StructLayout(extents), BUFFERED_TILES)
        squares: _Squares = {}
        for row, column in product(range(g.weight_rows), repeat=2):
            squares[row, column] = [
                Ram(width=8 * g.word_bytes, lanes=g.word_bytes, depth=BUFFERED_TILES * side)
                for _ in range(side)
            ]
            for lane, ram in enumerate(squares[row, column]):
                m.submodules[f"square{row}{column}_lane{lane}"] = ram
        self._gather(m, tiles, squares)
        self._send(m, tiles, squares)
        return m

    def _gather(self, m: Module, tiles: Fifo, squares: _Squares) -> None:
        g, item = self._geometry, self.weights.payload
        ways, bits = g.weight_rows, 8 * g.word_bytes
        tile = Signal(exact_log2(BUFFERED_TILES))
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

        # At double rate, two rows of the tile share a row of cells, and each has half of a word.
        half = wire(m, "half", ~item.transposed & g.by_format(item.dtype, lambda f: g.rates[f] > 1))
        lane_bytes = Mux(
            item.transposed,
            g.by_format(item.dtype, g.cell_bytes),
            g.by_format(item.dtype, lambda format: format.element_bytes),
        )
        line = wire(m, "line", Mux(half, item.index >> 1, item.index))  # of cells
        turn = wire(m, "turn", line[exact_log2(ways) : exact_log2(g.size)])
        lines = [to_words(g, x, lane_bytes == 1) for x in chunks(item.vector, g.vector_bits)]
        if ways > 1 and max(g.rates.values()) > 1:
            pairs = zip(
                *(chunks(x, 8)[: g.size] for x in chunks(item.vector, g.vector_bits)), strict=True
            )
            both = wire(m, "both_rows", Cat(pairs))
            lines = [Mux(half, both, words) for words in lines]
        lines = [chunks(wire(m, f"words{n}", words), bits) for n, words in enumerate(lines)]

        late_turn, tile = delayed(m, "turn", turn), delayed(m, "tile", tile)
        transposed = delayed(m, "transposed", item.transposed)
        for (row, column), rams in squares.items():
            name = f"square{row}{column}"
            words = Mux(
                item.transposed, Cat(lines[column][row::ways]), Cat(lines[row][column::ways])
            )
            words = delayed(m, name, rotate_up(m, name, wire(m, name, words), turn, bits))
            halves = 1 << item.index[0] if ways == 1 else Mux(line[0] == row, 0b11, 0)
            enables = Mux(fires(self.weights), Mux(half, halves, 0b11), 0)
            enables = delayed(m, f"{name}_enables", enables[: g.word_bytes], reset=True)
            for lane, ram in enumerate(rams):
                place = Mux(transposed, late_turn, lane - late_turn)[: len(turn)]
                m.d.comb += assign(
                    ram,
                    write_enable=enables,
                    write_address=Cat(place, tile),
                    write_data=words.word_select(lane, bits),
                )

    def _send(self, m: Module, tiles: Fifo, squares: _Squares) -> None:
        g, tile_info = self._geometry, tiles.head.payload
        ways, bits = g.weight_rows, 8 * g.word_bytes
        position = Signal(range(BUFFERED_TILES * self._side))
        place = position[: exact_log2(self._side)]
        reading = wire(m, "reading", self.start | self.sending)
        m.d.comb += [
            self.available.eq(tiles.head.valid & ~self.sending),
            tiles.head.ready.eq(place.all()),
        ]
        m.d.sync += self.sending.eq(reading & ~place.all())
        with m.If(reading):
            m.d.sync += position.eq(position + 1)
        for ram in chain(*squares.values()):  # `start` comes too late in its cycle for them all
            m.d.comb += assign(ram, read_enable=tiles.head.valid, read_address=position)

        back = delayed(m, "back", (-place)[: len(place)])
        late = delayed(m, "tile_info", tile_info, LATENCY)
        for column, out in enumerate(self.columns):
            diagonals = (Cat(ram.read_data for ram in squares[row, column]) for row in range(ways))
            parts = (
                rotate_up(m, f"column{n}{column}", x, back, bits) for n, x in enumerate(diagonals)
            )
            words = Cat(zip(*(chunks(part, bits) for part in parts), strict=True))
            inside = place * ways + column <= tile_info.last_column
            live = delayed(m, f"live{column}", reading & inside)
            words = delayed(m, f"column{column}_words", Mux(live, words, 0))
            name = port_names("weight", ways)[column]
            m.d.comb += out.eq(to_operands(m, name, g, words, late.dtype, late.last_byte))
