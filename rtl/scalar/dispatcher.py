"""Carries out the scalar unit's requests: operands, commands, waits and semaphores."""

from collections.abc import Mapping
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import (
    COMMANDS,
    CORE_SEMAPHORES,
    EXTENDED_OPERANDS,
    INBOX_SEMAPHORES,
    Operand,
    Queue,
)
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.widths import is_extended
from tpugen.rtl.common.logic import all_of, any_of, assign, delayed, one_of, select, wire
from tpugen.rtl.common.streams import Stream, buffered, fires
from tpugen.rtl.engine import CAUSE, MOST_IN_FLIGHT, Event, Fault, engine_port, report_fault
from tpugen.rtl.ici.layouts import Membership
from tpugen.rtl.ici.receiver import INBOX_COUNTS
from tpugen.rtl.scalar.command_builder import CommandBuilder, Reach, command_layouts
from tpugen.rtl.scalar.command_queue import DEPTH, CommandQueue
from tpugen.rtl.scalar.requests import Action, dispatch_port
from tpugen.rtl.scalar.semaphores import has_reached, reached, show_semaphores

EVENTS = data.ArrayLayout(Event, len(Queue))
_UNRETIRED_BITS = (DEPTH + MOST_IN_FLIGHT).bit_length()

# A command of either queue waits for the other's last command on the same accumulator bank.
_INTERLOCKED = {Queue.MATMUL: Queue.DRAIN, Queue.DRAIN: Queue.MATMUL}


def signal_ports(chip: Chip) -> dict[str, wiring.Member]:
    if Queue.SIGNAL not in chip.queues:
        return {}
    return {"signalled": Out(32), "signals": In(data.ArrayLayout(32, chip.cores))}


def _enters(request: Any, queue: Queue) -> Value:
    codes = [command.code for command in COMMANDS.values() if queue in command.queues]
    waits = (request.action == Action.WAIT) & (request.queue == queue)
    return waits | (request.action == Action.ISSUE) & request.command.matches(*codes)


class Dispatcher(wiring.Component):
    """Has a port for each queue's engine, under the queue's name.

    A SET takes one cycle. Any other request takes two, the first to check it, and more if its queue
    is full. A request that fails its check is a fault, and reaches no engine.

    With several cores, ``signalled`` is this one's signal semaphore and ``signals`` has all. With
    links, ``inboxes`` are semaphores too, and ``pod`` says whom a send may name.
    """

    dispatch: Any
    events: Any
    fault: Any
    signalled: Signal
    signals: Any
    pod: Any
    inboxes: Any

    def __init__(self, chip: Chip) -> None:
        self._chip, self._cores, self._links = chip, chip.cores, chip.links
        self._sets = [Action.SET, Action.SET_EXTENDED][: 1 + is_extended(chip)]
        self._queues, self._spaces = chip.queues, chip.spaces
        layouts = command_layouts(chip)
        self._layouts = {queue: layouts[queue] for queue in chip.queues if queue in layouts}
        super().__init__(
            {
                "dispatch": In(dispatch_port()),
                **{q.name.lower(): Out(engine_port(c)) for q, c in self._layouts.items()},
                "events": Out(EVENTS),
                "fault": Out(Fault),
                **signal_ports(chip),
                **({"pod": In(Membership), "inboxes": In(INBOX_COUNTS)} if chip.links else {}),
            }
        )

    def engine(self, queue: Queue) -> Any:
        return getattr(self, queue.name.lower())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queues, semaphores, seen = self._add_queues(m)
        issued = {queue: Signal(32, name=f"{queue.name.lower()}_issued") for queue in queues}

        requests = buffered(m, "request", self.dispatch.requests)
        request = requests.payload
        operands = self._operands(m, requests)
        reach = Reach(self.pod, self._cores, self._links) if self._links else None
        builder = CommandBuilder(m, self._chip, operands, request, reach=reach)
        # The queues know only the semaphores that the chip has, by their place among those.
        places = {number: Const(place) for place, number in enumerate(semaphores)}
        place = [places.get(number, 0) for number in range(max(semaphores) + 1)]
        place = wire(m, "place", select(request.semaphore, place))
        passed = self._check(m, requests, builder, issued, place)

        entries = {queue: fifo.entries for queue, fifo in queues.items()}
        for queue, entry in entries.items():
            m.d.comb += assign(
                entry.payload,
                waits=request.action == Action.WAIT,
                semaphore=place,
                value=request.value,
                tag=operands[Operand.TAG],
                command=builder.payloads.get(queue, 0),
            )
        synced = delayed(m, "synced", has_reached(seen, place, request.value))
        idle = (semaphores[q][:_UNRETIRED_BITS] == issued[q][:_UNRETIRED_BITS] for q in queues)
        drained = delayed(m, "drained", all_of(idle))
        m.d.sync += assign(self.dispatch, issued=0)

        # A request's first cycle has also decoded which queues it enters, and what it waits for.
        enters = {q: delayed(m, f"enters_{q.name.lower()}", _enters(request, q)) for q in queues}
        self._issue(m, requests, builder, entries, enters, issued)
        held = any_of(enters[queue] & ~entry.ready for queue, entry in entries.items())
        holding = delayed(
            m, "holding", request.action.as_value().matches(Action.SYNC, Action.FINISH)
        )
        over = Mux(request.action == Action.SYNC, synced, drained)
        go = wire(m, "go", passed & ~held & (over | ~holding))
        m.d.comb += [entry.valid.eq(go & enters[queue]) for queue, entry in entries.items()]
        m.d.comb += requests.ready.eq(go | request.action.as_value().matches(*self._sets))
        m.d.sync += self.dispatch.released.eq(go & holding)
        return m

    def _outside(self) -> dict[int, Value]:
        """The semaphores that others count up, by number."""
        signals = enumerate(self.signals, CORE_SEMAPHORES) if self._cores > 1 else ()
        inboxes = enumerate(self.inboxes, INBOX_SEMAPHORES) if self._links else ()
        return dict([*signals, *inboxes])

    def _add_queues(self, m: Module) -> tuple[dict[Queue, CommandQueue], dict[int, Value], Any]:
        """The queues, the semaphores by number with the queues' own first, and what waits see."""
        count, in_turn = len(self._queues) + len(self._outside()), self._chip.narrow_control
        queues = {
            queue: CommandQueue(
                self._layouts.get(queue, data.StructLayout({})), semaphores=count, in_turn=in_turn
            )
            for queue in self._queues
        }
        semaphores = {int(queue): fifo.retired for queue, fifo in queues.items()} | self._outside()
        seen = show_semaphores(m, list(semaphores.values()), in_turn=in_turn)
        for queue, fifo in queues.items():
            m.submodules[f"{queue.name.lower()}_queue"] = fifo
            m.d.comb += [fifo.semaphores.eq(seen), self.events[queue.slot].eq(fifo.event)]
            if queue is Queue.SIGNAL:
                m.d.comb += [fifo.engine.commands.ready.eq(1), self.signalled.eq(fifo.retired)]
                m.d.sync += fifo.engine.done.eq(fifo.engine.commands.valid)
            else:
                wiring.connect(m, fifo.engine, wiring.flipped(self.engine(queue)))
        return queues, semaphores, seen

    def _operands(self, m: Module, requests: Stream) -> dict[Operand, Value]:
        request = requests.payload
        present = (o for o in Operand if o.is_extended < len(self._sets))
        operands = {o: Signal(32, name=o.name.lower(), init=o.default) for o in present}
        for operand, register in operands.items():
            action, code = self._sets[operand.is_extended], operand % EXTENDED_OPERANDS
            with m.If(requests.valid & (request.action == action) & (request.operand == code)):
                m.d.sync += register.eq(request.value)
            if operand is not Operand.TAG:
                with m.If(fires(requests) & (request.action == Action.ISSUE)):
                    m.d.sync += register.eq(operand.default)
        return {o: operands.get(o, Const(o.default, 32)) for o in Operand}

    def _check(
        self,
        m: Module,
        requests: Stream,
        builder: CommandBuilder,
        issued: Mapping[Queue, Value],
        place: Value,
    ) -> Value:
        """High from a request's second cycle on, if it may be carried out."""
        request = requests.payload
        cause = Signal(CAUSE)
        with m.Switch(request.action):
            with m.Case(Action.WAIT, Action.SYNC):
                count = select(place, list(issued.values()))
                own = request.semaphore.matches(*issued) & reached(count, request.value)
                with m.If((request.action == Action.WAIT) & ~request.queue.matches(*issued)):
                    m.d.comb += cause.eq(Cause.ILLEGAL_INSTRUCTION)
                with m.Elif(~own & ~request.semaphore.matches(*self._outside())):
                    m.d.comb += cause.eq(Cause.BAD_WAIT)
            with m.Case(Action.ISSUE):
                known = [command for command in COMMANDS.values() if command.queue in issued]
                cases = [
                    (~request.command.matches(*(c.code for c in known)), Cause.ILLEGAL_INSTRUCTION)
                ]
                for command in known:
                    first: Any = 0
                    for candidate, applies in reversed(
                        builder.checks(command, self._spaces).items()
                    ):
                        first = Mux(applies, candidate, first)
                    cases.append((request.command == command.code, first))
                m.d.comb += cause.eq(one_of(cases))
        staying = requests.valid & ~requests.ready
        checked = delayed(m, "checked", staying, reset=True)
        found = delayed(m, "cause", cause)
        with m.If(checked & found.any()):
            report_fault(m, self.fault, cause=found, unit=Unit.SCALAR, pc=request.pc)
        return delayed(m, "passed", staying & ~cause.any(), reset=True)

    def _issue(
        self,
        m: Module,
        requests: Stream,
        builder: CommandBuilder,
        entries: Mapping[Queue, Stream],
        enters: Mapping[Queue, Value],
        issued: Mapping[Queue, Signal],
    ) -> None:
        last_use = {
            queue: [
                Signal(32, name=f"last_{queue.name.lower()}{bank}")
                for bank in range(ACCUMULATOR_BANKS)
            ]
            for queue in _INTERLOCKED
        }
        issuing = requests.payload.action == Action.ISSUE
        for queue, entry in entries.items():
            m.d.comb += entry.payload.issues.eq(issuing)
            ticket = wire(m, f"{queue.name.lower()}_ticket", issued[queue] + 1)
            with m.If(enters[queue]):
                m.d.sync += self.dispatch.ticket.eq(ticket)
            with m.If(entry.valid & issuing):
                m.d.sync += [issued[queue].eq(ticket), self.dispatch.issued.eq(1)]
                for bank, register in enumerate(last_use.get(queue, [])):
                    with m.If(builder.bank == bank):
                        m.d.sync += register.eq(ticket)
            if queue in _INTERLOCKED:
                other = _INTERLOCKED[queue]
                value = select(builder.bank, last_use[other])
                place = self._queues.index(other)
                with m.If(issuing):
                    m.d.comb += assign(entry.payload, waits=1, semaphore=place, value=value)

        with m.Switch(requests.payload.command):
            for command in (c for c in COMMANDS.values() if c.queue in entries):
                with m.Case(command.code):
                    m.d.comb += builder.specialise(command)
