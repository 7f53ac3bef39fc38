"""Lets work run under the kernels after it, until one of those needs its tensors.

That is a collective, or on a chip of one core, some kernels of the vector unit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tpugen.arch.chip import Chip
from tpugen.arch.topology import Topology
from tpugen.arch.units import round_up
from tpugen.kernels.errors import KernelError, located
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang.background import Background
from tpugen.kernels.lang.emitter import Barrier, Emitter
from tpugen.kernels.lang.exchange import Exchange
from tpugen.kernels.lang.tasks import Task
from tpugen.kernels.lang.tensors import Tensor


def room_for_flights(chip: Chip) -> int:
    """The VMEM of one that is to leave enough for other kernels."""
    return round_up(chip.vmem // 4, chip.row_bytes)


@dataclass(frozen=True)
class Collective:
    """It takes ``vmem`` bytes in each of the ``cores`` that share it."""

    emit: Callable[[Exchange], None]
    source: Tensor
    target: Tensor
    vmem: int
    cores: int


class _Program(Protocol):
    """The part of a program's builder that orders its kernels."""

    chip: Chip
    _emitter: Emitter
    _core: Value
    _before_next: Barrier | None

    @property
    def topology(self) -> Topology: ...
    @property
    def chip_id(self) -> Value: ...
    @property
    def _barrier(self) -> Barrier: ...
    def _join(self) -> None: ...
    def _refresh_pins(self, written: Sequence[Tensor]) -> None: ...


class Flights:
    """One is under way at a time. A collective is emitted only once the next kernel is known: as a
    task if that can run beside it, and otherwise as a plain kernel, which takes no time to load."""

    def __init__(self, p: _Program) -> None:
        self._p, self._k, self._layer = p, p._emitter, ""
        self._waiting: Collective | None = None
        self._task: Task | None = None
        self._tensors, self._is_tracing = Background(), False
        self.room = room_for_flights(p.chip)

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._task)

    @property
    def claimed(self) -> int:
        """The VMEM that one which has yet to start will take from the next kernel."""
        return self._waiting.vmem if self._waiting and self._waiting.vmem <= self.room else 0

    def shares(self, reads: Sequence[Tensor]) -> bool:
        """Whether one will run under a kernel that reads those."""
        return not self.is_idle and not self._tensors.conflicts(reads, [])

    def add(self, collective: Collective) -> None:
        self.land()
        self._waiting, self._layer = collective, self._k.layer
        self._tensors.add([collective.source], [collective.target])

    def beside(self, add_kernels: Callable[[Task], None]) -> bool:
        """Starts those as a task, unless they do not fit its share of the memories."""
        p = self._p
        assert p.chip.cores == 1
        self.land()
        p._join()
        task, before, self._layer = Task(self._k, self.room), p._before_next, self._k.layer
        p._emitter, p._before_next, self._is_tracing = task, None, True
        try:
            add_kernels(task)
            fits = task.close()
        except KernelError:
            fits = False
        finally:
            p._emitter, p._before_next, self._is_tracing = self._k, before, False
        if fits:
            self._start(task, "vector work")
        else:
            self._tensors = Background()
        return fits

    def make_way(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        """For a kernel that is about to be added."""
        if self._is_tracing:
            self._tensors.add(reads, writes)
        elif self._tensors.conflicts(reads, writes) or (self._waiting and not self.claimed):
            self.land()
        elif waiting := self._waiting:
            with located(), (task := Task(self._k, waiting.vmem)).kernel("collective", after=None):
                self._emit(
                    waiting, task, task.core_id() if task.chip.cores > 1 else 0, task.chip_id()
                )
            if not task.close():
                return self.land()
            self._waiting = None
            self._start(task, "collective")

    def land(self) -> None:
        """Later kernels come after the one that is under way, if any."""
        waiting, task, p, k = self._waiting, self._task, self._p, self._k
        if self.is_idle:
            return
        written = [x for x, writes in self._tensors.uses if writes]
        self._waiting, self._task, self._tensors = None, None, Background()
        with k.in_layer(self._layer):
            if task:
                task.finish()
            elif waiting:
                with located(), k.kernel("collective", after=p._before_next):
                    self._emit(waiting, k, p._core, p.chip_id)
        p._before_next = p._barrier
        p._refresh_pins(written)

    def _start(self, task: Task, name: str) -> None:
        with self._k.in_layer(self._layer):
            self._p._before_next = task.start(name, self._p._before_next)
        self._task = task

    def _emit(self, collective: Collective, k: Emitter, core: Value, chip: Value) -> None:
        with k.when(core < collective.cores), k.without_mxus():
            own = core if collective.cores > 1 else 0
            collective.emit(Exchange(k, self._p.topology, chip, own, collective.cores))
