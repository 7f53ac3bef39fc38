"""A core's count of the sends that have landed, and what a wait for that count proves."""

from bisect import bisect_right
from collections.abc import Hashable

from tpugen.arch.errors import HazardError
from tpugen.models.memory import Access, Agent, Clock, later


class Inbox:
    """Sends on one ``path`` land in order. Others may overtake them, unless a wait comes between.

    A wait for a count is a race if the sends that make up that count could have been others.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        # For each count, what is over once the inbox has reached it.
        self.history: list[Clock] = [{}]
        self._paths: dict[Hashable, list[int]] = {}
        self._awaited: set[int] = set()
        self._unsure: set[int] = set()

    @property
    def count(self) -> int:
        return len(self.history) - 1

    def land(self, path: Hashable, clock: Clock) -> Access:
        """Counts a send that comes after ``clock``. Returns the access with which it writes."""
        ticket, landed = self.count + 1, clock.get(self.agent, 0)
        rivals = [t[bisect_right(t, landed) :] for p, t in self._paths.items() if p != path]
        unsure = range(min((tickets[0] for tickets in rivals if tickets), default=ticket), ticket)
        self._unsure.update(unsure)
        self._paths.setdefault(path, []).append(ticket)
        self.history.append(later(self.history[-1], clock) | {self.agent: ticket})
        for count in self._awaited.intersection(unsure):
            self.wait(count)
        return Access(clock, self.agent, ticket)

    def wait(self, count: int) -> None:
        self._awaited.add(count)
        if count in self._unsure:
            raise HazardError(
                f"is in a race for {self.agent}: a wait for {count} cannot tell which sends have "
                "landed, as they take different paths; give each sender an inbox of its own"
            )
