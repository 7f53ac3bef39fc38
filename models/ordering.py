"""What each queue of a core is known to come after: one vector clock per queue."""

from collections.abc import Sequence

from tpugen.arch.commands import CORE_SEMAPHORES, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.units import to_signed
from tpugen.models.memory import Access, Agent, Clock
from tpugen.models.trap import Trap


class Blocked(Exception):
    """A wait is for a signal that another core has yet to give."""


def _later(a: Clock, b: Clock) -> dict[Agent, int]:
    return {agent: max(a.get(agent, 0), b.get(agent, 0)) for agent in {*a, *b}}


class Ordering:
    """Only waits add to a clock. In particular, a queue's commands may overlap each other.

    ``signals`` is shared by the cores, and has what is over after each signal of each.
    """

    def __init__(self, core: int, queues: Sequence[Queue], signals: Sequence[list[Clock]]) -> None:
        self._core = core
        # The scalar unit's clock is under None.
        self._clocks: dict[Queue | None, Clock] = {waiter: {} for waiter in (None, *queues)}
        # For each queue and ticket, what is over once that command has retired.
        self._retired: dict[int, list[Clock]] = {queue: [{}] for queue in queues}
        self._retired |= {Queue.SIGNAL: signals[core]} if signals else {}
        self._signals = dict(enumerate(signals, CORE_SEMAPHORES))

    @property
    def scalar(self) -> Access:
        return Access(self._clocks[None])

    def issue(self, queues: tuple[Queue, ...]) -> list[Access]:
        """Starts a command in each of ``queues``. Each one retires after those before it."""
        if not all(queue in self._clocks for queue in queues):
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        accesses, earlier = [], {}
        for queue in queues:
            clock = self._clocks[queue] = _later(self._clocks[queue], self._clocks[None])
            if queue is Queue.SPARSE:  # its commands never overlap
                clock = _later(clock, self._retired[queue][-1])
            agent, ticket = (self._core, queue), len(self._retired[queue])
            earlier = _later(earlier, clock) | {agent: ticket}
            self._retired[queue].append(earlier)
            accesses.append(Access(clock, agent, ticket))
        return accesses

    def wait(self, waiter: Queue | None, semaphore: int, value: int) -> None:
        if waiter not in self._clocks:
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        history = self._retired.get(semaphore) or self._signals.get(semaphore)
        if history is None:
            raise Trap(Cause.BAD_WAIT)
        issued = len(history) - 1
        if (behind := to_signed(issued - value)) < 0:
            raise Blocked if semaphore in self._signals else Trap(Cause.BAD_WAIT)
        over = history[max(issued - behind, 0)]
        self._clocks[waiter] = _later(self._clocks[waiter], over)

    def wait_for_all(self) -> None:
        for queue, retired in self._retired.items():
            self.wait(None, queue, len(retired) - 1)
