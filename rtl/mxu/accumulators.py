"""The banks in which sums over K build up."""

from amaranth import Cat, EnableInserter, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.chip import ACCUMULATOR_BANKS
from tpugen.rtl.arith.adder import Adder
from tpugen.rtl.arith.float32 import NEGATIVE_ZERO
from tpugen.rtl.common.fifo import answer_queue
from tpugen.rtl.common.grid import Grid, Wiring, add_grid
from tpugen.rtl.common.logic import assign, chunks, delayed, select, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Hardware, Stream, View
from tpugen.rtl.mxu.geometry import Geometry

# The cycles by which an update comes ahead of its sums, so that its row is read in time.
LEAD = 2


def update_layout(geometry: Geometry) -> data.StructLayout:
    return data.StructLayout(
        {"row": geometry.accumulator, "accumulate": 1, "is_float": 1, "notify": 1}
    )


def reuse_distance(geometry: Geometry) -> int:
    """The fewest cycles between an update of a row and another that adds to it."""
    return LEAD + geometry.adder_latency + 1


class _Lane(Stoppable):
    """One column's adder.

    Ports:
        enable: Time passes only while this is high.
        is_float: Whether the pair is fp32, and not int32.
        pair: The array's sum, and the accumulator's old value.
        total: Their sum.
    """

    enable: In(1)
    is_float: In(1)
    pair: In(data.ArrayLayout(32, 2))
    total: Out(32)

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__()

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        g = self._geometry
        m.submodules.adder = adder = Adder(
            integers=g.integers, floats=g.floats, latency=g.adder_latency
        )
        m.d.comb += assign(adder, a=self.pair[0], b=self.pair[1], is_float=self.is_float)
        m.d.comb += self.total.eq(adder.total)
        return EnableInserter(self.enable)(m)


_LANE_WIRING = Wiring(down=(("pair", "total"),), broadcast=("enable", "is_float"))


class Accumulators(wiring.Component):
    """Two banks of rows. Each cycle, one row is updated and one, or a part of one, is drained.

    ``update`` is taken while ``update_valid``, and its ``sums`` are due two cycles later. It
    cannot stall. ``done`` pulses once a notifying update can be drained. A row asked for in
    ``drains`` appears in ``rows`` three cycles later or more.

    The caller keeps the reuse distance, holds ``enable`` high while an update is in flight, and
    never drains a bank that has an update in flight.

    Ports:
        enable: Runs the adders.
        update_valid: Takes ``update``.
        update: The row to update, and whether to add to it or replace it.
        sums: The array's sums for the update of two cycles before.
        done: Pulses once a notifying update can be drained.
        drains: Rows to read out.
        rows: Their sums.
    """

    enable: Signal
    update_valid: Signal
    update: View
    sums: View
    done: Signal
    drains: Stream
    rows: Stream

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                "enable": In(1),
                "update_valid": In(1),
                "update": In(update_layout(g)),
                "sums": In(data.ArrayLayout(32, g.size)),
                "done": Out(1),
                "drains": In(stream.Signature(g.drain)),
                "rows": Out(stream.Signature(8 * g.port_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        bank_at = exact_log2(g.bank_rows)
        banks = [Ram(width=32 * g.size, depth=g.bank_rows) for _ in range(ACCUMULATOR_BANKS)]
        stored = [bank.read_data for bank in banks]

        reading = delayed(m, "reading", self.update)
        adding = delayed(m, "adding", reading)
        writing = delayed(m, "writing", adding, g.adder_latency)
        write = delayed(m, "write", self.update_valid, LEAD + g.adder_latency, reset=True)
        m.d.sync += self.done.eq(write & writing.notify)

        # To store a sum, add what leaves every value alone: 0 for integers and -0 for floats.
        identity = Mux(reading.is_float, NEGATIVE_ZERO, 0).replicate(g.size)
        old = Mux(reading.accumulate, select(reading.row[bank_at:], stored), identity)
        old = delayed(m, "old", old)
        lanes = Grid("accumulator_lane", lambda: _Lane(g), _LANE_WIRING, rows=1, columns=g.size)
        add_grid(m, "lanes", lanes)
        m.d.comb += assign(lanes, enable=self.enable, is_float=adding.is_float)
        pairs = zip(chunks(self.sums.as_value(), 32), chunks(old, 32), strict=True)
        m.d.comb += lanes.pair.eq(Cat(Cat(pair) for pair in pairs))

        drain, drain_row = wire(m, "drain", fires(self.drains)), self.drains.payload[g.part_bits :]
        part = delayed(
            m, "drain_part", Cat(self.drains.payload[: g.part_bits], drain_row[bank_at:])
        )
        answers, room = answer_queue(m, "drained", self.rows, asked=drain)
        m.d.comb += [
            self.drains.ready.eq(room),
            answers.valid.eq(delayed(m, "drain", drain, reset=True)),
            answers.payload.eq(select(part, chunks(Cat(stored), 8 * g.port_bytes))),
        ]

        for index, bank in enumerate(banks):
            m.submodules[f"bank{index}"] = bank
            updating = self.update_valid & (self.update.row[bank_at:] == index)
            m.d.comb += assign(
                bank,
                read_enable=updating | drain & (drain_row[bank_at:] == index),
                read_address=Mux(updating, self.update.row, drain_row),
                write_enable=write & (writing.row[bank_at:] == index),
                write_address=writing.row,
                write_data=lanes.total,
            )
        return m
