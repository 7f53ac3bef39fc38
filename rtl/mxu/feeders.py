"""The engines of the weights and matmul queues."""

from collections.abc import Sequence
from functools import partial

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.faults import Stall, Unit
from tpugen.arch.formats import DTYPE_BITS
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, delayed, select, up_down_counter, wire
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import fires, fork, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.engine import MOST_IN_FLIGHT, EnginePort, engine_port
from tpugen.rtl.gang import all_done
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.mxu.commands import tiles_command, weights_command
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.tile_reader import TileReader, vector_at
from tpugen.rtl.mxu.unpacker import Unpacker

# The useful multiply-accumulates that began in one cycle.
WORK = data.StructLayout({"macs": 21, "dtype": DTYPE_BITS})


class _Feeder(wiring.Component):
    """Reads an operand from VMEM and hands its vectors to the ``mxus``.

    Ports:
        engine: Operands to read.
        vmem: Reads them.
        mxus: Their vectors, on a stream for each MXU.
    """

    engine: EnginePort
    vmem: Sequence[ReadPort]
    mxus: Sequence[Stream]

    def __init__(
        self,
        g: Geometry,
        command: data.StructLayout,
        *,
        mxus: int,
        ways: int,
        vmem_rows: int,
        unit: Unit,
        vector: data.Layout,
        **more: wiring.Member,
    ) -> None:
        self._geometry = g
        self._reader = partial(TileReader, g, command, ways=ways, vmem_rows=vmem_rows, unit=unit)
        super().__init__(
            {
                "engine": In(engine_port(command)),
                "vmem": Out(read_port(g.port_bytes)).array(ways),
                "mxus": Out(stream.Signature(vector)).array(mxus),
                **more,
            }
        )

    def _read(self, m: Module) -> tuple[Stream, Value]:
        """The rows to hand out, and a bit that marks the last of each command."""
        m.submodules.reader = reader = self._reader()
        engine, rows, line = self.engine, reader.rows, reader.rows.payload.line
        for inner, outer in zip(reader.vmem, self.vmem, strict=True):
            wiring.connect(m, inner, wiring.flipped(outer))
        m.d.comb += [*pipe(engine.commands, reader.commands), engine.fault.eq(reader.fault)]

        ends = wire(m, "ends", line.last_part & line.last & line.last_tile)
        unfed = up_down_counter(
            m, "unfed", MOST_IN_FLIGHT, up=fires(engine.commands), down=fires(rows) & ends
        )
        m.d.comb += engine.moving.eq(fires(rows))
        with m.If(unfed.any() & ~fires(rows)):
            m.d.comb += engine.stall.eq(Mux(rows.valid, Stall.MXU, Stall.MEMORY))
        return rows, ends


class WeightFeeder(_Feeder):
    """Gives MXU *j* the columns from *j* * ``size`` on. One VMEM row may feed several at once.

    It serves the ``mxus`` of one of the ``ports``. A command is done when its last tile has been
    handed over.

    Ports:
        engine: Matrices of weights to read.
        vmem: Reads them, with a port for each row that an MXU takes in a cycle.
        mxus: Their tiles, on a stream for each MXU.
    """

    def __init__(self, g: Geometry, *, mxus: int, ports: int, vmem_rows: int) -> None:
        super().__init__(
            g,
            weights_command(g, mxus, ports),
            mxus=mxus // ports,
            ways=g.weight_rows,
            vmem_rows=vmem_rows,
            unit=Unit.WEIGHTS,
            vector=g.weights,
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, bits = self._geometry, exact_log2(self._geometry.size)
        rows, ends = self._read(m)
        line = rows.payload.line
        m.d.sync += self.engine.done.eq(fires(rows) & ends)

        plain, last_mxu = line.line_per_k, line.last_column[bits:]
        wanted, number = [], wire(m, "number", line.index * g.weight_rows)
        sinks, items = zip(*(self._way_to(m, x, line) for x in range(len(self.mxus))), strict=True)
        for index, item in enumerate(items):
            skipped = g.by_column_bytes(line, lambda each, index=index: index * each)
            slots = [slot + Mux(plain, skipped, 0) for slot in line.slots]
            slots = [wire(m, f"slot{index}", slot) for slot in slots]
            in_this_row = (last_mxu >= index) & (slots[0] >> g.slot_bits == line.part)
            wanted.append(Mux(plain, in_this_row, number[bits:] == index))
            m.d.comb += assign(
                item,
                vector=Cat(vector_at(g, *x) for x in zip(rows.payload.data, slots, strict=True)),
                dtype=line.dtype,
                transposed=~plain,
                index=Mux(plain, number, number[:bits]),
                last=line.last | ~plain & number[:bits].all(),
                last_byte=line.last_byte,
                last_column=Mux(last_mxu == index, line.last_column[:bits], g.size - 1),
            )
        fork(m, "weights", rows, sinks, Cat(wanted))
        return m

    def _way_to(self, m: Module, index: int, line: View) -> tuple[Stream, View]:
        """The stream that leads to an MXU, and the weights in its payload."""
        mxu = self.mxus[index]
        if not self._geometry.unpacks:
            return mxu, mxu.payload
        unpacker = Unpacker(self._geometry)
        m.submodules[f"unpacker{index}"] = Shared("unpacker", unpacker)
        m.d.comb += pipe(unpacker.weights, mxu)
        m.d.comb += assign(unpacker.lines.payload, packed=line.packed, header=line.header)
        return unpacker.lines, unpacker.lines.payload.weights


class ActivationFeeder(_Feeder):
    """Gives each vector to every MXU that has columns to compute; the others idle.

    If the MXUs work in teams, each team gets a vector of its own, from one of the ``ports``.
    A command is done when all of those have pulsed their bit of ``written``.

    Ports:
        engine: Matrices of activations to read.
        vmem: Reads them, with a port for each team of MXUs.
        mxus: Their vectors, on a stream for each MXU.
        written: For each MXU, pulses when it has written a command's last sum.
        work: The useful multiply-accumulates that began in one cycle, and their type.
    """

    written: Signal
    work: View

    def __init__(self, g: Geometry, *, mxus: int, ports: int, vmem_rows: int) -> None:
        super().__init__(
            g,
            tiles_command(g, mxus, ports),
            mxus=mxus,
            ways=ports,
            vmem_rows=vmem_rows,
            unit=Unit.MATMUL,
            vector=g.activations,
            written=In(mxus),
            work=Out(WORK),
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        rows, ends = self._read(m)
        line = rows.payload.line
        last_mxu = line.last_column[exact_log2(g.size) :]
        vectors = zip(rows.payload.data, line.slots, strict=True)
        vectors = [wire(m, f"vector{way}", vector_at(g, *x)) for way, x in enumerate(vectors)]
        team_sizes = [len(self.mxus) >> n for n in range(len(vectors).bit_length())]
        used = []
        for index, mxu in enumerate(self.mxus):
            used.append(select(line.teams, [last_mxu >= index % size for size in team_sizes]))
            m.d.comb += assign(
                mxu.payload,
                vector=select(line.teams, [vectors[index // size] for size in team_sizes]),
                dtype=line.dtype,
                last_byte=line.last_byte,
                next_tile=line.index == 0,
                accumulator=line.accumulator + line.index,
                accumulate=line.accumulate | ~line.first_tile,
                notify=ends,
            )
        used = wire(m, "used", Cat(used))
        awaited = add_fifo(m, "awaited", len(used), 16)
        m.d.comb += awaited.tail.payload.eq(used)
        fork(m, "activations", rows, [*self.mxus, awaited.tail], Cat(used, ends))
        m.d.comb += awaited.head.ready.eq(all_done(m, "mxu", list(self.written), awaited.head))
        m.d.comb += self.engine.done.eq(fires(awaited.head))

        last_k = g.by_format(line.dtype, lambda f: line.last_byte >> exact_log2(f.element_bytes))
        depth = delayed(m, "depth", Mux(fires(rows), last_k + 1, 0), reset=True)
        columns = (line.last_column + 1) * (line.last_way + 1)
        columns = delayed(m, "columns", Mux(fires(rows), columns, 0), reset=True)
        dtype = delayed(m, "dtype", Mux(fires(rows), line.dtype, 0), reset=True)
        m.d.sync += assign(self.work, macs=depth * columns, dtype=dtype)
        return m
