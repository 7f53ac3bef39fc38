"""Works out a kernel's waits from the order of its commands.

Only each queue's latest ticket is kept in a register, so a wait is that ticket less a constant: the
fewest commands that can have been issued, on any path, since the one that is waited for. A smaller
constant is always safe, as it waits for more.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tpugen.arch.commands import Queue
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Variable
from tpugen.kernels.ir.statements import Use

# Knowledge of a wait that lies further back is dropped, which bounds the search.
_HORIZON = 8
_FURTHEST = 2048  # that a wait's immediate reaches
_Pair = tuple[Queue, Queue]  # the queue that waits, and the one that it waits for


class _State(NamedTuple):
    # How far back each use lies at least, by how many slots ago it was made.
    uses: dict[tuple[Use, int], int]
    # How far back, at most, lies the last ticket that a queue has waited for.
    known: dict[_Pair, int]

    def join(self, other: "_State") -> "_State":
        uses = other.uses | {k: min(d, other.uses.get(k, d)) for k, d in self.uses.items()}
        return _State(
            uses, {k: max(d, other.known[k]) for k, d in self.known.items() if k in other.known}
        )


def place_waits(
    body: Sequence[ir.Statement], tickets: Mapping[Queue, Variable]
) -> list[ir.Statement]:
    """Puts waits in place of each ``Order``. All queues are idle before ``body``."""
    (analysis := _Analysis()).block(body, _State({}, {}))

    def rewritten(body: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
        for statement in body:
            if isinstance(statement, ir.Order):
                for (queue, other), back in analysis.waits[statement].items():
                    yield ir.Wait(queue, other, tickets[other] - min(back, _FURTHEST))
            elif isinstance(statement, ir.Scope):
                yield statement.with_body(list(rewritten(statement.body)))
            elif not isinstance(statement, ir.Advance):
                yield statement

    return list(rewritten(body))


class _Analysis:
    def __init__(self) -> None:
        self.waits: dict[ir.Order, dict[_Pair, int]] = defaultdict(dict)

    def block(self, body: Sequence[ir.Statement], state: _State) -> _State:
        for statement in body:
            match statement:
                case ir.Order():
                    state = self._order(statement, state)
                case ir.Issue(command, uses=[*uses]):
                    state = _issued(command.queues, uses, state)
                case ir.Advance(buffer, slots):
                    aged = {
                        (use, (age + 1) % slots if use.buffer is buffer else age): distance
                        for (use, age), distance in state.uses.items()
                    }
                    state = state._replace(uses=aged)
                case ir.Loop():
                    state = self._loop(statement, state)
                case ir.When(condition) if condition is not True:
                    state = self.block(statement.body, state).join(state)
                case ir.Scope():
                    state = self.block(statement.body, state)
        return state

    def _loop(self, loop: ir.Loop, before: _State) -> _State:
        entry, least = before, loop.least if loop.passes is None else loop.passes
        if least > 1:  # counting a second pass lets a prefetch start a step earlier
            entry = self.block(loop.body, entry)
        after = self.block(loop.body, entry)
        while (wider := entry.join(after)) != entry:
            entry, after = wider, self.block(loop.body, wider)
        return after if loop.passes else after.join(before)

    def _order(self, order: ir.Order, state: _State) -> _State:
        known, waits = dict(state.known), self.waits[order]
        for new in order.uses:
            for (old, age), distance in state.uses.items():
                pair = new.queue, old.queue
                conflicts = not age and old.buffer is new.buffer and (old.writes or new.writes)
                if conflicts and distance < known.get(pair, distance + 1):
                    known[pair] = distance
                    waits[pair] = min(distance, waits.get(pair, distance))
        return state._replace(known=known)


def _issued(queues: Sequence[Queue], new: Sequence[Use], state: _State) -> _State:
    # A write has waited for all earlier uses, so whoever waits for it need not.
    settled = {use.buffer for use in new if use.writes}
    uses = {
        (use, age): distance + (use.queue in queues)
        for (use, age), distance in state.uses.items()
        if age or use.buffer not in settled
    }
    known = {k: d + (k[1] in queues) for k, d in state.known.items() if d < _HORIZON}
    return _State(uses | {(use, 0): 0 for use in new}, known)
