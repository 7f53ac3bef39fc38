"""Starts and stops the chip for the host."""

from collections.abc import Collection, Mapping

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.commands import Queue
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.formats import Format
from tpugen.arch.ici import IciShape
from tpugen.arch.registers import (
    COUNTER_BITS,
    REGISTER_ADDRESS_BITS,
    REGISTERS,
    counter_address,
    register_map,
)
from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.logic import all_of, any_of, assign, delayed, struct, view, wire
from tpugen.rtl.common.types import View
from tpugen.rtl.core import CoreStatus, core_events
from tpugen.rtl.engine import Fault
from tpugen.rtl.host.counters import count_events, count_sparse_events
from tpugen.rtl.host.links import control_links
from tpugen.rtl.host.register_file import register_layout, serve_reads, serve_writes
from tpugen.rtl.ici.unit import IciControl, control_port
from tpugen.rtl.memory.axi import Axi, axi4_lite
from tpugen.rtl.scalar.boot import Launch
from tpugen.rtl.sparsecore.layouts import events_layout


class Controller(wiring.Component):
    """The registers, the interrupt, the watchdog and the counters.

    A run has two phases. While ``running``, the cores are out of reset. When all have finished, or
    at the first fault, they go back into reset and the chip stays ``busy`` until ``bus_idle``. Then
    ``irq`` rises. If the bus hangs, it rises after the watchdog's time, with ``busy`` still set.
    A link that goes down is a fault even after that, and raises ``irq`` again.

    Ports:
        s_axil: The host's AXI4-Lite port to the registers.
        irq: High from the end of a program until the host acknowledges it.
        running: The cores are out of reset.
        busy: A program is running, or its last bursts are still on the bus.
        bus_idle: No AXI master has a burst open.
        launch: The registers that describe the program.
        hbm_base: The AXI address at which the chip's window on HBM starts.
        hbm_limit: The bytes in that window.
        status: Each core's end, address and fault.
        events: What each core did in this cycle.
        sparse_events: What each SparseCore did in this cycle.
        fault_value: The bad id or offset behind a SparseCore's fault.
        ici: The interconnect's settings and events.
        unlinked: Holds the interconnect in reset.
    """

    s_axil: Axi
    irq: Signal
    running: Signal
    busy: Signal
    bus_idle: Signal
    launch: Launch
    hbm_base: Signal
    hbm_limit: Signal
    status: View
    events: View
    sparse_events: View
    fault_value: Signal
    ici: IciControl
    unlinked: Signal

    def __init__(
        self,
        *,
        cores: int,
        hbm_channels: int,
        queues: Collection[Queue],
        formats: Collection[Format],
        counters: bool,
        sparse: SparseShape | None,
        ici: IciShape | None,
        identity: Mapping[str, int],
    ) -> None:
        self._cores, self._queues, self._formats = cores, queues, formats
        self._sparse, self._ici, self._identity = sparse, ici, identity
        self._counters, optional = counters, {}
        if sparse:
            news = data.ArrayLayout(events_layout(sparse), sparse.cores)
            optional = {"sparse_events": In(news), "fault_value": In(32)}
        if ici:
            optional |= {"ici": Out(control_port(ici)), "unlinked": Out(1)}
        super().__init__(
            {
                "s_axil": In(axi4_lite(addr_width=REGISTER_ADDRESS_BITS)),
                "irq": Out(1),
                "running": Out(1),
                "busy": Out(1),
                "bus_idle": In(1),
                "launch": Out(Launch),
                "hbm_base": Out(64),
                "hbm_limit": Out(64),
                "status": In(data.ArrayLayout(CoreStatus, cores)),
                "events": In(data.ArrayLayout(core_events(hbm_channels), cores)),
                **optional,
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        registers = register_map(sparse=bool(self._sparse), ici=bool(self._ici), options=True)
        written = serve_writes(m, self.s_axil, registers, locked=self.busy)
        m.d.comb += assign(
            self.launch, **{name: written[name] for name in Launch.as_shape().members}
        )
        m.d.comb += assign(self, hbm_base=written["hbm_base"], hbm_limit=written["hbm_limit"])
        control = view(register_layout(REGISTERS["control"]), written.pop("control"))
        start = wire(m, "start", control.start & ~self.busy)
        values = {name: value for name, value in written.items() if name != "route"}
        if self._ici:
            unlinked, links = control_links(
                m, self.ici, written, start=start, unlink=control.unlink
            )
            m.d.comb += self.unlinked.eq(unlinked)
            values |= links
        link_down = values.get("links_down", Const(0)).any()
        values |= self._run(m, control, start, self._watch(m, written["watchdog"]), link_down)

        values |= {name: Const(value, 32) for name, value in self._identity.items()}
        if self._sparse:
            values |= count_sparse_events(m, self.sparse_events, written["tile"], clear=start)
            with m.If(self.running):  # after which the SparseCores are in reset
                values["fault_value"] = delayed(m, "fault_value", self.fault_value, reset=True)
        readable = {registers[name].address: value for name, value in values.items()}
        for core in range(self._cores if self._counters else 0):
            counters = count_events(
                m, f"core{core}", self.events[core], self._queues, self._formats, clear=start
            )
            readable |= {counter_address(name, core): value for name, value in counters.items()}
        serve_reads(m, self.s_axil, readable)
        return m

    def _watch(self, m: Module, limit: Value) -> Value:
        """Pulses after ``limit`` cycles in which nothing advanced, and again ``limit`` later."""
        events = [self.events[core] for core in range(self._cores)]
        progress = any_of(
            e.advanced | e.received | any_of(e.queues[q.slot].moving for q in self._queues)
            for e in events
        )
        left = Signal(32)
        expired = Signal()
        restart = delayed(m, "progress", progress | ~self.busy, reset=True) | expired
        m.d.sync += left.eq(Mux(restart, limit, left - left.any()))
        m.d.sync += expired.eq((left == 1) & ~restart)
        return expired

    def _run(
        self, m: Module, control: View, start: Value, expired: Value, link_down: Value
    ) -> dict[str, Value]:
        """The state of a run, and the registers that describe it."""
        cores = [self.status[core] for core in range(self._cores)]
        found = struct(Fault)
        found_core = Signal(8)
        # Last in this order wins: a core's own fault, then the lowest core.
        for index, core in reversed(list(enumerate(cores))):
            with m.If((control.abort | expired) & ~core.finished):
                cause = Mux(expired, Cause.WATCHDOG, Cause.HOST_ABORT)
                m.d.comb += assign(found, cause=cause, unit=Unit.CONTROL, pc=core.pc)
                m.d.comb += found_core.eq(index)
        for index, core in reversed(list(enumerate(cores))):
            with m.If(core.fault.cause.any()):
                m.d.comb += [found.eq(core.fault), found_core.eq(index)]

        fault, status = (struct(register_layout(REGISTERS[x]), name=x) for x in ("fault", "status"))
        fault_pc = Signal(32)
        cycles = Signal(COUNTER_BITS)
        reported = Signal()
        m.d.comb += assign(status, busy=self.busy, done=self.irq)
        with m.If(control.acknowledge):
            m.d.sync += self.irq.eq(0)
        with m.If(start):
            m.d.sync += Cat(self.irq, reported, cycles).eq(0)
            m.d.sync += [self.running.eq(1), self.busy.eq(1), fault.eq(0), fault_pc.eq(0)]
        with m.Elif(self.running):
            with m.If(found.cause.any()):
                m.d.sync += assign(fault, cause=found.cause, unit=found.unit, core=found_core)
                m.d.sync += [fault_pc.eq(found.pc), self.running.eq(0)]
            with m.Elif(all_of(core.finished for core in cores)):
                m.d.sync += self.running.eq(0)
        with m.Elif(self.busy):
            m.d.sync += self.busy.eq(~self.bus_idle)
            with m.If((self.bus_idle | expired) & ~reported):
                m.d.sync += [self.irq.eq(1), reported.eq(1)]
        with m.If(link_down & ~fault.cause.any() & ~start):
            m.d.sync += assign(fault, cause=Cause.LINK_DOWN, unit=Unit.ICI, core=0)
            m.d.sync += [fault_pc.eq(0), self.running.eq(0)]
            with m.If(reported):
                m.d.sync += self.irq.eq(1)
        with m.If(self.busy & ~reported):
            m.d.sync += cycles.eq(cycles + 1)
        return {
            "status": status.as_value(),
            "fault": fault.as_value(),
            "fault_pc": fault_pc,
            "cycles": cycles,
        }
