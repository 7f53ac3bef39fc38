"""A kernel that runs as a coroutine of the scalar unit, a few commands at a time, under others.

It takes the top of each of the core's memories, and its code is loaded there when it starts. It
shares the engines' queues, so it must not hold one for long.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Queue
from tpugen.kernels.codegen.linker import link
from tpugen.kernels.codegen.scalar import SHELF_BYTES
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Word
from tpugen.kernels.lang.emitter import Barrier, Emitter, Guest

# With this much credit a task runs to its end. No offers come to half of it.
_PLENTY = 1 << 30
# A task pays so many times over, which leaves the scalar unit free to run ahead of the engines.
_PRICE = 2


class Task(Emitter):
    """Traces one. It has the buffers of its ``host``, and registers of its own."""

    def __init__(self, host: Emitter) -> None:
        super().__init__(host.chip)
        self._host, self._buffers, self._constants = host, host._buffers, host._constants
        self.reserved, self._code = host.reserved, b""
        self._shelf, hosts = (self.smem(SHELF_BYTES) for _ in range(2))
        self._credit, self._back = self.smem(4), ir.Switch(self._shelf, hosts)
        self._kept, self._enter = self._smem_used, ir.Switch(hosts, self._shelf)
        for ticket in dict.fromkeys(self.tickets.values()):
            self.assign(ticket, 0)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with self.kernel("task", after=None):
            yield
        with self.so_long_as(Word(self._credit) == Word(self._credit)):
            self.write_word(self._credit, -_PLENTY)
            self._add(self._back)
        self._code = link(self._blocks[0].body).code

    @property
    def fits(self) -> bool:
        """Whether its code leaves IMEM enough for the overlays of others."""
        return 2 * len(self._code) <= self.chip.imem

    def pause(self, cycles: int) -> None:
        self.write_word(self._credit, Word(self._credit) - _PRICE * cycles)
        with self.when(Word(self._credit) < 0):
            self._add(self._back)

    def linger(self) -> None:
        self.pause(_PLENTY // 2 // _PRICE)

    def smem(self, size: int, *, zeroed: bool = False) -> int:
        top = Space.SMEM.base + self.chip.smem
        super().smem(size)
        return top - self._smem_used

    def announce(self, kernel: str, vmem_bytes: int = 0) -> None:
        """Its commands take the tag of the kernel that they run under."""

    def _begin(self, *, second: bool) -> None:
        super()._begin(second=True)
        self._smem_used = self._kept

    def start(self, after: Barrier | None) -> None:
        """Adds that to the host, whose next kernels then make room and offers."""
        host, address = self._host, self.chip.imem - len(self._code)
        host._options |= self._options
        host._words, host._imem = max(host._words, self._words), min(host._imem, address)
        with host._block(ir.Kernel("start")):
            code = {"src": self.constant(self._code), "dst": address, "length": len(self._code)}
            host.issue("load", ticket=host.tickets[Queue.LOAD], **code)
            host.barrier(after or "core")
            host.announce("collective", self.reserved + self._vmem_used)
            host.write_word(self._shelf, address)
            host.write_word(self._credit, 0)
            host._add(self._enter)
        taken = self._vmem_used, len(self._routines), self._smem_used
        host.guest = Guest(*taken, self._credit, self._enter)

    def finish(self) -> None:
        """Holds the host's scalar unit until the task is over."""
        host = self._host
        with host._block(ir.Kernel("finish")):
            host.announce("collective", host.reserved + self._vmem_used)
            host.write_word(self._credit, _PLENTY)
            host._add(self._enter)
        host.guest = Guest()
