"""Reduce-scatter and all-gather round the rings of a pod.

The array is a shard for each chip of a group, and each shard is split among *colours*. A colour
goes round the rings of one axis after another, in an order and a direction of its own, so that
together they keep every link busy. Its part of a shard is a *piece*, which is sent in *cells*.

A chip keeps a colour's pieces in the order in which it parts with them, its own last. So addresses
in VMEM are the same on every chip, and only those in HBM depend on its place.

Whose a piece is follows from the steps that lead to its owner. So a ring may take a twisted link,
and come out on another line.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from operator import floordiv
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.groups import Groups
from tpugen.arch.ici import PAYLOAD_FLITS
from tpugen.arch.units import ceil_div, format_bytes, round_up
from tpugen.arch.vector import Op, Packing, Transfer
from tpugen.kernels.codegen.routines import AluSlot, Operand, Part, Scheduler
from tpugen.kernels.errors import VmemError
from tpugen.kernels.ir.expressions import Value, divide, remainder
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang import Tensor
from tpugen.kernels.lang.exchange import PACE, Exchange, Heading, longest_send
from tpugen.kernels.lang.tasks import Task

# For each way to combine, the operation on integers and that on floats.
COMBINING = {"sum": (Op.ADD, Op.FADD), "max": (Op.MAX, Op.FMAX), "min": (Op.MIN, Op.FMIN)}
_MOST_MERGED = 4


class Cut(NamedTuple):
    """A shard is ``rounds`` times ``colours`` pieces, each of ``cells`` cells of ``cell`` bytes.

    So many ``cores`` take the rounds in turn, and each needs ``vmem`` bytes.
    """

    rounds: int
    colours: int
    cells: int
    cell: int
    cores: int
    vmem: int

    @property
    def covered(self) -> int:
        return self.rounds * self.colours * self.cells * self.cell

    def coarser(self, chip: Chip) -> "Cut":
        """The same pieces, and so the same sums, in fewer commands. The links overlap less."""
        counts = (n for n in range(1, _MOST_MERGED + 1) if self.cells % n == 0)
        merged = max(counts) if self.cell % chip.row_bytes == 0 else 1
        return self._replace(cells=self.cells // merged, cell=self.cell * merged)


def cut_shard(
    chip: Chip, groups: Groups, shard: int, itemsize: int, room: int, *, summing: bool
) -> Cut:
    """As few rounds as ``room`` in VMEM allows, or all of VMEM if that leaves cells under a packet.

    A piece has two cells or more, so that one hides the other.
    """
    copies, row = groups.size * (1 + summing), chip.row_bytes
    packet, ways = PAYLOAD_FLITS * chip.link_width, 2 * len(groups.axes or ())
    rows = (room if room >= copies * ways * 2 * packet else chip.vmem) // row // copies
    if rows < 2:
        raise VmemError(
            f"a collective over {groups.size:,} chips needs {format_bytes(2 * copies * row)} of "
            f"VMEM, and the chip has {format_bytes(chip.vmem)}"
        )
    colours = min(ways, rows // 2 * 2, 2 * ceil_div(shard, 2 * row))
    most = min(longest_send(chip) // row, max(rows // colours // 2, 1)) * row
    cores = chip.cores if shard >= chip.cores * colours * 2 * packet else 1
    rounds = round_up(ceil_div(shard, colours * (rows * row // colours // most * most)), cores)
    piece = ceil_div(shard, colours * rounds)
    cells = max(ceil_div(piece, most), min(piece // packet, 2))
    cell = round_up(cell := ceil_div(piece, cells), row if cell > row else itemsize)
    return Cut(rounds, colours, cells, cell, cores, copies * colours * cells * round_up(cell, row))


class Side(NamedTuple):
    """A dense tensor whose shards are ``shard`` bytes apart. With 0, it is this chip's alone."""

    tensor: Tensor
    shard: int

    @property
    def nbytes(self) -> int:
        return self.tensor.size * self.tensor.itemsize


@dataclass(frozen=True)
class _Colour:
    """In phase *p* it follows ``headings[p]``, and a chip is left with ``kept[p + 1]`` pieces."""

    number: int
    headings: list[Heading]
    kept: list[int]
    data: int  # in VMEM
    landing: int  # for what others send to be added

    def sends(self, phase: int) -> int:
        return self.kept[phase] - self.kept[phase + 1]

    def first(self, phase: int) -> int:
        return self.kept[0] - self.kept[phase]


class _Step(NamedTuple):
    """A cell of the ``piece``-th piece of a phase. It is the ``number``-th cell of that phase."""

    piece: Value
    number: Value
    vmem: Value  # bytes from the phase's first cell
    within: Value  # bytes into colour 0's part of the shard


class Rings:
    """Emits a collective that scatters what it combines as ``how`` says, or ``gathers``, or both.

    Its groups must be whole rings.
    """

    def __init__(
        self,
        x: Exchange,
        groups: Groups,
        cut: Cut,
        source: Side,
        target: Side,
        *,
        how: str | None,
        gathers: bool,
    ) -> None:
        assert groups.axes
        cut = cut.coarser(x.k.chip) if isinstance(x.k, Task) else cut
        self._x, self._k, self._cut, self._how = x, x.k, cut, how
        self._source, self._target = source, target
        self._scatters, self._gathers = how is not None, gathers
        self._pitch = round_up(cut.cell, x.k.chip.row_bytes)
        self._axes, self._chips, self._phases = groups.axes, groups.size, len(groups.axes)
        self._colours = list(map(self._colour, range(cut.colours)))
        # The sends along each axis so far, and those that came before each phase of each direction.
        self._counts = dict.fromkeys(self._axes, 1)
        self._before: dict[tuple[bool, int], dict[int, int]] = {}
        order = [(False, p) for p in range(self._phases)] * self._scatters
        for back, phase in order + [(True, p) for p in reversed(range(self._phases))] * gathers:
            self._before[back, phase] = dict(self._counts)
            for colour in self._colours[::2]:
                self._counts[colour.headings[phase].axis] += colour.sends(phase) * cut.cells

    def _colour(self, number: int) -> _Colour:
        axes, chips, extents = list(self._axes), self._chips, self._x.topology.extents
        axes = axes[number // 2 :] + axes[: number // 2]
        headings = [Heading(axis, (1, -1)[number % 2]) for axis in axes]
        kept = accumulate((extents[axis] for axis in axes), floordiv, initial=chips)
        data, landing = (self._k.vmem(chips * n * self._piece_pitch) for n in (1, self._scatters))
        return _Colour(number, headings, list(kept), data, landing)

    @property
    def _piece_pitch(self) -> int:
        return self._cut.cells * self._pitch

    def emit(self) -> None:
        k, cut, last = self._k, self._cut, self._phases - 1
        k.order([Use(Queue.VECTOR, Region(range(0)), False)] * self._scatters)  # for the routines
        each = cut.covered // cut.rounds
        with k.loop(self._x.core * each, cut.covered, cut.cores * each) as start:
            self._x.meet_neighbours(self._axes)
            for phase in range(self._phases * self._scatters):
                for colour, step in self._steps(start, phase):
                    self._scatter(colour, phase, step)
            for colour, step in self._steps(start, self._phases):
                self._finish_own(colour, step)
            for phase in reversed(range(self._phases * self._gathers)):
                for colour, step in self._steps(start, phase, skip=phase == last, back=True):
                    self._gather(colour, phase, step)
            k.pause(self._cycles_per_cell)
            with k.when(start + cut.cores * each >= cut.covered):
                k.linger()
            self._x.settle(self._counts)
            k.sync(Queue.STORE, k.tickets[Queue.STORE])

    def _steps(
        self, start: Value, phase: int, *, skip: int = 0, back: bool = False
    ) -> Iterator[tuple[_Colour, _Step]]:
        """Loops over a phase's cells, with the colours in turn. The last phase is the own piece."""
        k, cut = self._k, self._cut
        pieces = [c.sends(phase) if phase < self._phases else 1 for c in self._colours]
        if max(pieces) <= skip:
            return
        with k.loop(int(skip), max(pieces)) as piece, k.loop(0, cut.cells) as cell:
            index = k.hold(piece * cut.cells + cell)
            vmem = k.hold((cell - piece * cut.cells if back else index) * self._pitch)
            step = _Step(piece, index, vmem, k.hold(cell * cut.cell + start))
            for colour, count in zip(self._colours, pieces, strict=True):
                with k.when(count == max(pieces) or piece < count):
                    yield colour, step

    @property
    def _cycles_per_cell(self) -> int:
        cut = self._cut
        return PACE * ceil_div(cut.cell * cut.cores, cut.colours * self._k.chip.link_width)

    def _scatter(self, colour: _Colour, phase: int, step: _Step) -> None:
        at = colour.first(phase) * self._piece_pitch + step.vmem
        self._sum(colour, phase, step, Queue.SEND)
        heading, length = colour.headings[phase], self._cut.cell
        self._x.send_on(heading, src=colour.data + at, dst=colour.landing + at, length=length)
        self._k.pause(self._cycles_per_cell)

    def _finish_own(self, colour: _Colour, step: _Step) -> None:
        address = colour.data + colour.first(self._phases) * self._piece_pitch + step.vmem
        self._sum(colour, self._phases, step, Queue.STORE, *[Queue.SEND] * self._gathers)
        if self._gathers:
            self._gather(colour, self._phases - 1, step, own=True)
        else:
            self._move("store", colour, self._phases, 0, step, address)
            self._k.pause(self._cycles_per_cell)

    def _sum(self, colour: _Colour, phase: int, step: _Step, *users: Queue) -> None:
        """Loads a cell, and adds what each phase so far has brought for it. ``users`` wait."""
        k, first = self._k, colour.first(phase)
        address = colour.data + first * self._piece_pitch + step.vmem
        self._move("load", colour, phase, step.piece, step, address)
        if not (phase and self._scatters):
            for user in users:
                k.wait(user, Queue.LOAD, k.tickets[Queue.LOAD])
        if not self._scatters:
            return

        def await_term(source: int) -> None:
            heading, piece = colour.headings[source], first - colour.kept[source + 1]
            count = (piece - colour.first(source)) * self._cut.cells + 1
            count += self._before[False, source][heading.axis]
            self._x.wait(Queue.VECTOR, heading, step.number + count)

        def add(routine: Value) -> None:
            terms = [
                colour.landing + (first - kept) * self._piece_pitch + step.vmem
                for kept in colour.kept[1 : phase + 2]
            ]
            addresses = {f"address{n}": x for n, x in enumerate([address, *terms])}
            k.wait(Queue.VECTOR, Queue.LOAD, k.tickets[Queue.LOAD])
            ticket = k.tickets[Queue.VECTOR]
            k.issue("vector", ticket=ticket, routine=routine, **self._extents, **addresses)
            for user in users:
                k.wait(user, Queue.VECTOR, ticket)

        for source in range(phase):
            await_term(source)
        # The first pieces of a phase set out from here, so this phase has brought nothing for them.
        ring = phase < self._phases and colour.sends(phase) > colour.kept[phase + 1]
        if not ring:
            if phase:
                add(self._routine(phase))
            return
        routine = k.variable(self._routine(phase)) if phase else None
        with k.when(step.piece >= colour.kept[phase + 1]):
            await_term(phase)
            if routine is None:
                add(self._routine(1))
            else:
                k.assign(routine, self._routine(phase + 1))
        if routine is not None:
            add(routine)

    def _gather(self, colour: _Colour, phase: int, step: _Step, *, own: bool = False) -> None:
        """Sends a finished cell back the way that its terms came, and stores the one that comes."""
        k, chunk, heading = self._k, colour.kept[phase + 1], colour.headings[phase].back
        address = colour.data + colour.first(self._phases) * self._piece_pitch + step.vmem

        def arrival(queue: Queue, source: int, pieces_ago: int) -> None:
            way = colour.headings[source].back
            count = self._before[True, source][way.axis] + 1 - pieces_ago * self._cut.cells
            self._x.wait(queue, way, step.number + count)

        if not own:
            if phase + 1 < self._phases:
                with k.when(step.piece < chunk):
                    arrival(Queue.SEND, phase + 1, colour.kept[phase + 2])
            arrival(Queue.SEND, phase, chunk)
        coming = address - chunk * self._piece_pitch
        self._x.send_on(heading, src=address, dst=coming, length=self._cut.cell)
        if own:
            self._move("store", colour, self._phases, 0, step, address)
        k.pause(self._cycles_per_cell)  # so that the wait does not hold up the stores of others
        arrival(Queue.STORE, phase, 0)
        self._move("store", colour, phase, colour.sends(phase) - 1 - step.piece, step, coming)

    def _move(
        self, command: str, colour: _Colour, phase: int, piece: Value, step: _Step, vmem: Value
    ) -> None:
        """Between VMEM and HBM. What lies past the end of a shard is loaded as zeros."""
        k, cell, loading = self._k, self._cut.cell, command == "load"
        side, ticket = self._source if loading else self._target, k.tickets[Queue[command.upper()]]
        with self._locate(side, colour, phase, piece, step) as (offset, length):
            hbm = side.tensor.address + offset
            ends = {"src": hbm, "dst": vmem} if loading else {"src": vmem, "dst": hbm}
            with k.when(length > 0):
                k.issue(command, ticket=ticket, length=length, **ends)
            if loading and (short := length < cell) is not False:
                with k.when(short):
                    k.issue("load.zero", ticket=ticket, dst=vmem + length, length=cell - length)

    @contextmanager
    def _locate(
        self, side: Side, colour: _Colour, phase: int, piece: Value, step: _Step
    ) -> Iterator[tuple[Value, Value]]:
        """A cell's offset in a tensor, and how much of it is there."""
        k, cut = self._k, self._cut
        with k.scope():
            within = step.within + colour.number * cut.cells * cut.cell
            shard = self._owner(colour, phase, piece) if side.shard else 0
            offset = shard * side.shard + within if side.shard else within
            limits = [side.shard - within] if 0 < side.shard < cut.covered else []
            if side.nbytes < (side.shard * self._chips or cut.covered):
                limits.append(side.nbytes - (offset := k.hold(offset)))
            yield offset, self._clamp(limits)

    def _owner(self, colour: _Colour, phase: int, piece: Value) -> Value:
        """The rank of the chip that is left with a piece."""
        k, topology, place = self._k, self._x.topology, self._x.place
        moved: dict[int, Value] = {}  # each coordinate on the way there, from 0 up
        twists: dict[int, Value] = {}
        for later in range(phase, self._phases):
            (axis, sign), behind = colour.headings[later], divide(piece, colour.kept[later + 1])
            extent, long_axes = topology.extents[axis], topology.twisted_by(axis)
            # A twist depends on the very number of steps. Elsewhere, whole turns do no harm.
            behind, turns = (
                (remainder(behind, extent), extent) if long_axes else (behind, self._chips)
            )
            ahead = turns - 1 if sign > 0 else extent + 1
            moved[axis] = (place[axis] - behind if sign > 0 else place[axis] + behind) + ahead
            for other in long_axes:
                twists[other] = twists.get(other, 0) + divide(moved[axis], extent) * extent
        rank = self._x.rank(self._axes)
        for axis in moved | twists:
            there = moved.get(axis, place[axis]) + twists.get(axis, 0)
            extent = topology.extents[axis]
            there = remainder(there if extent.bit_count() == 1 else k.hold(there), extent)
            rank = rank + (there - place[axis]) * self._axes[axis]
        return rank

    def _clamp(self, limits: list[Value]) -> Value:
        """The least of a cell's bytes and the ``limits``, but no less than zero."""
        k = self._k
        most = min([self._cut.cell, *(x for x in limits if isinstance(x, int))])
        if most <= 0 or all(isinstance(x, int) for x in limits):
            return max(most, 0)
        length = k.variable(most)
        for limit in (x for x in limits if not isinstance(x, int)):
            with k.scope(), k.when((limit := k.hold(limit)) < length):
                k.assign(length, limit)
                with k.when(length < 0):
                    k.assign(length, 0)
        return length

    @property
    def _extents(self) -> dict[str, int]:
        size, count = self._k.chip.size, self._cut.cell // self._source.tensor.itemsize
        return {"m": count // size, "n": size} if count % size == 0 else {"m": 1, "n": count}

    def _routine(self, terms: int) -> int:
        """Combines ``terms`` cells into the one at base 0, in order."""
        dtype = self._source.tensor.dtype
        each = self._source.tensor.itemsize
        scheduler = Scheduler()
        op = COMBINING[self._how or ""][dtype != "int32"]
        packing = Packing.HIGH_HALF if dtype == "bf16" else Packing.WORD
        own, *others = (Transfer(packing, base, 0, each, each) for base in range(terms + 1))
        total: Operand = own
        for term in others:
            total = scheduler.add(AluSlot(op, (total, term), Part.LOOP))
        if dtype == "bf16":
            total = scheduler.add(AluSlot(Op.TO_BF16, (total,), Part.LOOP))
        scheduler.store(total, own, Part.LOOP)
        return self._k.routine(scheduler.routine().bundles)
