"""Sends between the chips of a pod, and the counts with which they are awaited."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.ici import NEIGHBOUR, QUEUE_FLITS
from tpugen.arch.topology import Topology
from tpugen.kernels.ir.expressions import Value, Variable, divide, remainder
from tpugen.kernels.lang.emitter import Emitter

# Inboxes 0 to 5 count what travels in the direction of that link, and so has one sender each.
FROM_ANYONE = 6
# The inbox on which a pod meets before a kernel borrows those, and the word that has its count.
GATE, GATE_COUNT = 7, 3
# Under other kernels a collective goes so many times slower, so that they can run ahead of it.
PACE = 4


def longest_send(chip: Chip) -> int:
    """In bytes. It leaves room in its link's queue for the next."""
    return QUEUE_FLITS // 2 * chip.link_width


class Heading(NamedTuple):
    """Along ``axis``, up or down as ``sign`` says."""

    axis: int
    sign: int

    @property
    def link(self) -> int:
        return 2 * self.axis + (self.sign < 0)

    @property
    def back(self) -> "Heading":
        return Heading(self.axis, -self.sign)


class Exchange:
    """One collective, among the same ``core`` of every chip. So many ``cores`` share the work.

    Waits count from the last :meth:`settle`. Each chip must send as much up an axis as down it.
    Inboxes only count up, so their counts pass from one collective to the next in SMEM.
    """

    def __init__(
        self, emitter: Emitter, topology: Topology, chip_id: Value, core: Value = 0, cores: int = 1
    ) -> None:
        self.k, self.topology, self.chip_id = emitter, topology, chip_id
        self.core, self.cores = core, cores
        self.sent = emitter.variable(0)
        axes = range(len(topology.extents))
        self._counts = [emitter.recall(axis) for axis in axes]
        self.place: list[Variable] = []
        for extent, stride in zip(topology.extents, topology.strides, strict=True):
            self.place.append(coordinate := emitter.variable())
            emitter.assign(coordinate, divide(chip_id, stride))
            emitter.assign(coordinate, remainder(coordinate, extent))

    @property
    def headings(self) -> list[Heading]:
        return [Heading(axis, sign) for axis in range(len(self.place)) for sign in (1, -1)]

    def rank(self, axes: Mapping[int, int]) -> Value:
        """This chip's, in a group of whole rings. See :attr:`Groups.axes`."""
        if tuple(axes.values()) == self.topology.strides:
            return self.chip_id
        return sum(self.place[axis] * step for axis, step in axes.items())

    def send_on(self, heading: Heading, **operands: Any) -> None:
        """To the next chip of a ring. In a mesh, the last chip's is routed back to the first."""
        k, axis = self.k, heading.axis
        operands |= {"ticket": self.sent, "core": self.core}
        if self.topology.kind != "mesh":
            return k.send(NEIGHBOUR + heading.link, heading.link, **operands)
        extent, stride = self.topology.extents[axis], heading.sign * self.topology.strides[axis]
        with k.scope():
            chip = k.variable(NEIGHBOUR + heading.link)
            with k.when(self.place[axis] == (extent - 1 if heading.sign > 0 else 0)):
                k.assign(chip, self.chip_id - (extent - 1) * stride)
            k.send(chip, heading.link, **operands)

    def send_to(self, chip: Value, **operands: Any) -> None:
        """To any chip, which must expect it with :meth:`receive`."""
        self.k.send(chip, FROM_ANYONE, ticket=self.sent, core=self.core, **operands)

    def wait(self, queue: Queue | None, heading: Heading, count: Value) -> None:
        self.k.wait_for_inbox(queue, heading.link, self._counts[heading.axis] + count)

    def receive(self, count: Value) -> None:
        """Holds the scalar unit until all that others :meth:`send_to` this chip has landed."""
        with self.k.scope():
            total = self.k.recall(FROM_ANYONE)
            self.k.assign(total, total + count)
            self.k.wait_for_inbox(None, FROM_ANYONE, total)
            self.k.remember(FROM_ANYONE, total)

    def meet_neighbours(self, axes: Collection[int]) -> None:
        """Holds later sends until the neighbours have come this far. It counts as one send."""
        headings = [heading for heading in self.headings if heading.axis in axes]
        for heading in headings:
            self.send_on(heading)
        for heading in headings:
            self.wait(Queue.SEND, heading, 1)

    def meet_all(self) -> None:
        """The same for every chip. Word goes both ways round each axis in turn."""
        for axis, extent in enumerate(self.topology.extents):
            both, count = [Heading(axis, 1), Heading(axis, -1)], self._counts[axis]
            with self.k.loop(0, extent // 2):
                for heading in both:
                    self.send_on(heading)
                self.k.assign(count, count + 1)
                for heading in both:
                    self.wait(Queue.SEND, heading, 0)

    def settle(self, counts: Mapping[int, int] | None = None) -> None:
        """Holds the scalar unit until each axis has had its ``counts``, and all has left."""
        for axis, total in enumerate(self._counts):
            if counts and axis in counts:
                self.k.assign(total, total + counts[axis])
            self.k.remember(axis, total)
        for heading in self.headings:
            self.wait(None, heading, 0)
        self.k.sync(Queue.SEND, self.sent)
