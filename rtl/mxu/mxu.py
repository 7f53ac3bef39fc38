"""One MXU: a weight buffer, the systolic array, accumulators, and the interlocks between them."""

from collections.abc import Mapping

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.delay import DelayLines
from tpugen.rtl.common.logic import any_of, assign, delayed, join_fields, struct, wire
from tpugen.rtl.common.streams import buffered, fires, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.mxu import accumulators, weight_buffer
from tpugen.rtl.mxu.array import SystolicArray
from tpugen.rtl.mxu.cell import beat_layout
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.operands import to_operands, to_words

# From the decision to issue a beat to the array's edge.
_ISSUE_LATENCY = weight_buffer.LATENCY + 1


class Mxu(wiring.Component):
    """Multiplies each vector of ``activations`` by a tile of ``weights``, into an accumulator row.

    Takes one activation vector and ``weight_rows`` of weights per cycle, and drains one row per
    cycle. A tile loads while the one before it runs, so there is no gap between tiles that have
    at least ``size / weight_rows`` vectors each.

    A vector waits here until its tile is in the shadow weights, and until an earlier sum for its
    row has landed. Past that point nothing stalls. ``done`` pulses when the row of a notifying
    vector has been written. The caller must not ask ``drains`` for a row of a bank that still has
    vectors in flight, nor send vectors to a bank until its drained ``rows`` have come back.

    Ports:
        weights: Each tile's rows in turn, or its columns if they are ``transposed``. ``index``
            numbers them, and ``last`` completes the tile. It is zero past ``last_column``, and past
            ``last_byte`` of each column.
        activations: Vectors to multiply, which are zero past ``last_byte``. One with ``next_tile``
            moves on to the next tile first. Its sums replace the row ``accumulator``, or with
            ``accumulate`` add to it.
        done: Pulses when the sums of a vector that has ``notify`` can be drained.
        drains: The numbers of accumulator rows to read out. If a row takes several beats, the low
            bits pick one.
        rows: The sums that were asked for, in order: 32 bits for each column, the first lowest.
    """

    weights: Stream
    activations: Stream
    done: Signal
    drains: Stream
    rows: Stream

    def __init__(
        self,
        *,
        size: int,
        formats: Mapping[str, int],
        bank_rows: int = 8,
        adder_depth: int = 4,
        weight_rows: int = 1,
        macs_per_dsp: int = 1,
        port_bytes: int | None = None,
    ) -> None:
        """``bank_rows`` is the rows in each of the two banks of accumulators, and ``port_bytes``
        the width of ``rows``, by default a whole row. The others are a chip file's keys.
        """
        self._geometry = g = Geometry(
            size=size,
            formats=formats,
            bank_rows=bank_rows,
            adder_depth=adder_depth,
            weight_rows=weight_rows,
            macs_per_dsp=macs_per_dsp,
            port_bytes=port_bytes,
        )
        super().__init__(
            {
                "weights": In(stream.Signature(g.weights)),
                "activations": In(stream.Signature(g.activations)),
                "done": Out(1),
                "drains": In(stream.Signature(g.drain)),
                "rows": Out(stream.Signature(8 * g.port_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        m.submodules.weight_buffer = tiles = weight_buffer.WeightBuffer(g)
        m.submodules.array = array = SystolicArray(g)
        m.submodules.accumulators = sums = accumulators.Accumulators(g)
        m.d.comb += [
            *pipe(buffered(m, "weight", self.weights), tiles.weights),
            *pipe(self.drains, sums.drains),
            *pipe(sums.rows, self.rows),
            sums.sums.eq(array.sums),
            self.done.eq(sums.done),
        ]

        vectors = buffered(m, "vector", self.activations)
        issue = self._interlock(m, vectors, tiles)
        self._feed(m, array, tiles, vectors.payload, issue)

        # The array runs from each issue until its sums have landed, and idles otherwise.
        flight = _ISSUE_LATENCY + array.latency - accumulators.LEAD
        countdown = Signal(range(flight + accumulators.reuse_distance(g) + 1))
        enable = Signal()
        with m.If(issue | tiles.start | tiles.sending):
            m.d.sync += [countdown.eq(flight + accumulators.reuse_distance(g)), enable.eq(1)]
        with m.Elif(countdown.any()):
            m.d.sync += countdown.eq(countdown - 1)
        with m.Else():
            m.d.sync += enable.eq(0)
        m.d.comb += [array.enable.eq(enable), sums.enable.eq(enable)]

        item = vectors.payload
        update = struct(accumulators.update_layout(g))
        m.d.comb += assign(
            update,
            row=item.accumulator,
            accumulate=item.accumulate,
            is_float=g.by_format(item.dtype, lambda format: format.is_float),
            notify=item.notify,
        )
        lines = DelayLines(m, enable, longest=flight)
        in_flight = Signal(flight)
        m.d.sync += in_flight.eq(Cat(issue, in_flight))
        m.d.comb += [
            sums.update.eq(lines.delay("updates", delayed(m, "update", update), flight - 1)),
            sums.update_valid.eq(in_flight[-1]),
        ]
        return m

    def _interlock(self, m: Module, vectors: Stream, tiles: weight_buffer.WeightBuffer) -> Value:
        """Decides when a vector and a tile enter the array. Returns the former."""
        item = vectors.payload
        issue = wire(m, "issue", fires(vectors))

        clashes, row, issued = [], item.accumulator, issue
        for age in range(1, accumulators.reuse_distance(self._geometry)):
            row = delayed(m, f"row{age}", row)
            issued = delayed(m, f"issued{age}", issued, reset=True)
            clashes.append(issued & (row == item.accumulator))

        shadow_taken = Signal()
        swap = wire(m, "swap", issue & item.next_tile)
        m.d.sync += shadow_taken.eq(tiles.start | shadow_taken & ~swap)
        m.d.comb += [
            tiles.start.eq(tiles.available & (~shadow_taken | swap)),
            vectors.ready.eq(
                (~item.next_tile | shadow_taken & ~tiles.sending)
                & ~(item.accumulate & any_of(clashes))
            ),
        ]
        return issue

    def _feed(
        self,
        m: Module,
        array: SystolicArray,
        tiles: weight_buffer.WeightBuffer,
        item: View,
        issue: Value,
    ) -> None:
        """Brings activations and weights to the array's edge, equally late."""
        g = self._geometry
        late = delayed(m, "late", item, weight_buffer.LATENCY)
        words = to_words(g, late.vector, g.by_format(late.dtype, g.cell_bytes) == 1)
        activations = to_operands(m, "activation", g, words, late.dtype, late.last_byte)
        activations = delayed(m, "activations", activations)
        columns = [delayed(m, f"weights{n}", column) for n, column in enumerate(tiles.columns)]
        weights = [Cat(column[row] for column in columns) for row in range(g.size)]
        format = delayed(m, "format", g.by_format(late.dtype, list(g.rates).index))
        swap = delayed(m, "swap", issue & item.next_tile, _ISSUE_LATENCY, reset=True)
        load = delayed(m, "load", tiles.start, _ISSUE_LATENCY, reset=True)
        shared = {"format": format, "swap": swap, "load": load}
        beats = (
            join_fields(beat_layout(g), activation=activations[row], weight=weights[row], **shared)
            for row in range(g.size)
        )
        m.d.comb += array.beats.eq(Cat(beats))


def mxu_of(g: Geometry) -> Mxu:
    return Mxu(
        size=g.size,
        formats={format.name: rate for format, rate in g.rates.items()},
        bank_rows=g.bank_rows,
        adder_depth=g.adder_depth,
        weight_rows=g.weight_rows,
        macs_per_dsp=g.macs_per_dsp,
        port_bytes=g.port_bytes,
    )
