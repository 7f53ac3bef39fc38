"""Lets a collective run under the kernels after it, until one of those needs its tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tpugen.arch.chip import Chip
from tpugen.kernels.errors import located
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.exchange import Exchange
from tpugen.kernels.lang.tasks import Task
from tpugen.kernels.lang.tensors import Tensor

if TYPE_CHECKING:
    from tpugen.kernels.lang.program import ProgramBuilder


def room_for_collectives(chip: Chip) -> int:
    """The VMEM of one that is to leave enough for other kernels."""
    return chip.vmem // 4


@dataclass(frozen=True)
class Flight:
    """A collective. It takes ``vmem`` bytes in each of the ``cores`` that share it."""

    emit: Callable[[Exchange], None]
    source: Tensor
    target: Tensor
    vmem: int
    cores: int

    def conflicts(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> bool:
        overwritten = any(map(self.source.overlaps, writes))
        return overwritten or any(map(self.target.overlaps, [*reads, *writes]))


class Flights:
    """One is under way at a time. It is emitted only once the next kernel is known: as a task if
    that can run beside it, and otherwise as a plain kernel, which takes no time to load."""

    def __init__(self, p: "ProgramBuilder") -> None:
        self._p, self._k, self._layer = p, p._emitter, ""
        self._flight: Flight | None = None
        self._task: Task | None = None
        self.room = room_for_collectives(p.chip)

    @property
    def is_idle(self) -> bool:
        return self._flight is None

    @property
    def claimed(self) -> int:
        """The VMEM that one which has yet to start will take from the next kernel."""
        waiting = self._flight and not self._task and self._flight.vmem <= self.room
        return self._flight.vmem if self._flight and waiting else 0

    def add(self, flight: Flight) -> None:
        self.land()
        self._flight, self._layer = flight, self._k.layer

    def make_way(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        """For a kernel that is about to be added."""
        if not (flight := self._flight):
            return
        if flight.conflicts(reads, writes) or flight.vmem > self.room:
            self.land()
        elif not self._task:
            with located(), (task := Task(self._k)).tracing():
                self._emit(flight, task)
            if not task.fits:
                return self.land()
            with self._k.in_layer(self._layer):
                task.start(self._p._before_next)
            self._task, self._p._before_next = task, None

    def land(self) -> None:
        """Later kernels come after the one that is under way, if any."""
        flight, task, p, k = self._flight, self._task, self._p, self._k
        if not flight:
            return
        self._flight = self._task = None
        with k.in_layer(self._layer):
            if task:
                task.finish()
            else:
                with located(), k.kernel("collective", after=p._before_next):
                    self._emit(flight, k)
        p._before_next = p._barrier
        p._refresh_pins([flight.target])

    def _emit(self, flight: Flight, k: Emitter) -> None:
        core, chip = self._p._core, self._p.chip_id
        if k is not self._k:
            core, chip = k.core_id() if k.chip.cores > 1 else 0, k.chip_id()
        with k.when(core < flight.cores), k.without_mxus():
            own = core if flight.cores > 1 else 0
            flight.emit(Exchange(k, self._p.topology, chip, own, flight.cores))
