"""Kernels that run as a coroutine of the scalar unit, a few commands at a time, under others.

A task takes the top of each of the core's memories, and its code is loaded there when it starts. It
shares the engines' queues, so it must not hold one for long.
"""

from tpugen.arch.commands import Queue
from tpugen.kernels.codegen.linker import link
from tpugen.kernels.codegen.scalar import SHELF_BYTES
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Word
from tpugen.kernels.lang.emitter import Area, Barrier, Emitter, Guest

# With this much credit a task runs to its end. No offers come to half of it.
_PLENTY = 1 << 30
# The cycles after which the kernel before a task is likely to be over.
_HEAD_START = 1500


class Task(Emitter):
    """Traces one, in so much ``vmem``. It has the buffers of its ``host``, and its own registers.

    ``cycles`` is what the next kernel will take, of which it pays a share after each of its steps.
    """

    def __init__(self, host: Emitter, vmem: int) -> None:
        super().__init__(host.chip)
        self._host, self._buffers, self._constants = host, host._buffers, host._constants
        self._left, self._area = host._area.split(vmem)
        self._shelf = self._area.smem.start
        hosts, self._credit = self._shelf + SHELF_BYTES, self._shelf + 2 * SHELF_BYTES
        # The host's last tickets before it, by their queues.
        self._earlier = {queue: self._credit + 4 * n for n, queue in enumerate(self.tickets, 1)}
        free = range(max(self._earlier.values()) + 4, self._area.smem.stop)
        self._area = self._area._replace(smem=free)
        self._back, self._enter = ir.Switch(self._shelf, hosts), ir.Switch(hosts, self._shelf)
        self._code, self._name, self.cycles = b"", "", 0.0
        for variable in (*dict.fromkeys(self.tickets.values()), self.bank):
            self.assign(variable, 0)
        for queue, word in self._earlier.items():
            self.sync(queue, Word(word))

    def pause(self, cycles: int) -> None:
        self.write_word(self._credit, Word(self._credit) - cycles)
        with self.when(Word(self._credit) < 0):
            self._add(self._back)

    def linger(self) -> None:
        self.pause(_PLENTY // 2)

    def end_step(self, steps: int) -> None:
        self.pause(round(self.cycles / steps))

    def announce(self, kernel: str, vmem_bytes: int = 0) -> None:
        """Its commands take the tag of the kernel that they run under."""

    def close(self) -> bool:
        """Whether its code leaves IMEM enough for the overlays of others."""
        self.linger()
        self.barrier("core")
        with self.so_long_as(Word(self._credit) == Word(self._credit)):
            self.write_word(self._credit, -_PLENTY)
            self._add(self._back)
        self._code = link(self._blocks[0].body).code
        return 2 * len(self._code) <= self.chip.imem

    def start(self, name: str, after: Barrier | None) -> Barrier | None:
        """Adds that to the host, whose next kernels then make room and offers. It gives what the
        first of those must still wait for. Only several cores have to meet here."""
        host, address, self._name = self._host, self.chip.imem - len(self._code), name
        host._options |= self._options
        host._words, host._imem = max(host._words, self._words), min(host._imem, address)
        meets = after == "chip"
        with host.aside("start"):
            code = {"src": self.constant(self._code), "dst": address, "length": len(self._code)}
            host.issue("load", ticket=host.tickets[Queue.LOAD], **code)
            host.barrier(after if meets else None)
            host.sync(Queue.LOAD, host.tickets[Queue.LOAD])
            host.announce(name, host.reserved + self.room)
            for queue, word in self._earlier.items():
                host.write_word(word, host.tickets[queue])
            host.write_word(self._shelf, address)
            host.write_word(self._credit, 0 if meets else -_HEAD_START)
        host._area, host.guest = self._left, Guest(self._credit, self._enter)
        host._running = None if meets else host._running
        return None if meets else after

    def finish(self) -> None:
        """Holds the host's scalar unit until the task is over."""
        host = self._host
        with host.aside("finish"):
            host.announce(self._name, host.reserved + self.room)
            host.write_word(self._credit, _PLENTY)
            host._add(self._enter)
        host._area, host.guest = Area.of(self.chip), None
        if self.chip.cores > 1:  # the others' tasks may not be over
            host._running = None
