"""One command queue, and its semaphore."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.commands import TAG_BITS
from tpugen.arch.faults import Stall
from tpugen.arch.timing import QUEUE_ENTRIES
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign, up_down_counter
from tpugen.rtl.common.streams import fires, pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.engine import MOST_IN_FLIGHT, EnginePort, Event, engine_port
from tpugen.rtl.scalar.semaphores import has_reached, semaphores_layout


class CommandQueue(wiring.Component):
    """Holds ``depth`` entries, each a wait, a command, or a wait and then a command.

    The oldest entry takes effect a cycle after its wait is met. A wait takes two cycles at least,
    and a command three. ``retired`` is this queue's semaphore, and a wait names one of the
    ``semaphores``. If it sees those ``in_turn``, a wait takes up to a cycle more for each.

    Ports:
        entries: Waits and commands that join the queue.
        semaphores: The counts that a wait can name.
        engine: Hands each command to the engine.
        retired: The commands that have ended, which is this queue's semaphore.
        event: What the queue did in this cycle.
    """

    entries: Stream
    semaphores: View
    engine: EnginePort
    retired: Signal
    event: Event

    def __init__(
        self,
        command: data.Layout,
        *,
        semaphores: int,
        in_turn: bool = False,
        depth: int = QUEUE_ENTRIES,
    ) -> None:
        self._depth = depth
        entry = data.StructLayout(
            {
                "waits": 1,
                "semaphore": range(semaphores),
                "value": 32,
                "issues": 1,
                "tag": TAG_BITS,
                "command": command,
            }
        )
        super().__init__(
            {
                "entries": In(stream.Signature(entry)),
                "semaphores": In(semaphores_layout(semaphores, in_turn=in_turn)),
                "engine": Out(engine_port(command)),
                "retired": Out(32),
                "event": Out(Event),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fifo = add_fifo(m, "fifo", self.entries.payload.shape(), self._depth)
        head, entry, engine = fifo.head, fifo.head.payload, self.engine
        m.d.comb += pipe(self.entries, fifo.tail)

        met = Signal()
        blocked = Signal()
        satisfied = ~entry.waits | met | has_reached(self.semaphores, entry.semaphore, entry.value)
        start = fires(engine.commands)
        m.d.sync += [
            met.eq(head.valid & satisfied & ~head.ready & ~start),
            blocked.eq(head.valid & ~satisfied),
        ]
        m.d.comb += assign(engine.commands, valid=met & entry.issues, payload=entry.command)
        # The head is hundreds of bits, too many to move in the cycle in which the engine decides.
        m.d.comb += head.ready.eq(met & ~entry.issues | self.event.start)
        with m.If(engine.done):
            m.d.sync += self.retired.eq(self.retired + 1)

        event = self.event
        running = up_down_counter(m, "running", MOST_IN_FLIGHT, up=event.start, down=event.end)
        m.d.comb += event.busy.eq(running.any())
        # Only the accumulator interlock puts a wait and a command in one entry.
        waiting = Mux(entry.issues, Stall.ACCUMULATOR, Stall.SEMAPHORE)
        m.d.sync += assign(
            event,
            start=start,
            tag=Mux(met, entry.tag, 0),
            end=engine.done,
            moving=engine.moving,
            stall=Mux(blocked & ~engine.moving & ~engine.stall.any(), waiting, engine.stall),
        )
        return m
