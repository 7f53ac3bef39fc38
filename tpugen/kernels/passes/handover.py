"""Lets a kernel start while the one before it is still at work, with no barrier between them.

The earlier kernel's last tickets are saved in SMEM. A queue waits for them only if it touches bytes
that the earlier kernel does. The scalar unit waits for the kernel before that, so no more than two
are ever at work. Bytes that the cores share are handed over by a signal from each.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tpugen.arch.address_map import Space, locate
from tpugen.arch.commands import COMMANDS, CORE_SEMAPHORES, Queue
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Variable, Word
from tpugen.kernels.ir.statements import Use

WORDS = Queue.SIGNAL + 1


@dataclass(frozen=True)
class Handover:
    """``cores`` share each kernel. The tickets are saved from the address ``home`` on."""

    tickets: Mapping[Queue, Variable]
    home: int
    cores: int

    def finish(self, kernel: Sequence[Use]) -> Iterator[ir.Statement]:
        """Holds the scalar unit until the kernel whose tickets were saved last is over."""
        everywhere = self.cores > 1
        for semaphore in self._signals if everywhere else _queues(kernel):
            yield self._wait(None, semaphore)

    def save(self, kernel: Sequence[Use]) -> Iterator[ir.Statement]:
        """For just after a kernel's last command."""
        for queue in _queues(kernel):
            yield ir.Remember(self.home + 4 * queue, self.tickets[queue])
        if self.cores > 1:
            yield from (ir.Wait(Queue.SIGNAL, x, self.tickets[x]) for x in _queues(kernel))
            count = Variable()
            signal = ir.Issue(COMMANDS["signal"], {}, ticket=count)
            keep = ir.Remember(self.home + 4 * Queue.SIGNAL, count)
            yield ir.Scope(body=[ir.Declare(count), signal, keep])

    def after(self, earlier: Sequence[Use], body: Sequence[ir.Statement]) -> list[ir.Statement]:
        """``body``, with its waits for the ``earlier`` kernel.

        They come at the start, and so only once, unless that would hold up a load that needs none.
        """
        orders = [x for x in ir.walk(body) if isinstance(x, ir.Order)]
        needs = {order: self._needs(earlier, order.uses) for order in orders}
        loads = [order for order in orders if any(x.queue is Queue.LOAD for x in order.uses)]
        early = [
            need
            for order in orders
            for need in needs[order]
            if need[0] is not Queue.LOAD or order in loads[:1]
        ]
        if all(Queue.MATMUL in _queues(x) for x in (earlier, uses_of(body))):
            early.append((Queue.MATMUL, Queue.MATMUL))  # so that the events tell their MACs apart
        first = dict.fromkeys(early)

        def expand(statement: ir.Statement) -> Iterator[ir.Statement]:
            if isinstance(statement, ir.Order):
                yield from (self._wait(*need) for need in needs[statement] if need not in first)
            yield statement

        return [*(self._wait(*need) for need in first), *ir.expanded(body, expand)]

    @property
    def _signals(self) -> range:
        return range(CORE_SEMAPHORES, CORE_SEMAPHORES + self.cores)

    def _wait(self, queue: Queue | None, semaphore: int) -> ir.Wait:
        return ir.Wait(queue, semaphore, Word(self.home + 4 * min(semaphore, Queue.SIGNAL)))

    def _needs(self, earlier: Sequence[Use], uses: Sequence[Use]) -> list[tuple[Queue, int]]:
        """Each is a queue, and a semaphore that it must wait for."""
        needs: dict[tuple[Queue, int], None] = {}
        for new in uses:
            ours = new.buffer.span
            shared = self.cores > 1 and locate(ours.start)[0] in (Space.CMEM, Space.HBM)
            for old in earlier:
                theirs = old.buffer.span
                overlap = ours.start < theirs.stop and theirs.start < ours.stop
                if overlap and (old.writes or new.writes):
                    semaphores = self._signals if shared else _queues([old])
                    needs |= {(new.queue, semaphore): None for semaphore in semaphores}
        return list(needs)


def uses_of(body: Sequence[ir.Statement]) -> list[Use]:
    """All of a kernel's, before its waits are placed."""
    orders = (x for x in ir.walk(body) if isinstance(x, ir.Order))
    return list(dict.fromkeys(use for order in orders for use in order.uses))


def _queues(uses: Iterable[Use]) -> list[Queue]:
    """Those to wait for. A product retires after its weights."""
    return sorted({Queue.MATMUL if use.queue is Queue.WEIGHTS else use.queue for use in uses})
