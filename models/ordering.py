"""What each queue of a core is known to come after: one vector clock per queue."""

from tpugen.arch.commands import Queue
from tpugen.arch.faults import Cause
from tpugen.arch.units import to_signed
from tpugen.models.memory import Access, Agent, Clock
from tpugen.models.trap import Trap


def _later(a: Clock, b: Clock) -> dict[Agent, int]:
    return {agent: max(a.get(agent, 0), b.get(agent, 0)) for agent in {*a, *b}}


class Ordering:
    """Only waits add to a clock. In particular, a queue's commands may overlap each other."""

    def __init__(self, core: int) -> None:
        self._core = core
        # The scalar unit's clock is under None.
        self._clocks: dict[Queue | None, Clock] = {waiter: {} for waiter in (None, *Queue)}
        # For each queue and ticket, what is over once that command has retired.
        self._retired: dict[Queue, list[Clock]] = {queue: [{}] for queue in Queue}

    @property
    def scalar(self) -> Access:
        return Access(self._clocks[None])

    def issue(self, queues: tuple[Queue, ...]) -> list[Access]:
        """Starts a command in each of ``queues``. Each one retires after those before it."""
        accesses, earlier = [], {}
        for queue in queues:
            clock = self._clocks[queue] = _later(self._clocks[queue], self._clocks[None])
            agent, ticket = (self._core, queue), len(self._retired[queue])
            earlier = _later(earlier, clock) | {agent: ticket}
            self._retired[queue].append(earlier)
            accesses.append(Access(clock, agent, ticket))
        return accesses

    def wait(self, waiter: Queue | None, semaphore: Queue, value: int) -> None:
        issued = len(self._retired[semaphore]) - 1
        behind = to_signed(issued - value)
        if behind < 0:
            raise Trap(Cause.BAD_WAIT)
        over = self._retired[semaphore][max(issued - behind, 0)]
        self._clocks[waiter] = _later(self._clocks[waiter], over)

    def wait_for_all(self) -> None:
        for queue, retired in self._retired.items():
            self.wait(None, queue, len(retired) - 1)
