"""Copies and signals to other chips.

Each semaphore that others signal borrows one of the inboxes of the ring collectives. So the whole
pod meets before the kernel and after it, on two other inboxes, and the counts are left as the rings
expect them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas import scalars
from tpugen.compiler.frontends.pallas.refs import SEMAPHORE_WORDS
from tpugen.compiler.frontends.pallas.syntax import Equation, Memory, Name
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import View, copy
from tpugen.kernels.ir.expressions import Value, Word, divide, remainder
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.exchange import FROM_ANYONE, GATE, GATE_COUNT
from tpugen.kernels.lang.transfers import copy_operands


def _axes(t: Tracer, names: Sequence[Any]) -> list[Any]:
    mesh = t.kernel.mesh
    known = [list(mesh)[x] if isinstance(x, int) and x < len(mesh) else x for x in names]
    if not mesh or not all(x in mesh for x in known):
        raise InputError("it must be within a shard_map that has those axes")
    return known


def _place(t: Tracer, name: str) -> tuple[Value, int]:
    """This chip's along an axis of the mesh, and what a step adds to the partition's number."""
    mesh = t.kernel.mesh
    stride = prod(list(mesh.values())[list(mesh).index(name) + 1 :])
    return remainder(divide(t.partition, stride), mesh[name]), stride


@rule("axis_index")
def axis_index(t: Tracer, e: Equation) -> Value:
    given, total = e.settings["axis_name"], 0
    for name in _axes(t, given if isinstance(given, tuple) else [given]):
        total = t.word(scalars.times(total, t.kernel.mesh[name]) + _place(t, name)[0])
    return total


def _key(semaphore: Name) -> Name | str:
    """Every barrier semaphore is the same one. No other comes from an equation."""
    return semaphore.label if semaphore.maker else semaphore


class Links:
    """``chips`` has the pod's number for each partition."""

    def __init__(self, t: Tracer, chips: Sequence[int]) -> None:
        self._t, self._k, self._count = t, t.k, len(chips)
        remote = (x for x in t.kernel.equations if x.settings.get("device") is not None)
        signalled = (e.accesses[2 if e.name == "dma_start" else 0].ref for e in remote)
        refs = {_key(x): x for x in signalled}
        self._first, total = dict[Name | str, int](), 0
        for key, ref in refs.items():
            self._first[key], total = total, total + prod(ref.shape)
        if total > FROM_ANYONE:
            raise InputError(
                f"other chips may signal {FROM_ANYONE} semaphores of a kernel, and not {total}: "
                f"{', '.join(x.label for x in refs.values())}"
            )
        self._taken, self._sent = t.k.words(FROM_ANYONE), t.k.variable(0)
        table = t.k.constant(np.array(chips, np.int32).tobytes())
        self._chips = View.in_smem(t.k, (len(chips),))
        copy(t.k, View(Memory.HBM, "int32", (len(chips),), (4,), table), self._chips)

    def counts(self, ref: Name) -> bool:
        """Whether an inbox does."""
        return _key(ref) in self._first

    def chip(self, e: Equation, numbers: Sequence[Any]) -> Value:
        """An axis that is not given stays as it is for this chip."""
        t, partition = self._t, self._t.partition
        for names, number in zip(e.settings["device"], map(t.scalar, numbers), strict=True):
            partition = partition if names else number
            for name in reversed(_axes(t, names) if names else []):
                (own, stride), extent = _place(t, name), t.kernel.mesh[name]
                partition = t.word((remainder(number, extent) - own) * stride + partition)
                number = t.scalar(divide(number, extent))
        self._k.require_within([(partition, self._count)])
        return t.word(Word(self._chips.address + partition * 4))

    def _inboxes(self, ref: Name, semaphore: Value) -> Iterator[int]:
        """An inbox is part of the instruction, so there is code for each that it may be."""
        first, base = self._first[_key(ref)], self._t.values[ref].address
        for n in range(prod(ref.shape)):
            if (matches := semaphore == base + 4 * SEMAPHORE_WORDS * n) is not False:
                with self._k.when(matches):
                    yield first + n

    def send(
        self, chip: Value, ref: Name, semaphore: Value, ends: tuple[View, View] | None = None
    ) -> Value:
        """It comes after all earlier work, as the other chip may take it to mean that."""
        k, operands = self._k, dict[str, Value]()
        if ends:
            source, target = ends
            if Memory.SMEM in (source.memory, target.memory):
                raise InputError("a remote copy cannot take SMEM")
            if source.memory is Memory.HBM:
                copy(k, source, source := View.packed(k, source.dtype, source.shape))
                k.sync(Queue.SEND, self._sent)
            operands, more = copy_operands(source.shape, source.itemsize, source.end, target.end)
            if more:
                raise InputError("a remote copy may have gaps along three axes at most")
            k.order([Use(Queue.SEND, source.end.region, writes=False)])
        for queue, ticket in k.tickets.items():
            k.wait(Queue.SEND, queue, ticket)
        for inbox in self._inboxes(ref, semaphore):
            k.send(chip, inbox, ticket=self._sent, **operands)
        if ends and ends[0].memory is Memory.HBM:  # the next pass takes the same room
            k.wait(Queue.LOAD, Queue.SEND, self._sent)
        return self._sent

    def wait(self, ref: Name, semaphore: Value, count: Value) -> None:
        for inbox in self._inboxes(ref, semaphore):
            self._k.write_word(self._taken + 4 * inbox, count)
            self._k.wait_for_inbox(None, inbox, Word(self._k.address_of(inbox // 2)) + count)

    @contextmanager
    def open(self) -> Iterator[None]:
        """No chip sends before every other is ready for it, or goes on before all are done."""
        self._meet(GATE, GATE_COUNT)
        yield
        k, me = self._k, Word(self._chips.address + self._t.partition * 4)
        for axis in range(FROM_ANYONE // 2):  # both of whose inboxes must have the same count
            up, down = (Word(self._taken + 8 * axis + at) for at in (0, 4))
            total = self._t.word(scalars.most(up, down))
            for inbox, taken in enumerate((up, down), 2 * axis):
                with k.loop(taken, total):
                    k.send(me, inbox, ticket=self._sent)
            k.write_word(count := k.address_of(axis), Word(count) + total)
            for inbox in (2 * axis, 2 * axis + 1):
                k.wait_for_inbox(None, inbox, Word(count))
        self._meet(FROM_ANYONE, FROM_ANYONE)

    def _meet(self, inbox: int, word: int) -> None:
        k = self._k
        k.barrier("core")
        with k.loop(0, self._count) as chip:
            k.send(chip, inbox, ticket=self._sent)
        k.write_word(count := k.address_of(word), Word(count) + self._count)
        k.wait_for_inbox(None, inbox, Word(count))
        k.sync(Queue.SEND, self._sent)
