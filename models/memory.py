"""A memory that notices races, and reads of bytes that nothing wrote."""

import mmap
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.commands import INBOX_SEMAPHORES, Queue
from tpugen.arch.errors import HazardError, InputError

_MAP_NORESERVE = 0x40 if sys.platform == "darwin" else 0x4000
_ZONE_BYTES = 16 << 20
_LEAST_LISTED = 1024  # the tickets of a smaller read take little more room than a list would


class Agent(NamedTuple):
    """A queue or an inbox of a core, by its semaphore. A lone chip has no number."""

    chip: int | None
    core: int
    semaphore: int

    def __str__(self) -> str:
        chip = "" if self.chip is None else f"chip {self.chip}, "
        whose = f"{chip}core {self.core}'s"
        if self.semaphore >= INBOX_SEMAPHORES:
            return f"{whose} inbox {self.semaphore - INBOX_SEMAPHORES}"
        return f"{whose} {Queue(self.semaphore).name.lower()} queue"


# For each agent, how many of its commands are known to have retired.
Clock = Mapping[Agent, int]


def later(a: Clock, b: Clock) -> dict[Agent, int]:
    return {**a, **{agent: count for agent, count in b.items() if count > a.get(agent, 0)}}


def _sparse(count: int, dtype: type) -> np.ndarray:
    """Zeros that take memory only where they are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    try:
        return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize, flags=flags), dtype)
    except OSError:
        raise InputError("the model has run out of address space; set a smaller hbm") from None


@dataclass(frozen=True)
class Region:
    """Runs of ``length`` bytes from ``offset``, in (count, stride) ``loops``, outer first."""

    offset: int
    length: int
    loops: Sequence[tuple[int, int]] = ()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (*(count for count, _ in self.loops), self.length)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The lowest offset that it touches, and the one past the highest."""
        reaches = [(count - 1) * stride for count, stride in self.loops]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return self.offset + low, self.offset + high + self.length

    def fits(self, capacity: int) -> bool:
        low, high = self.bounds
        return low >= 0 and high <= capacity

    def view(self, array: np.ndarray) -> np.ndarray:
        """Its elements of ``array``, which has one for each byte of a memory that it fits."""
        each = array.itemsize
        strides = [stride * each for _, stride in self.loops]
        return np.ndarray(self.shape, array.dtype, array, self.offset * each, (*strides, each))

    def offset_of(self, index: Sequence[int]) -> int:
        steps = [*(stride for _, stride in self.loops), 1]
        return self.offset + sum(i * step for i, step in zip(index, steps, strict=True))

    def overlaps_itself(self) -> bool:
        if prod(self.shape) == self.length:
            return False
        low, high = self.bounds
        if prod(self.shape) > high - low:
            return True
        starts = np.zeros(1, np.int64)
        for count, stride in self.loops:
            starts = (starts[:, None] + stride * np.arange(count)).ravel()
        return bool((np.diff(np.sort(starts)) < self.length).any())


@dataclass(frozen=True)
class Access:
    """Who touches memory, and what they know to be over.

    The scalar unit has no ``agent``: every later command is ordered after what it does.
    """

    clock: Clock
    agent: Agent | None = None
    ticket: int = 0

    @property
    def once_retired(self) -> Clock:
        """What is over when its own command is."""
        return {**self.clock, self.agent: self.ticket} if self.agent else self.clock


class Race(HazardError):
    """With the command of that ``ticket`` of that ``agent``."""

    def __init__(self, message: str, agent: Agent, ticket: int) -> None:
        super().__init__(message)
        self.agent, self.ticket = agent, ticket


class Memory:
    """For each byte, the last ticket with which each queue read it and wrote it.

    An access races with such a ticket unless the access's clock shows that it had retired. The
    caller checks that regions fit.
    """

    def __init__(self, space: Space, capacity: int) -> None:
        self.space, self.capacity = space, capacity
        self.bytes = _sparse(capacity, np.uint8)
        self.written = _sparse(capacity, np.bool_)
        self._tickets: dict[str, dict[Agent, np.ndarray]] = {"read": {}, "write": {}}

    def read(self, region: Region, access: Access) -> np.ndarray:
        self._check("reads", region, access, against="write")
        written = region.view(self.written)
        if not written.all():
            raise HazardError(f"reads {self._first(region, ~written)}, which nothing has written")
        self._record_read(region, access)
        return region.view(self.bytes).copy()

    def check_writable(self, region: Region) -> None:
        if region.overlaps_itself():
            raise HazardError(f"writes some bytes of {self.space.name} twice, in no defined order")

    def write(self, region: Region, values: np.ndarray | int, access: Access) -> None:
        for kind in self._tickets:
            self._check("writes", region, access, against=kind)
        self._record("write", region, access)
        region.view(self.bytes)[...] = values
        region.view(self.written)[...] = True

    def _record_read(self, region: Region, access: Access) -> None:
        self._record("read", region, access)

    def _record(self, kind: str, region: Region, access: Access) -> None:
        if access.agent is not None:
            self._tickets_of(kind, region, access.agent)[...] = access.ticket

    def _tickets_of(self, kind: str, region: Region, agent: Agent) -> np.ndarray:
        if agent not in self._tickets[kind]:
            self._tickets[kind][agent] = _sparse(self.capacity, np.uint32)
        return region.view(self._tickets[kind][agent])

    def _check(self, verb: str, region: Region, access: Access, *, against: str) -> None:
        for agent, tickets in self._tickets[against].items():
            touched = region.view(tickets)
            latest = int(touched.max())
            if latest > access.clock.get(agent, 0):
                raise Race(
                    f"{verb} {self._first(region, touched == latest)} in a race with a {against} "
                    f"by command {latest} of {agent}; no wait orders the two",
                    agent,
                    latest,
                )

    def _first(self, region: Region, where: np.ndarray) -> str:
        index = [int(i) for i in np.unravel_index(np.argmax(where), region.shape)]
        return f"{self.space.name} at {self.space.base + region.offset_of(index):#x}"


class Hbm(Memory):
    """Most of it holds weights, which programs only read, and tickets take four times their room.

    So in a zone that the program has not written, large reads are merely listed until it does.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__(Space.HBM, capacity)
        self._forget()

    def window(self, offset: int) -> Self:
        """The same bytes from ``offset`` on, for a new program: all earlier work has retired."""
        if not 0 <= offset < self.capacity:
            raise InputError("hbm_base lies outside HBM")
        window = copy(self)
        window.bytes, window.written = self.bytes[offset:], self.written[offset:]
        window.capacity = self.capacity - offset
        window._forget()
        return window

    def write(self, region: Region, values: np.ndarray | int, access: Access) -> None:
        for zone in _zones(region):
            self._changed.add(zone)
            for read, agent, ticket in self._listed.pop(zone, ()):
                tickets = self._tickets_of("read", read, agent)
                np.maximum(tickets, ticket, out=tickets)
        super().write(region, values, access)

    def _forget(self) -> None:
        self._tickets = {"read": {}, "write": {}}
        self._changed: set[int] = set()
        self._listed: dict[int, list[tuple[Region, Agent, int]]] = defaultdict(list)

    def _is_unchanged(self, region: Region) -> bool:
        return self._changed.isdisjoint(_zones(region))

    def _record_read(self, region: Region, access: Access) -> None:
        if access.agent and prod(region.shape) >= _LEAST_LISTED and self._is_unchanged(region):
            for zone in _zones(region):
                self._listed[zone].append((region, access.agent, access.ticket))
        else:
            super()._record_read(region, access)

    def _check(self, verb: str, region: Region, access: Access, *, against: str) -> None:
        if not self._is_unchanged(region):
            super()._check(verb, region, access, against=against)


def _zones(region: Region) -> range:
    low, high = region.bounds
    return range(low // _ZONE_BYTES, (high - 1) // _ZONE_BYTES + 1)
