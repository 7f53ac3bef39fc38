"""Works out a kernel's waits from the order of its commands.

Each queue's latest ticket is kept in a register, so most waits are for that ticket less a constant:
the fewest commands that can have been issued, on any path, since the one that is waited for. A
smaller constant is always safe, as it waits for more.

Where a condition or a loop decides how many commands lie between, that would stall the engine.
Then the command's own ticket is saved in SMEM, in a word for each slot of its buffer.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tpugen.arch.commands import Queue
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Variable, Word
from tpugen.kernels.ir.statements import Use

# Knowledge of a wait that lies further back is dropped, which bounds the search.
_HORIZON = 8
_FURTHEST = 2048  # that a wait's immediate reaches
_Pair = tuple[Queue, Queue]  # the queue that waits, and the one that it waits for
_Need = tuple[Queue, Use]  # the queue that waits, and the use that it waits for


class _Trail(NamedTuple):
    """A use lies at least ``distance`` commands back, and is ``vague`` if it may be more."""

    distance: int = 0
    vague: bool = False
    awaited_by: frozenset[Queue] = frozenset()  # through its saved ticket

    def join(self, other: "_Trail") -> "_Trail":
        if self is other:
            return self
        return _Trail(*min(self[:2], other[:2]), self.awaited_by & other.awaited_by)


class _State(NamedTuple):
    # Each use, by how many slots ago it was made.
    uses: dict[tuple[Use, int], _Trail]
    # How far back, at most, lies the last ticket that a queue has waited for.
    known: dict[_Pair, int]

    def blurred(self, before: "_State", after: "_State") -> "_State":
        """By a block that leads from the one to the other, and whose commands cannot be counted."""
        grown = [k for k, x in before.uses.items() if after.uses.get(k, x).distance > x.distance]
        return self._replace(uses=self.uses | {k: self.uses[k]._replace(vague=True) for k in grown})

    def join(self, other: "_State") -> "_State":
        uses = {k: x.join(other.uses.get(k, x)) for k, x in self.uses.items()}
        known = {k: max(d, other.known[k]) for k, d in self.known.items() if k in other.known}
        return _State(other.uses | uses, known)


def place_waits(
    body: Sequence[ir.Statement], tickets: Mapping[Queue, Variable], words: Callable[[int], int]
) -> list[ir.Statement]:
    """Puts waits in place of each ``Order``. ``words`` gives the address of so many zeros."""
    if (analysis := _Analysis(body, saved=())).vague:
        analysis = _Analysis(body, saved=analysis.vague)
    slots = {x.buffer: x.slots or 1 for x in ir.walk(body) if isinstance(x, ir.Advance)}
    saved = dict.fromkeys(use for needs in analysis.recalls.values() for _, use in needs)
    homes = {use: words(slots.get(use.buffer, 1)) for use in saved}

    def expand(statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.Order():
                for (queue, other), back in analysis.waits[statement].items():
                    yield ir.Wait(queue, other, tickets[other] - min(back, _FURTHEST))
                for queue, use in analysis.recalls[statement]:
                    yield ir.Wait(queue, use.queue, Word(homes[use]))
            case ir.Issue(uses=[*uses]):
                yield statement
                for use in dict.fromkeys(use for use in uses if use in homes):
                    yield ir.Remember(homes[use], tickets[use.queue])
            case ir.Advance(buffer, count):
                turning = (home for use, home in homes.items() if use.buffer is buffer)
                yield from (_rotated(home, count) for home in turning if count and count > 1)
            case _:
                yield statement

    return ir.expanded(body, expand)


def _rotated(home: int, count: int) -> ir.Scope:
    """The first word, which is the current slot's, goes to the back."""
    first, (*words, last) = Variable(), range(home, home + 4 * count, 4)
    body: list[ir.Statement] = [ir.Declare(first), ir.Assign(first, Word(home))]
    body += [*(ir.Remember(word, Word(word + 4)) for word in words), ir.Remember(last, first)]
    return ir.Scope(body=body)


class _Analysis:
    """``saved`` has the waits that take a saved ticket. ``vague`` gets those that should."""

    def __init__(self, body: Sequence[ir.Statement], saved: Collection[_Need]) -> None:
        self.waits: dict[ir.Order, dict[_Pair, int]] = defaultdict(dict)
        self.recalls: dict[ir.Order, dict[_Need, None]] = defaultdict(dict)
        self.vague: set[_Need] = set()
        self._saved = saved
        self._block(body, _State({}, {}))

    def _block(self, body: Sequence[ir.Statement], state: _State) -> _State:
        for statement in body:
            match statement:
                case ir.Order():
                    state = self._order(statement, state)
                case ir.Issue(command, uses=[*uses]):
                    state = _issued(command.queues, uses, state)
                case ir.Advance():
                    state = _advanced(statement, state)
                case ir.Loop():
                    state = self._loop(statement, state)
                case ir.When(condition) if condition is not True:
                    taken = self._block(statement.body, state)
                    state = taken.join(state).blurred(state, taken)
                case ir.Scope():
                    state = self._block(statement.body, state)
        return state

    def _loop(self, loop: ir.Loop, before: _State) -> _State:
        entry, least = before, loop.least if loop.passes is None else loop.passes
        if least > 1:  # counting a second pass lets a prefetch start a step earlier
            entry = self._block(loop.body, entry)
        after = self._block(loop.body, entry)
        while (wider := entry.join(after)) != entry:
            entry, after = wider, self._block(loop.body, wider)
        end = after if loop.passes else after.join(before)
        # At most two passes are counted. The loops of a grid need no more, as buffers pace them.
        paced = any(isinstance(x, ir.Advance) for x in ir.walk(loop.body))
        return end if paced or loop.passes in (0, 1, 2) else end.blurred(before, after)

    def _order(self, order: ir.Order, state: _State) -> _State:
        uses, known, waits = dict(state.uses), dict(state.known), self.waits[order]
        for new in order.uses:
            for old, age in state.uses:
                if age or old.buffer is not new.buffer or not (old.writes or new.writes):
                    continue
                trail, pair, need = uses[old, 0], (new.queue, old.queue), (new.queue, old)
                if trail.distance >= known.get(pair, trail.distance + 1):
                    continue
                if need not in self._saved:
                    known[pair] = trail.distance
                    waits[pair] = min(trail.distance, waits.get(pair, trail.distance))
                    # An engine takes its own commands in order anyway.
                    if trail.vague and new.queue is not old.queue:
                        self.vague.add(need)
                elif new.queue not in trail.awaited_by:
                    uses[old, 0] = trail._replace(awaited_by=trail.awaited_by | {new.queue})
                    self.recalls[order][need] = None
        return _State(uses, known)


def _advanced(advance: ir.Advance, state: _State) -> _State:
    uses = {}
    for (use, age), trail in state.uses.items():
        if use.buffer is not advance.buffer:
            uses[use, age] = trail
        elif advance.slots:
            uses[use, (age + 1) % advance.slots] = trail
    return state._replace(uses=uses)


def _issued(queues: Sequence[Queue], new: Sequence[Use], state: _State) -> _State:
    # A write has waited for all earlier uses, so whoever waits for it need not.
    settled = {use.buffer for use in new if use.writes}
    uses = state.uses.copy()
    for key, trail in state.uses.items():
        if key[0].buffer in settled and not key[1]:
            del uses[key]
        elif key[0].queue in queues:
            uses[key] = _Trail(trail.distance + 1, trail.vague, trail.awaited_by)
    known = {k: d + (k[1] in queues) for k, d in state.known.items() if d < _HORIZON}
    return _State(uses | {(use, 0): _Trail() for use in new}, known)
