"""What each queue of a core is known to come after: one vector clock per queue."""

from collections.abc import Sequence

from tpugen.arch.commands import CORE_SEMAPHORES, INBOX_SEMAPHORES, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.ici import INBOXES
from tpugen.arch.units import to_signed
from tpugen.models.inbox import Inbox
from tpugen.models.memory import Access, Agent, Clock, later
from tpugen.models.trap import Trap


class Blocked(Exception):
    """A wait is for a signal or a send that another core has yet to give."""


class Ordering:
    """Only waits add to a clock. In particular, a queue's commands may overlap each other.

    ``signals`` is shared by the cores, and has what is over after each signal of each.
    """

    def __init__(
        self, chip: int | None, core: int, queues: Sequence[Queue], signals: Sequence[list[Clock]]
    ) -> None:
        self._chip, self._core = chip, core
        # The scalar unit's clock is under None.
        self._clocks: dict[Queue | None, Clock] = {waiter: {} for waiter in (None, *queues)}
        # For each queue and ticket, what is over once that command has retired.
        self._retired: dict[int, list[Clock]] = {queue: [{}] for queue in queues}
        self._retired |= {Queue.SIGNAL: signals[core]} if signals else {}
        numbers = range(INBOX_SEMAPHORES, INBOX_SEMAPHORES + INBOXES * (Queue.SEND in queues))
        self.inboxes = [Inbox(Agent(chip, core, number)) for number in numbers]
        self._others = dict(enumerate(signals, CORE_SEMAPHORES))
        self._others |= {inbox.agent.semaphore: inbox.history for inbox in self.inboxes}

    @property
    def scalar(self) -> Access:
        return Access(self._clocks[None])

    def issue(self, queues: tuple[Queue, ...]) -> list[Access]:
        """Starts a command in each of ``queues``. Each one retires after those before it."""
        if not all(queue in self._clocks for queue in queues):
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        accesses, earlier = [], {}
        for queue in queues:
            clock = self._clocks[queue] = later(self._clocks[queue], self._clocks[None])
            if queue is Queue.SPARSE:  # its commands never overlap
                clock = later(clock, self._retired[queue][-1])
            agent, ticket = Agent(self._chip, self._core, queue), len(self._retired[queue])
            earlier = later(earlier, clock) | {agent: ticket}
            self._retired[queue].append(earlier)
            accesses.append(Access(clock, agent, ticket))
        return accesses

    def wait(self, waiter: Queue | None, semaphore: int, value: int) -> None:
        if waiter not in self._clocks:
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        history = self._retired.get(semaphore) or self._others.get(semaphore)
        if history is None:
            raise Trap(Cause.BAD_WAIT)
        issued = len(history) - 1
        if (behind := to_signed(issued - value)) < 0:
            raise Blocked if semaphore in self._others else Trap(Cause.BAD_WAIT)
        count = max(issued - behind, 0)
        if semaphore >= INBOX_SEMAPHORES:
            self.inboxes[semaphore - INBOX_SEMAPHORES].wait(count)
        self._clocks[waiter] = later(self._clocks[waiter], history[count])

    def wait_for_all(self) -> None:
        for queue, retired in self._retired.items():
            self.wait(None, queue, len(retired) - 1)
