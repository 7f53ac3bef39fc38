"""Emits kernels' commands, and keeps the record from which their waits are placed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, TAG_BITS, Queue
from tpugen.arch.units import format_bytes, round_up
from tpugen.arch.vector import Bundle, encode_bundle
from tpugen.kernels.assembler import assemble
from tpugen.kernels.builder import KernelBuilder
from tpugen.kernels.expressions import Comparison, Expression, Operation, Value, Variable
from tpugen.kernels.lang.errors import KernelError, VmemError
from tpugen.kernels.lang.overlays import link_overlays
from tpugen.kernels.lang.waits import Advance, Issue, Order, Section, Use, place_waits
from tpugen.kernels.program import Label, Program

_ENGINES = [queue for queue in Queue if queue not in (Queue.SIGNAL, Queue.SPARSE, Queue.SEND)]
_ROUTINES = object()  # RMEM, as a buffer


@dataclass(eq=False)
class Storage:
    """``slots`` buffers in VMEM that are used in turn. ``version`` counts the writes so far."""

    base: int
    size: int
    slots: int
    address: Value
    version: int = 0


# Whose work must be over: this core's, or that of all.
Barrier = Literal["core", "chip"]


class Emitter(KernelBuilder):
    """Each kernel has all of its core's VMEM and RMEM."""

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.tickets = {q: self.variable() for q in _ENGINES if q is not Queue.WEIGHTS}
        self.tickets[Queue.WEIGHTS] = self.tickets[Queue.MATMUL]
        self.bank = self.variable()
        self.sections = [Section()]
        self._routines = bytearray()
        self._orders: dict[str, Order] = {}
        self._words = 0
        self.layer = ""
        self._tagged: list[Label] = []
        self._cuts = [0]  # the lines at which an overlay can start

    def build(self) -> Program:
        program = super().build()
        if len(program.text) > self.chip.imem:
            program = self._in_overlays() or program
        return replace(program, data=bytes(4 * self._words), labels=tuple(self._tagged))

    def _in_overlays(self) -> Program | None:
        lines = [*self._lines, "ecall"]
        spans = pairwise([*self._cuts, len(lines)])
        linked = link_overlays(
            [assemble("\n".join(lines[start:stop])).text for start, stop in spans],
            imem=self.chip.imem,
            store=self.constant,
            ticket=self.tickets[Queue.LOAD].register,
            spare=self._free[0],
        )
        return linked and self._with_buffers(Program(linked[0], entry=linked[1]))

    def announce(self, kernel: str, vmem_bytes: int = 0) -> None:
        """Tags the commands from here on. Once the tags run out, the last goes on."""
        if len(self._tagged) >> TAG_BITS:
            return
        if self._tagged or len(self.sections) > 1:  # a program starts with tag 0
            self._emit_with_value("set tag", len(self._tagged))
        self._tagged.append(Label(kernel, self.layer, vmem_bytes))

    def read_word(self, address: Value) -> Variable:
        self._emit_with_value(f"lw {(variable := self.variable()).register}", address)
        return variable

    def require(self, condition: Comparison | bool) -> None:
        """Stops the chip at a breakpoint unless ``condition`` holds."""
        passed = next(self._labels)
        with self.when(condition):
            self._emit(f"j {passed}")
        self._lines += ["ebreak", f"{passed}:"]

    def recall(self, word: int) -> Variable:
        """A word of SMEM. It is zero until the program remembers something else there."""
        return self.read_word(self._address_of(word))

    def remember(self, word: int, variable: Variable) -> None:
        self._emit_with_value(f"sw {self._register(variable)}", self._address_of(word))

    def _address_of(self, word: int) -> int:
        self._words = max(self._words, word + 1)
        return Space.SMEM.base + 4 * word

    def hold(self, value: Value) -> Value:
        """``value`` as it is now, computed once however often it is used."""
        return self.variable(value) if isinstance(value, Operation) else value

    @contextmanager
    def kernel(self, name: str, *, after: Barrier | None) -> Iterator[None]:
        """Collects one kernel. If it is refused, the program stays as it was."""
        before, outer = self._lines, self.sections
        self._lines, self.sections, self._orders = [], [Section()], {}
        self._vmem_used, self._routines = 0, bytearray()
        try:
            with self._scope():
                yield
            body, events = self._lines, self.sections[0].events
            self._lines, self.sections = [], outer
            if after:
                self.barrier(after)
            self.announce(name, self._vmem_used)
            self.sections = [Section()]
            if self._routines:
                source = self.constant(bytes(self._routines))
                uses, length = [Use(Queue.LOAD, _ROUTINES, writes=True)], len(self._routines)
                self.command("load", uses, src=source, dst=Space.RMEM.base, length=length)
            place_waits(Section(events=self.sections[0].events + events))
            before += [text for line in self._lines + body for text in self._with_waits(line)]
            if len(outer) == 1:
                self._cuts.append(len(before))
        finally:
            self._lines, self.sections = before, outer

    def barrier(self, reach: Barrier) -> None:
        """Holds the scalar unit. Every core must come to the same barriers of the chip."""
        for queue in _ENGINES:
            self.sync(queue, self.tickets[queue])
        if reach == "chip" and self.chip.cores > 1:
            with self._scope():
                self.issue("signal", ticket=(count := self.variable()))
                for core in range(self.chip.cores):
                    self.wait_for_core(None, core, count)

    @contextmanager
    def without_mxus(self) -> Iterator[None]:
        """Frees the registers that keep track of the MXUs, which must be idle."""
        lent = [self.tickets[Queue.MATMUL], self.tickets[Queue.DRAIN], self.bank]
        self._free[:0] = [variable.register for variable in lent]
        try:
            with self._scope():
                yield
        finally:
            for variable in lent:
                self._free.remove(variable.register)
                self.assign(variable, 0)

    def storage(self, size: int, slots: int = 1) -> Storage:
        size = round_up(size, self.chip.row_bytes)
        if (needed := self._vmem_used + size * slots) > self.chip.vmem:
            raise VmemError(
                f"the kernel needs at least {format_bytes(needed)} of VMEM, and the chip has "
                f"{format_bytes(self.chip.vmem)}; use smaller blocks"
            )
        base = self.vmem(size * slots)
        return Storage(base, size, slots, self.variable(base) if slots > 1 else base)

    def advance(self, storage: Storage) -> None:
        if isinstance(address := storage.address, Variable):
            self.assign(address, address + storage.size)
            with self.when(address == storage.base + storage.slots * storage.size):
                self.assign(address, storage.base)
            self.sections[-1].events.append(Advance(storage, storage.slots))

    def routine(self, bundles: Sequence[Bundle]) -> int:
        """The address of a routine, which the kernel will load as it starts."""
        code = b"".join(map(encode_bundle, bundles))
        starts = range(0, len(self._routines), len(code) // len(bundles))
        at = next((s for s in starts if self._routines.startswith(code, s)), len(self._routines))
        self._routines[at : at + len(code)] = code
        if len(self._routines) > self.chip.rmem:
            raise KernelError(
                f"the kernel's routines do not fit {format_bytes(self.chip.rmem)} of RMEM"
            )
        return Space.RMEM.base + at

    def order(self, uses: Sequence[Use]) -> None:
        """Waits here for whatever ``uses`` would race with."""
        reads_routines = [Use(u.queue, _ROUTINES, False) for u in uses if u.queue is Queue.VECTOR]
        self._orders[marker := f"# waits {len(self._orders)}"] = event = Order(
            [*uses, *reads_routines]
        )
        self.sections[-1].events.append(event)
        self._emit(marker)

    def command(
        self, name: str, uses: Sequence[Use], *dtypes: str, ordered: bool = False, **operands: Value
    ) -> None:
        """Issues a command. Pieces of one job that share no bytes are ``ordered`` once, before."""
        if not ordered:
            self.order(uses)
        command = COMMANDS[name]
        self.issue(name, *dtypes, ticket=self.tickets[command.queue], **operands)
        self.sections[-1].events.append(Issue(command.queues, uses))
        for use in uses:
            if use.writes and isinstance(use.buffer, Storage):
                use.buffer.version += 1

    @contextmanager
    def when(self, condition: Comparison | bool) -> Iterator[None]:
        with super().when(condition), self._section(Section(least=int(condition is True))):
            yield

    @contextmanager
    def loop(
        self, start: Value, stop: Value, step: Value = 1, *, least: int = 0
    ) -> Iterator[Value]:
        """Knowing the ``least`` passes of a loop with computed bounds lets it wait for less."""
        fixed = [x for x in (start, stop, step) if not isinstance(x, Expression)]
        passes = len(range(*fixed)) if len(fixed) == 3 else None
        section = Section(least if passes is None else passes, repeats=passes != 1)
        with super().loop(start, stop, step) as index, self._section(section):
            yield index

    def extent(self, start: Value, stop: Value, block: int) -> Value:
        """The size of the block at ``start``, a multiple of ``block``: less at a ragged edge."""
        if isinstance(stop, int) and stop % block == 0:
            return block
        return self.minimum(stop - start, block)

    @contextmanager
    def spans(self, most: int, now: Value, block: int) -> Iterator[tuple[Value, Value]]:
        """A loop over ``now`` things, of ``most`` at most, in blocks: each one's start and size."""
        if most <= block:
            yield 0, now
            return
        with self.loop(0, now, block) as start:
            yield start, self.extent(start, now, block)

    @contextmanager
    def _section(self, section: Section) -> Iterator[None]:
        self.sections[-1].events.append(section)
        self.sections.append(section)
        try:
            yield
        finally:
            self.sections.pop()

    def _with_waits(self, line: str) -> list[str]:
        if line not in self._orders:
            return [line]
        tickets = {queue: variable.register for queue, variable in self.tickets.items()}
        return [
            f"wait {queue.name}, {semaphore.name}, {-min(back, 2048)}({tickets[semaphore]})"
            for (queue, semaphore), back in self._orders[line].waits.items()
        ]
