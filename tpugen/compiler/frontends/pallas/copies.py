"""Explicit DMA, and semaphores.

A semaphore has the ticket of the last copy that each queue started on it. Queues retire in order,
so a wait for those is a wait for all copies so far. An inbox counts what other chips signal.
"""

from typing import Any

from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas.refs import allocate
from tpugen.compiler.frontends.pallas.syntax import Access, Equation
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import View, copy
from tpugen.kernels.ir.expressions import Value, Word

_TICKETS = {Queue.LOAD: 0, Queue.STORE: 4, Queue.SEND: 8}
_OWN, _TAKEN = 12, 16  # this chip's signals that no wait has had, and the others' that waits have


def _semaphore(t: Tracer, access: Access) -> Value:
    if (view := t.view(access)).shape:
        raise InputError("it takes one semaphore, and not an array of them")
    return view.address


def _settle(t: Tracer) -> None:
    """A read that comes before a wait or a signal must not be put off until after it."""
    t.protect(t.values.get(ref) for ref in t.kernel.copied)


def _started(t: Tracer, semaphore: Value, queue: Queue, ticket: Value) -> None:
    t.k.write_word(semaphore + _TICKETS[queue], ticket)
    if t.links:
        t.k.write_word(semaphore + _OWN, Word(semaphore + _OWN) + 1)


def _take(t: Tracer, access: Access, semaphore: Value, count: Value) -> None:
    """This chip's own signals first, and then those of others."""
    k, own, taken = t.k, semaphore + _OWN, semaphore + _TAKEN
    k.write_word(own, Word(own) - count)
    if not (t.links and t.links.counts(access.ref)):
        return k.require(Word(own) >= 0)
    with k.when(Word(own) < 0):
        k.write_word(taken, Word(taken) - Word(own))
        k.write_word(own, 0)
        t.links.wait(access.ref, semaphore, Word(taken))


@rule("dma_start")
def dma_start(t: Tracer, e: Equation, *device: Any) -> None:
    """It comes after all earlier work on its two refs. Later work waits only if told to."""
    source, target = map(t.view, e.accesses[:2])
    landed = _semaphore(t, e.accesses[2])
    if e.settings["device"] is None:
        t.protect([target])
        queue = copy(t.k, source, target, awaited=False)
        return _started(t, landed, queue, t.k.tickets[queue])
    _settle(t)
    ticket = t.links.send(t.links.chip(e, device), e.accesses[2].ref, landed, (source, target))
    _started(t, _semaphore(t, e.accesses[3]), Queue.SEND, ticket)


@rule("dma_wait")
def dma_wait(t: Tracer, e: Equation) -> None:
    k, semaphore, remote = t.k, _semaphore(t, e.accesses[1]), t.links is not None
    _settle(t)
    for queue, at in list(_TICKETS.items())[: 2 + remote]:
        with k.when(Word(semaphore + at) != 0):
            ticket = k.hold(Word(semaphore + at))
            for waiting in (*k.tickets, *[Queue.SEND] * remote):
                k.wait(waiting, queue, ticket)
    if remote:
        _take(t, e.accesses[1], semaphore, 1)


@rule("semaphore_signal")
def semaphore_signal(t: Tracer, e: Equation, count: Any, *device: Any) -> None:
    semaphore, count = _semaphore(t, e.accesses[0]), t.scalar(count)
    if e.settings["device"] is None:
        return t.k.write_word(semaphore + _OWN, Word(semaphore + _OWN) + count)
    _settle(t)
    chip = t.links.chip(e, device)
    with t.k.loop(0, count):
        t.links.send(chip, e.accesses[0].ref, semaphore)


@rule("semaphore_wait")
def semaphore_wait(t: Tracer, e: Equation, count: Any, takes: Any = 1) -> None:
    if not isinstance(takes, int) or not takes:
        raise InputError("a wait that takes nothing is not supported")
    _settle(t)
    _take(t, e.accesses[0], _semaphore(t, e.accesses[0]), t.scalar(count))


@rule("get_barrier_semaphore")
def get_barrier_semaphore(t: Tracer, e: Equation) -> View:
    t.barrier = t.barrier or allocate(t, e.results[0])
    return t.barrier


@rule("delay")
def delay(t: Tracer, e: Equation, *_: Any) -> None:
    """It is only ever a hint."""
