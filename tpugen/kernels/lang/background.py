"""Keeps track of what the SparseCores may still be doing, while a program is built."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tpugen.kernels.lang.sparse import Pin
from tpugen.kernels.lang.tensors import Tensor


@dataclass
class Background:
    """``uses`` has each tensor of the unfinished commands, and whether they write it.

    ``pins`` has those that are sure to be in SPMEM by now. All pins together take ``pin_room``.
    """

    uses: list[tuple[Tensor, bool]] = field(default_factory=list[tuple[Tensor, bool]])
    pins: list[tuple[Tensor, Pin]] = field(default_factory=list[tuple[Tensor, Pin]])
    pin_room: int = 0

    def add(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        self.uses = [*self.uses, *((x, False) for x in reads), *((x, True) for x in writes)]

    def conflicts(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> bool:
        return any(
            x.overlaps(used)
            for used, written in self.uses
            for x in (*writes, *(reads if written else ()))
        )
