"""Writes what other chips send to a core, and counts it in the inboxes."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.ici import INBOXES
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, elements, select, up_down_counter, wire
from tpugen.rtl.common.streams import buffered, fires
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.engine import Fault, report_fault
from tpugen.rtl.ici.layouts import INBOX_COUNTS, parcel_layout
from tpugen.rtl.memory.port import WritePort, write_port

_MOST_LANDING = 32


class Receiver(wiring.Component):
    """Writes a row per cycle. Sends are counted in the order in which they came, once landed.

    It waits for nothing but the memories, so no program can block the network. In reset it takes
    every row and drops it. A row past ``hbm_limit``, or an AXI error, is a fault with no ``pc``.

    Ports:
        parcels: Rows that other chips have sent to this core.
        write_vmem: Writes those that are for VMEM.
        write_hbm: Writes those that are for HBM.
        hbm_limit: The bytes of HBM that it may reach.
        inboxes: For each inbox, the sends that have landed.
        moving: Pulses for each row.
        fault: What has stopped it, if anything.
    """

    parcels: Stream
    write_vmem: WritePort
    write_hbm: WritePort
    hbm_limit: Signal
    inboxes: View
    moving: Signal
    fault: Fault

    def __init__(self, *, row_bytes: int) -> None:
        self._row_bytes = row_bytes
        super().__init__(
            {
                "parcels": In(stream.Signature(parcel_layout(row_bytes))),
                "write_vmem": Out(write_port(row_bytes)),
                "write_hbm": Out(write_port(row_bytes)),
                "hbm_limit": In(ADDRESS_BITS),
                "inboxes": Out(INBOX_COUNTS),
                "moving": Out(1),
                "fault": Out(Fault),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, ports = buffered(m, "row", self.parcels), (self.write_vmem, self.write_hbm)
        row, last = rows.payload, rows.payload.write.notify
        unlanded = add_fifo(m, "unlanded", range(INBOXES), _MOST_LANDING)
        done = wire(m, "done", self.write_vmem.done | self.write_hbm.done)
        m.d.comb += assign(unlanded.tail, valid=fires(rows) & last & ~row.empty)
        m.d.comb += [unlanded.tail.payload.eq(row.peer.inbox), unlanded.head.ready.eq(done)]
        landing = up_down_counter(m, "landing", _MOST_LANDING, up=unlanded.tail.valid, down=done)

        # Only one memory at a time has sends to report, and a notify waits for them all.
        in_hbm = Signal()
        with m.If(unlanded.tail.valid):
            m.d.sync += in_hbm.eq(row.hbm)
        in_order = ~last | (landing == 0) | ~row.empty & (row.hbm == in_hbm) & unlanded.tail.ready
        limit = self.hbm_limit[exact_log2(self._row_bytes) :]
        outside = wire(m, "outside", row.hbm & ~row.empty & (row.write.span.row >= limit))
        go = wire(m, "go", rows.valid & in_order & ~outside)
        for hbm, port in enumerate(ports):
            m.d.comb += port.request.valid.eq(go & ~row.empty & (row.hbm == hbm))
            m.d.comb += port.request.payload.eq(row.write)
        ready = row.empty | select(row.hbm, [port.request.ready for port in ports])
        m.d.comb += rows.ready.eq(go & ready)
        m.d.sync += self.moving.eq(fires(rows))

        with m.If(self.write_hbm.error):
            report_fault(m, self.fault, cause=Cause.AXI_ERROR, unit=Unit.RECEIVE, pc=0)
        with m.Elif(rows.valid & outside):
            report_fault(m, self.fault, cause=Cause.ADDRESS_OUT_OF_RANGE, unit=Unit.RECEIVE, pc=0)
        with m.Elif((done | fires(rows) & row.empty) & ~self.fault.cause.any()):
            counted = wire(m, "counted", Mux(done, unlanded.head.payload, row.peer.inbox))
            for inbox, count in enumerate(elements(self.inboxes)):
                with m.If(counted == inbox):
                    m.d.sync += count.eq(count + 1)
        return m
