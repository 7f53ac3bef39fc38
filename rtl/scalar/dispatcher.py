"""Carries out the scalar unit's requests: operands, commands, waits and semaphores."""

from collections.abc import Mapping
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import COMMANDS, CORE_SEMAPHORES, Operand, Queue
from tpugen.arch.faults import Cause, Unit
from tpugen.rtl.common.logic import all_of, assign, delayed, select, wire
from tpugen.rtl.common.streams import Stream, buffered, fires
from tpugen.rtl.engine import CAUSE, Event, Fault, engine_port, report_fault
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.scalar.command_builder import CommandBuilder, command_layouts
from tpugen.rtl.scalar.command_queue import CommandQueue, reached
from tpugen.rtl.scalar.requests import Action, dispatch_port

EVENTS = data.ArrayLayout(Event, len(Queue))

# A command of either queue waits for the other's last command on the same accumulator bank.
_INTERLOCKED = {Queue.MATMUL: Queue.DRAIN, Queue.DRAIN: Queue.MATMUL}


def signal_ports(chip: Chip) -> dict[str, wiring.Member]:
    if Queue.SIGNAL not in chip.queues:
        return {}
    return {"signalled": Out(32), "signals": In(data.ArrayLayout(32, chip.cores))}


class Dispatcher(wiring.Component):
    """Has a port for each queue's engine, under the queue's name.

    A SET takes one cycle. Any other request takes two, the first to check it, and more if its queue
    is full. A request that fails its check is a fault, and reaches no engine.

    With several cores, ``signalled`` is this one's signal semaphore and ``signals`` has all.
    """

    dispatch: Any
    events: Any
    fault: Any
    signalled: Signal
    signals: Any

    def __init__(self, chip: Chip) -> None:
        self._geometry, self._mxus = Geometry.of(chip), chip.mxus
        self._queues, self._spaces = chip.queues, chip.spaces
        self._peers = chip.cores if Queue.SIGNAL in chip.queues else 0
        layouts = command_layouts(self._geometry, chip.mxus)
        self._layouts = {queue: layouts[queue] for queue in chip.queues if queue in layouts}
        super().__init__(
            {
                "dispatch": In(dispatch_port()),
                **{q.name.lower(): Out(engine_port(c)) for q, c in self._layouts.items()},
                "events": Out(EVENTS),
                "fault": Out(Fault),
                **signal_ports(chip),
            }
        )

    def engine(self, queue: Queue) -> Any:
        return getattr(self, queue.name.lower())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queues, retired = self._add_queues(m)
        issued = {queue: Signal(32, name=f"{queue.name.lower()}_issued") for queue in queues}

        requests = buffered(m, "request", self.dispatch.requests)
        request = requests.payload
        operands = self._operands(m, requests)
        builder = CommandBuilder(
            m, self._geometry, self._mxus, operands, request, sparse=Queue.SPARSE in queues
        )
        passed = self._check(m, requests, builder, issued)

        entries = {queue: fifo.entries for queue, fifo in queues.items()}
        for queue, entry in entries.items():
            m.d.comb += assign(
                entry.payload,
                semaphore=request.semaphore,
                value=request.value,
                tag=operands[Operand.TAG],
                command=builder.payloads.get(queue, 0),
            )
        count = select(request.semaphore, list(retired))
        synced = delayed(m, "synced", reached(count, request.value))
        drained = delayed(m, "drained", all_of(retired[q] == issued[q] for q in queues))
        m.d.sync += assign(self.dispatch, issued=0, released=0)

        with m.If(requests.valid), m.Switch(request.action):
            with m.Case(Action.SET):
                m.d.comb += requests.ready.eq(1)
            with m.Case(Action.WAIT):
                for queue, entry in entries.items():
                    with m.If(passed & (request.queue == queue)):
                        m.d.comb += [entry.valid.eq(1), entry.payload.waits.eq(1)]
                        m.d.comb += requests.ready.eq(entry.ready)
            with m.Case(Action.ISSUE):
                self._issue(m, requests, passed, builder, entries, issued)
            with m.Default():
                over = passed & Mux(request.action == Action.SYNC, synced, drained)
                m.d.comb += requests.ready.eq(over)
                m.d.sync += self.dispatch.released.eq(over)
        return m

    def _add_queues(self, m: Module) -> tuple[dict[Queue, CommandQueue], Any]:
        """The queues, and the semaphores by number."""
        count = CORE_SEMAPHORES + self._peers if self._peers else max(self._queues) + 1
        retired: Any = Signal(data.ArrayLayout(32, count))
        queues = {}
        for queue in self._queues:
            layout = self._layouts.get(queue, data.StructLayout({}))
            queues[queue] = fifo = CommandQueue(layout, semaphores=count)
            m.submodules[f"{queue.name.lower()}_queue"] = fifo
            m.d.comb += [retired[queue].eq(fifo.retired), fifo.semaphores.eq(retired)]
            m.d.comb += self.events[queue].eq(fifo.event)
            if queue is Queue.SIGNAL:
                m.d.comb += [fifo.engine.commands.ready.eq(1), self.signalled.eq(fifo.retired)]
                m.d.sync += fifo.engine.done.eq(fifo.engine.commands.valid)
            else:
                wiring.connect(m, fifo.engine, wiring.flipped(self.engine(queue)))
        for core in range(self._peers):
            m.d.comb += retired[CORE_SEMAPHORES + core].eq(self.signals[core])
        return queues, retired

    def _operands(self, m: Module, requests: Stream) -> dict[Operand, Value]:
        request = requests.payload
        operands = {o: Signal(32, name=o.name.lower(), init=o.default) for o in Operand}
        for operand, register in operands.items():
            with m.If(
                requests.valid & (request.action == Action.SET) & (request.operand == operand)
            ):
                m.d.sync += register.eq(request.value)
            if operand is not Operand.TAG:
                with m.Elif(fires(requests) & (request.action == Action.ISSUE)):
                    m.d.sync += register.eq(operand.default)
        return dict(operands)

    def _check(
        self, m: Module, requests: Stream, builder: CommandBuilder, issued: Mapping[Queue, Value]
    ) -> Value:
        """High from a request's second cycle on, if it may be carried out."""
        request = requests.payload
        cause = Signal(CAUSE)
        with m.Switch(request.action):
            with m.Case(Action.WAIT, Action.SYNC):
                count = select(
                    request.semaphore, [issued.get(q, 0) for q in Queue if q <= max(issued)]
                )
                own = request.semaphore.matches(*issued) & reached(count, request.value)
                peers = range(CORE_SEMAPHORES, CORE_SEMAPHORES + self._peers)
                with m.If((request.action == Action.WAIT) & ~request.queue.matches(*issued)):
                    m.d.comb += cause.eq(Cause.ILLEGAL_INSTRUCTION)
                with m.Elif(~own & ~request.semaphore.matches(*peers)):
                    m.d.comb += cause.eq(Cause.BAD_WAIT)
            with m.Case(Action.ISSUE), m.Switch(request.command):
                for command in COMMANDS.values():
                    with m.Case(command.code):
                        checks = builder.checks(command, self._spaces)
                        if command.queue not in issued:
                            checks = {Cause.ILLEGAL_INSTRUCTION: 1}
                        for candidate, applies in reversed(checks.items()):
                            with m.If(applies):
                                m.d.comb += cause.eq(candidate)
        checked = delayed(m, "checked", requests.valid & ~requests.ready, reset=True)
        found = delayed(m, "cause", cause)
        with m.If(checked & found.any()):
            report_fault(m, self.fault, cause=found, unit=Unit.SCALAR, pc=request.pc)
        return wire(m, "passed", checked & ~found.any())

    def _issue(
        self,
        m: Module,
        requests: Stream,
        passed: Value,
        builder: CommandBuilder,
        entries: Mapping[Queue, Stream],
        issued: Mapping[Queue, Signal],
    ) -> None:
        last_use = {
            queue: [
                Signal(32, name=f"last_{queue.name.lower()}{bank}")
                for bank in range(ACCUMULATOR_BANKS)
            ]
            for queue in _INTERLOCKED
        }
        for queue, entry in entries.items():
            m.d.comb += entry.payload.issues.eq(1)
            ticket = wire(m, f"{queue.name.lower()}_ticket", issued[queue] + 1)
            with m.If(entry.valid):
                m.d.sync += issued[queue].eq(ticket)
                m.d.sync += assign(self.dispatch, issued=1, ticket=ticket)
                for bank, register in enumerate(last_use.get(queue, [])):
                    with m.If(builder.bank == bank):
                        m.d.sync += register.eq(ticket)
            if queue in _INTERLOCKED:
                other = _INTERLOCKED[queue]
                value = select(builder.bank, last_use[other])
                m.d.comb += assign(entry.payload, waits=1, semaphore=other, value=value)

        with m.Switch(requests.payload.command):
            for command in (c for c in COMMANDS.values() if c.queue in entries):
                with m.Case(command.code):
                    go = passed & all_of(entries[queue].ready for queue in command.queues)
                    m.d.comb += [entries[queue].valid.eq(go) for queue in command.queues]
                    m.d.comb += [requests.ready.eq(go), *builder.specialise(command)]
