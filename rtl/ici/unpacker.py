"""Turns the packets that are for this chip back into rows."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.ici import IciShape
from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.logic import assign, chunks, delayed, select, struct, view
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import fires, new_stream, pipe, registered
from tpugen.rtl.common.types import Stream
from tpugen.rtl.ici.layouts import flit_layout, header_layout, parcel_layout


class _Gatherer(wiring.Component):
    """One link's packets, a flit per cycle. Its rows promise no ``more``.

    Ports:
        flits: Packets, header first.
        parcels: Their rows.
    """

    flits: Stream
    parcels: Stream

    def __init__(self, shape: IciShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "flits": In(stream.Signature(flit_layout(shape))),
                "parcels": Out(stream.Signature(parcel_layout(shape.row_bytes))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, flit, layout = self._shape, self.flits.payload, header_layout(self._shape)
        flit_bits, row_bits = exact_log2(shape.flit_bytes), exact_log2(shape.row_bytes)
        out = new_stream("row", parcel_layout(shape.row_bytes))
        parcel = struct(out.payload.shape(), reset_less=True)
        m.d.comb += [out.payload.eq(parcel), self.flits.ready.eq(out.ready | ~out.valid)]
        with m.If(out.ready):
            m.d.sync += out.valid.eq(0)

        new, span = view(layout, flit.data[: layout.size]), parcel.write.span
        within = Signal()
        fresh_row = Signal(reset_less=True)
        offset = Signal.like(new.offset, reset_less=True)
        in_row = offset[flit_bits:row_bits]
        with m.If(fires(self.flits) & ~within):
            last_byte = delayed(m, "last_byte", new.last_byte)
            signals = delayed(m, "signals", new.signals)
            m.d.sync += assign(parcel, peer=new.peer, hbm=new.hbm, empty=flit.last)
            m.d.sync += [parcel.write.notify.eq(1), span.more.eq(0), out.valid.eq(flit.last)]
            m.d.sync += [within.eq(~flit.last), offset.eq(new.offset), fresh_row.eq(1)]
        with m.Elif(fires(self.flits)):
            ends = flit.last | (in_row == shape.row_flits - 1)
            for place, piece in enumerate(chunks(parcel.write.data, len(flit.data))):
                with m.If(in_row == place):
                    m.d.sync += piece.eq(flit.data)
            with m.If(fresh_row):
                m.d.sync += Cat(span.first, span.row).eq(offset)
            m.d.sync += span.last.eq(Cat(Mux(flit.last, last_byte, -1)[:flit_bits], in_row))
            m.d.sync += [parcel.write.notify.eq(flit.last & signals), out.valid.eq(ends)]
            m.d.sync += [within.eq(~flit.last), fresh_row.eq(ends)]
            m.d.sync += offset.eq(offset[flit_bits:] + 1 << flit_bits)
        m.d.comb += pipe(registered(m, "gathered", out), self.parcels)
        return m


class Unpacker(wiring.Component):
    """Gives the cores a row per cycle, from the links in turn. Each link's rows stay in order.

    Ports:
        ejected: Packets for this chip, on a stream for each link.
        parcels: The rows that each core receives.
    """

    ejected: Sequence[Stream]
    parcels: Sequence[Stream]

    def __init__(self, shape: IciShape, *, cores: int) -> None:
        self._shape = shape
        super().__init__(
            {
                "ejected": In(stream.Signature(flit_layout(shape))).array(shape.links),
                "parcels": Out(stream.Signature(parcel_layout(shape.row_bytes))).array(cores),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        gatherers = [_Gatherer(self._shape) for _ in self.ejected]
        for link, gatherer in enumerate(gatherers):
            m.submodules[f"gatherer{link}"] = Shared("ici_gatherer", gatherer)
            m.d.comb += pipe(self.ejected[link], gatherer.flits)
        merged, _ = round_robin(m, "link", [gatherer.parcels for gatherer in gatherers])
        core = merged.payload.peer.core
        m.d.comb += merged.ready.eq(select(core, [port.ready for port in self.parcels]))
        for index, port in enumerate(self.parcels):
            m.d.comb += assign(port, valid=merged.valid & (core == index), payload=merged.payload)
        return m
