"""Sends straight to other chips' HBM, by the routing tables. It works for any groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.groups import Groups
from tpugen.arch.itineraries import NOBODY, itineraries
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Tensor
from tpugen.kernels.lang.exchange import PACE, Exchange, longest_send

_SLOTS = 8  # cells between their load and their send
_MOST_PLANNED = 256  # chips in a pod that works as one group. Its table grows with their square


class Parcel(NamedTuple):
    """What one chip sends to another: ``size`` bytes, in cells that ``cores`` take in turn."""

    size: int
    cell: int
    cores: int
    vmem: int

    @classmethod
    def of(cls, chip: Chip, size: int, room: int) -> "Parcel":
        row = chip.row_bytes
        cell = min(longest_send(chip), max(room // row // _SLOTS, 1) * row, round_up(size, row))
        return cls(size, cell, chip.cores if size >= chip.cores * cell else 1, _SLOTS * cell)


class Courier:
    """Takes cells from this chip's memory to another's HBM, once every chip is ready for them."""

    def __init__(self, exchange: Exchange, parcel: Parcel) -> None:
        self._x, self._k, self._parcel = exchange, exchange.k, parcel
        self._slots = self._k.storage(parcel.cell, _SLOTS)

    def deal(self, groups: Groups, source: Tensor, stride: int, target: Tensor) -> None:
        """Each chip of the group gets a parcel, and puts it in the place of this one's rank.

        Those parcels lie ``stride`` bytes apart.
        """
        k, me = self._k, self._x.chip_id
        if (
            groups.size > _MOST_PLANNED
            and groups.members == Groups.of(groups.topology, None).members
        ):
            rank, visits = me, self._in_order()
        else:
            chips = itineraries(groups)
            if self._parcel.size <= longest_send(k.chip):  # so short that no flows build up
                chips = chips.reshape(len(chips), 1, -1)
            stops = np.where(chips == NOBODY, NOBODY, chips | groups.ranks[chips] << 16)
            table = np.column_stack([groups.ranks, stops.reshape(len(stops), -1)])
            own = self._fetch(table, me * table.shape[1], table.shape[1])
            rank, visits = k.read_word(own), self._by_table(own + 4, *stops.shape[1:])
        mine = k.hold(rank * self._parcel.size) + target.address
        with visits as (chip, other, start, length):
            self._carry(chip, other * stride + start + source.address, mine + start, length)
        self._keep(rank * stride + source.address, mine)
        self._end(groups.size - 1)

    def permute(self, pairs: Sequence[tuple[int, int]], source: Tensor, target: Tensor) -> None:
        k, table = self._k, np.tile([-1, 0], (self._x.topology.chips, 1))
        for sender, receiver in pairs:
            table[sender, 0], table[receiver, 1] = receiver, 1
        own = self._fetch(table, self._x.chip_id * 2, 2)
        self._x.meet_all()
        chip = k.read_word(own)
        with k.when(chip >= 0), self._cells() as (start, length):
            self._carry(chip, source.address + start, target.address + start, length)
        self._end(k.read_word(own + 4))

    @contextmanager
    def _by_table(self, words: int, stages: int, width: int) -> Iterator[tuple[Value, ...]]:
        """Loops over the cells to send: each one's chip and its rank, and its start and length."""
        k = self._k
        with k.loop(words, words + 4 * stages * width, 4 * width) as stage:
            self._x.meet_all()  # which also keeps the stages of all chips in step
            with self._cells() as cell, k.loop(0, 4 * width, 4) as turn:
                with k.when((stop := k.read_word(stage + turn)) >= 0):
                    yield stop & 0xFFFF, stop >> 16, *cell

    @contextmanager
    def _in_order(self) -> Iterator[tuple[Value, ...]]:
        """Likewise. Every chip starts with the one after it."""
        k, chips = self._k, self._x.topology.chips
        self._x.meet_all()
        with self._cells() as cell, k.loop(1, chips) as distance:
            chip = k.variable(self._x.chip_id + distance)
            with k.when(chip >= chips):
                k.assign(chip, chip - chips)
            yield chip, chip, *cell

    def _fetch(self, table: np.ndarray, first: Value, count: int) -> int:
        """Brings some words of a table to SMEM, and gives their address."""
        k, loaded = self._k, self._k.tickets[Queue.LOAD]
        source, words = k.constant(table.astype("<i4").tobytes()), k.smem(4 * count)
        k.issue("load", ticket=loaded, src=first * 4 + source, dst=words, length=4 * count)
        k.sync(Queue.LOAD, loaded)
        return words

    @contextmanager
    def _cells(self) -> Iterator[tuple[Value, Value]]:
        """A loop over those of this core: the start and the length of each."""
        size, cell, cores, _ = self._parcel
        with self._k.loop(self._x.core * cell, size, cores * cell) as start:
            yield start, self._k.extent(start, size, cell)

    def _keep(self, source: Value, destination: Value) -> None:
        """A chip's own parcel takes no link."""
        k, slot = self._k, self._slots.address
        loaded, stored = k.tickets[Queue.LOAD], k.tickets[Queue.STORE]
        k.wait(Queue.LOAD, Queue.SEND, self._x.sent)
        with self._cells() as (start, length):
            k.wait(Queue.LOAD, Queue.STORE, stored + (1 - _SLOTS))
            k.issue("load", ticket=loaded, src=source + start, dst=slot, length=length)
            k.wait(Queue.STORE, Queue.LOAD, loaded)
            k.issue("store", ticket=stored, src=slot, dst=destination + start, length=length)
            k.advance(self._slots)
            k.pause(PACE * self._parcel.cell // k.chip.row_bytes)

    def _carry(self, chip: Value, source: Value, destination: Value, length: Value) -> None:
        x, k, slot = self._x, self._k, self._slots.address
        k.wait(Queue.LOAD, Queue.SEND, x.sent + (1 - _SLOTS))
        k.issue("load", ticket=k.tickets[Queue.LOAD], src=source, dst=slot, length=length)
        k.wait(Queue.SEND, Queue.LOAD, k.tickets[Queue.LOAD])
        x.send_to(chip, src=slot, dst=destination, length=length)
        k.advance(self._slots)
        k.pause(PACE * ceil_div(self._parcel.cell * x.cores, 2 * k.chip.link_width))

    def _end(self, parcels: Value) -> None:
        k, (size, cell, cores, _) = self._k, self._parcel
        whole, rest = divmod(ceil_div(size, cell), cores)
        cells = k.variable(whole)
        with k.when(self._x.core < rest):
            k.assign(cells, whole + 1)
        k.linger()
        self._x.receive(cells * parcels)
        self._x.settle()
        k.sync(Queue.STORE, k.tickets[Queue.STORE])
