"""Carries out the scalar unit's requests: operands, commands, waits and semaphores."""

from collections.abc import Mapping, Sequence

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    COMMANDS,
    CORE_SEMAPHORES,
    EXTENDED_OPERANDS,
    INBOX_SEMAPHORES,
    Operand,
    Queue,
)
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.timing import QUEUE_ENTRIES
from tpugen.arch.widths import is_extended
from tpugen.rtl.common.logic import all_of, any_of, assign, delayed, elements, one_of, select, wire
from tpugen.rtl.common.streams import buffered, fires
from tpugen.rtl.common.types import Stream, ValueLike, View
from tpugen.rtl.engine import (
    CAUSE,
    MOST_IN_FLIGHT,
    EnginePort,
    Event,
    Fault,
    engine_port,
    report_fault,
)
from tpugen.rtl.ici.layouts import INBOX_COUNTS, Membership
from tpugen.rtl.scalar.command_decoder import CommandDecoder, Operands
from tpugen.rtl.scalar.command_queue import CommandQueue
from tpugen.rtl.scalar.requests import Action, DispatchPort, dispatch_port
from tpugen.rtl.scalar.semaphores import has_reached, reached, show_semaphores

EVENTS = data.ArrayLayout(Event, len(Queue))
_UNRETIRED_BITS = (QUEUE_ENTRIES + MOST_IN_FLIGHT).bit_length()


def signal_ports(chip: Chip) -> dict[str, wiring.Member]:
    if Queue.SIGNAL not in chip.queues:
        return {}
    return {"signalled": Out(32), "signals": In(data.ArrayLayout(32, chip.cores))}


def _enters(request: View, queue: Queue) -> Value:
    codes = [command.code for command in COMMANDS.values() if queue in command.queues]
    waits = (request.action == Action.WAIT) & (request.queue == queue)
    return waits | (request.action == Action.ISSUE) & request.command.matches(*codes)


class Dispatcher(wiring.Component):
    """Checks each command, and queues it for its engine. The ``decoders`` know what commands mean.

    A SET takes one cycle. Any other request takes two, the first to check it, and more if its queue
    is full. A request that fails its check is a fault, and reaches no engine.

    Ports:
        dispatch: The scalar unit's requests.
        load, store, weights, matmul, drain, vector, sparse, send: The commands of this queue, for
            its engine.
        events: What each queue did in this cycle.
        fault: The first request that failed its check.
        signalled: This core's signal semaphore.
        signals: The signal semaphores of all cores.
        pod: The chip's place in its pod, which says whom a send may name.
        inboxes: The semaphores that count what other chips have sent.
    """

    dispatch: DispatchPort
    events: View
    fault: Fault
    signalled: Signal
    signals: View
    pod: Membership
    inboxes: View

    def __init__(self, chip: Chip, decoders: Sequence[type[CommandDecoder]]) -> None:
        self._chip = chip
        self._sets = [Action.SET, Action.SET_EXTENDED] if is_extended(chip) else [Action.SET]
        self._decoders = [x for x in decoders if x.layouts(chip).keys() <= set(chip.queues)]
        layouts = {q: layout for x in self._decoders for q, layout in x.layouts(chip).items()}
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

    def engine(self, queue: Queue) -> EnginePort:
        return getattr(self, queue.name.lower())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queues, semaphores, seen = self._add_queues(m)
        issued = {queue: Signal(32, name=f"{queue.name.lower()}_issued") for queue in queues}

        requests = buffered(m, "request", self.dispatch.requests)
        request = requests.payload
        registers = self._operands(m, requests)
        pod = self.pod if self._chip.links else None
        operands = Operands(m, self._chip, registers, request, pod)
        decoders = [kind(m, operands) for kind in self._decoders]
        decoder_of = {queue: x for x in decoders for queue in x.commands}
        # The queues know only the semaphores that the chip has, by their place among those.
        places = {number: Const(place) for place, number in enumerate(semaphores)}
        place = [places.get(number, 0) for number in range(max(semaphores) + 1)]
        place = wire(m, "place", select(request.semaphore, place))
        passed = self._check(m, requests, decoder_of, issued, place)

        entries = {queue: fifo.entries for queue, fifo in queues.items()}
        for queue, entry in entries.items():
            m.d.comb += assign(
                entry.payload,
                waits=request.action == Action.WAIT,
                semaphore=place,
                value=request.value,
                tag=operands[Operand.TAG],
                command=decoder_of[queue].commands[queue] if queue in decoder_of else 0,
            )
        synced = delayed(m, "synced", has_reached(seen, place, request.value))
        idle = (semaphores[q][:_UNRETIRED_BITS] == issued[q][:_UNRETIRED_BITS] for q in queues)
        drained = delayed(m, "drained", all_of(idle))
        m.d.sync += assign(self.dispatch, issued=0)

        # A request's first cycle has also decoded which queues it enters, and what it waits for.
        enters = {q: delayed(m, f"enters_{q.name.lower()}", _enters(request, q)) for q in queues}
        tickets = self._issue(m, request, entries, enters, issued)
        for decoder in decoders:
            decoder.interlock(entries, tickets)
        with m.Switch(request.command):
            for command in (x for x in COMMANDS.values() if x.queue in decoder_of):
                with m.Case(command.code):
                    m.d.comb += decoder_of[command.queue].specialise(command)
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
        chip = self._chip
        signals = enumerate(elements(self.signals), CORE_SEMAPHORES) if chip.cores > 1 else ()
        inboxes = enumerate(elements(self.inboxes), INBOX_SEMAPHORES) if chip.links else ()
        return dict([*signals, *inboxes])

    def _add_queues(self, m: Module) -> tuple[dict[Queue, CommandQueue], dict[int, Value], View]:
        """The queues, the semaphores by number with the queues' own first, and what waits see."""
        count, in_turn = len(self._chip.queues) + len(self._outside()), self._chip.narrow_control
        queues = {
            queue: CommandQueue(
                self._layouts.get(queue, data.StructLayout({})), semaphores=count, in_turn=in_turn
            )
            for queue in self._chip.queues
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
        present = (o for o in Operand if is_extended(self._chip) or not o.is_extended)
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
        decoder_of: Mapping[Queue, CommandDecoder],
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
                cases: list[tuple[Value, ValueLike]] = [
                    (~request.command.matches(*(c.code for c in known)), Cause.ILLEGAL_INSTRUCTION)
                ]
                for command in known:
                    decoder, first = decoder_of.get(command.queue), Const(0)
                    checks = decoder.checks(command) if decoder else {}
                    for candidate, applies in reversed(checks.items()):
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
        request: View,
        entries: Mapping[Queue, Stream],
        enters: Mapping[Queue, Value],
        issued: Mapping[Queue, Signal],
    ) -> dict[Queue, Value]:
        """Counts each queue's commands. Gives the ticket that its next one will have."""
        issuing, tickets = request.action == Action.ISSUE, {}
        for queue, entry in entries.items():
            m.d.comb += entry.payload.issues.eq(issuing)
            tickets[queue] = ticket = wire(m, f"{queue.name.lower()}_ticket", issued[queue] + 1)
            with m.If(enters[queue]):
                m.d.sync += self.dispatch.ticket.eq(ticket)
            with m.If(entry.valid & issuing):
                m.d.sync += [issued[queue].eq(ticket), self.dispatch.issued.eq(1)]
        return tickets
