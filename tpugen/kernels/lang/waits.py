"""Works out a kernel's waits from the order of its commands.

Only each queue's latest ticket is kept in a register, so a wait is that ticket less a constant: the
fewest commands that can have been issued, on any path, since the one that is waited for. A smaller
constant is always safe, as it waits for more.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tpugen.arch.commands import Queue

# Knowledge of a wait that lies further back is dropped, which bounds the search.
_HORIZON = 8


@dataclass(frozen=True)
class Use:
    queue: Queue
    buffer: Hashable
    writes: bool


@dataclass(eq=False)
class Order:
    """A place for waits that make ``uses`` safe. ``waits`` is by (queue, semaphore)."""

    uses: Sequence[Use]
    waits: dict[tuple[Queue, Queue], int] = field(default_factory=dict[tuple[Queue, Queue], int])


@dataclass
class Issue:
    queues: Sequence[Queue]
    uses: Sequence[Use]


@dataclass
class Advance:
    """A buffer moves on to the next of its ``slots``."""

    buffer: Hashable
    slots: int


@dataclass(eq=False)
class Section:
    """Events that run at least ``least`` times, and perhaps again if ``repeats``."""

    least: int = 1
    repeats: bool = False
    events: list["Order | Issue | Advance | Section"] = field(default_factory=list)


@dataclass
class _State:
    # How far back each use lies at least, by how many slots ago it was made.
    uses: dict[tuple[Use, int], int]
    # How far back, at most, lies the last ticket that a queue has waited for.
    known: dict[tuple[Queue, Queue], int]

    def join(self, other: "_State") -> "_State":
        uses = other.uses | {k: min(d, other.uses.get(k, d)) for k, d in self.uses.items()}
        return _State(
            uses, {k: max(d, other.known[k]) for k, d in self.known.items() if k in other.known}
        )


def place_waits(kernel: Section) -> None:
    _run(kernel, _State({}, {}))


def _run(section: Section, state: _State) -> _State:
    if section.least > 1:  # counting a second pass lets a prefetch start a step earlier
        state = _once(section, state)
    after = _once(section, state)
    entry = state
    while section.repeats and (wider := entry.join(after)) != entry:
        entry, after = wider, _once(section, wider)
    return after if section.least else after.join(state)


def _once(section: Section, state: _State) -> _State:
    uses, known = state.uses, state.known
    for event in section.events:
        match event:
            case Section():
                after = _run(event, _State(uses, known))
                uses, known = after.uses, after.known
            case Advance(buffer, slots):
                uses = {
                    (u, (age + 1) % slots if u.buffer is buffer else age): d
                    for (u, age), d in uses.items()
                }
            case Order():
                known = _order(event, uses, known)
            case Issue(queues, new):
                # A write has waited for all earlier uses, so whoever waits for it need not.
                settled = {use.buffer for use in new if use.writes}
                uses = {
                    (use, age): distance + (use.queue in queues)
                    for (use, age), distance in uses.items()
                    if age or use.buffer not in settled
                } | {(use, 0): 0 for use in new}
                known = {k: d + (k[1] in queues) for k, d in known.items() if d < _HORIZON}
    return _State(uses, known)


def _order(
    event: Order, uses: dict[tuple[Use, int], int], known: dict[tuple[Queue, Queue], int]
) -> dict[tuple[Queue, Queue], int]:
    known = dict(known)
    for new in event.uses:
        for (old, age), distance in uses.items():
            pair = new.queue, old.queue
            conflicts = not age and old.buffer is new.buffer and (old.writes or new.writes)
            if conflicts and distance < known.get(pair, distance + 1):
                known[pair] = distance
                event.waits[pair] = min(distance, event.waits.get(pair, distance))
    return known
