"""Traces kernels: each command says which buffers it uses, so that a pass can place its waits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import TAG_BITS, Queue
from tpugen.arch.errors import InputError
from tpugen.arch.options import Option, lack_of, options_for
from tpugen.arch.units import format_bytes, round_up
from tpugen.arch.vector import BUNDLE_BYTES, Bundle, encode_bundle
from tpugen.arch.widths import options_of
from tpugen.kernels.codegen.linker import Overlays, Site, link
from tpugen.kernels.codegen.scalar import Generator
from tpugen.kernels.errors import KernelError, RmemError, VmemError
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.checker import check
from tpugen.kernels.ir.expressions import Comparison, Operation, Value, Variable, Word
from tpugen.kernels.ir.printer import listing
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.passes import handover
from tpugen.kernels.passes.offers import with_offers
from tpugen.kernels.passes.waits import place_waits
from tpugen.kernels.program import Buffer, Label, Program, next_address

_ENGINES = [queue for queue in Queue if queue not in (Queue.SIGNAL, Queue.SPARSE, Queue.SEND)]
_REMEMBERED_BYTES = 64  # at the start of SMEM, which last from kernel to kernel


@dataclass(eq=False)
class Storage(ir.Region):
    """``slots`` buffers in VMEM that are used in turn. ``version`` counts the writes so far."""

    slots: int
    address: Value
    version: int = 0
    turn: int | None = None  # the word that has the current slot's offset, if no register does

    @property
    def size(self) -> int:
        return len(self.span) // self.slots


@dataclass(frozen=True)
class _Running:
    """A kernel that the next may overlap. ``before`` has the uses of one that it overlaps."""

    kernel: ir.Kernel
    uses: Sequence[Use]
    before: Sequence[Use] | None
    second: bool


class Area(NamedTuple):
    """The addresses that kernels may take. In SMEM, those start with the words of a handover."""

    vmem: range
    rmem: range
    smem: range

    @classmethod
    def of(cls, chip: Chip) -> "Area":
        starts = (Space.VMEM, 0), (Space.RMEM, 0), (Space.SMEM, _REMEMBERED_BYTES)
        return cls(*(range(x.base + at, x.base + chip.capacity(x)) for x, at in starts))

    def split(self, vmem: int) -> tuple["Area", "Area"]:
        """What stays, and the top of each, for a task."""
        sizes = vmem, len(self.rmem) // BUNDLE_BYTES // 2 * BUNDLE_BYTES, len(self.smem) // 16 * 4
        pairs = list(zip(self, sizes, strict=True))
        return Area(*(x[:-n] for x, n in pairs)), Area(*(x[-n:] for x, n in pairs))


class Guest(NamedTuple):
    """How kernels give a running task its turn: the address of its credit, and the way to it."""

    credit: int
    switch: ir.Switch


# Whose work must be over: this core's, or that of all.
Barrier = Literal["core", "chip"]


class Emitter(KernelBuilder):
    """A kernel has all of its area, but for the VMEM that is ``reserved``.

    Of two that overlap, the ``second`` takes those from the top down, so that they seldom meet.
    """

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.tickets = {q: self.variable() for q in _ENGINES if q is not Queue.WEIGHTS}
        self.tickets[Queue.WEIGHTS] = self.tickets[Queue.MATMUL]
        self.bank = self.variable()
        self.reserved, self.second, self._area = 0, False, Area.of(chip)
        self.guest: Guest | None = None
        self._imem = chip.imem  # below the code of any task
        self._running: _Running | None = None
        self._routines, self._rmem = bytearray(), ir.Region(range(0))
        self._words = self._smem_used = 0
        self._zeroed: list[int] = []
        self.layer = ""
        self._tagged: list[Label] = []
        self._options: set[Option] = set()
        self._names: tuple[str, ...] = ()
        self.sites: Sequence[Site] = ()  # once it is built

    @property
    def blocks(self) -> Sequence[ir.Scope]:
        """Those that are open. What any of them has done so far is done on every path to here."""
        return self._blocks

    @property
    def free(self) -> int:
        """The address past all tensors so far."""
        return next_address(self._buffers)

    def listing(self) -> Iterator[str]:
        return listing(self._blocks[0].body)

    def build(self) -> Program:
        def home(size: int) -> Buffer:
            return self._placed(Buffer(self.free, "uint8", (size,), "internal"))

        overlays = Overlays(self._imem, lambda n: home(n).address, self.tickets[Queue.LOAD])
        program = self._program(text := link(self._blocks[0].body, overlays))
        if self._imem < min(len(text.code), self.chip.imem):
            raise KernelError("the code does not fit IMEM beside that of a collective")
        self.sites = text.sites
        if text.overlays:
            name = f".constant{len(self._constants)}"
            program = replace(
                program,
                buffers={**program.buffers, name: home(len(text.overlays))},
                constants={**program.constants, name: text.overlays},
            )
        data, options = bytes(4 * self._words), program.options | self._options
        return replace(program, data=data, labels=tuple(self._tagged), options=options)

    def _placed(self, buffer: Buffer) -> Buffer:
        """Pointers have 32 bits, so no buffer lies across a multiple of 4 GiB."""
        edge = round_up(buffer.address, 1 << 32)
        return replace(buffer, address=edge) if buffer.address + buffer.nbytes > edge else buffer

    def announce(self, kernel: str, vmem_bytes: int = 0) -> None:
        """Tags the commands from here on. Once the tags run out, the last goes on."""
        if len(self._tagged) >> TAG_BITS:
            return
        number = self.new_tag(kernel, vmem_bytes)
        if number or not all(isinstance(x, ir.Kernel) for x in self._blocks[1:]):
            self.tag(number)  # a program starts with tag 0

    def new_tag(self, kernel: str, vmem_bytes: int = 0) -> int:
        if not len(self._tagged) >> TAG_BITS:
            self._tagged.append(Label(kernel, self.layer, vmem_bytes))
        return len(self._tagged) - 1

    def tag(self, number: int) -> None:
        self._add(ir.Tag(number))

    @contextmanager
    def in_layer(self, name: str) -> Iterator[None]:
        outer, self.layer = self.layer, name
        yield
        self.layer = outer

    def pause(self, cycles: int) -> None:
        """Marks where a task may stop, having given the engines work for so many cycles."""

    def end_step(self, steps: int) -> None:
        """Marks the end of one of a grid's ``steps``, where a task may stop."""

    def linger(self) -> None:
        """Marks where a task stops until its results are needed."""

    @contextmanager
    def site(self, name: str) -> Iterator[None]:
        outer = self._names
        self._names = (*outer, name)
        self._add(ir.Site(self._names))
        try:
            yield
        finally:
            self._names = outer
        self._add(ir.Site(outer))

    @contextmanager
    def so_long_as(self, condition: Comparison) -> Iterator[None]:
        with self._block(ir.While(condition)):
            yield

    def scope(self) -> AbstractContextManager[None]:
        """A block that always runs. Its registers are free again afterwards."""
        return self.when(True)

    def turn_bank(self) -> None:
        """Later products go to the other bank of the accumulators."""
        self.assign(self.bank, self.bank ^ self.chip.bank_rows)

    def read_word(self, address: Value) -> Variable:
        return self.variable(Word(address))

    def write_word(self, address: Value, value: Value) -> None:
        self._add(ir.Remember(address, value))

    def smem(self, size: int, *, zeroed: bool = False) -> int:
        """Room for this kernel alone."""
        address = self._area.smem.start + 4 * handover.WORDS + self._smem_used
        self._smem_used += size
        if address + size > self._area.smem.stop:
            raise KernelError(
                f"the kernel's scalars take {format_bytes(self._smem_used)}, which is too much for "
                f"{format_bytes(self.chip.smem)} of SMEM"
            )
        self._zeroed += range(address, address + size * zeroed, 4)
        return address

    def words(self, count: int) -> int:
        """The address of so many words, which are zero as the kernel starts."""
        return self.smem(4 * count, zeroed=True)

    def require_within(self, bounds: Iterable[tuple[Value, Value]]) -> None:
        """Stops the chip at a breakpoint unless each index is from 0 up to below its limit."""
        for index, limit in bounds:
            for condition in (index >= 0, index < limit):
                if condition is not True:
                    self.require(condition)

    def require(self, condition: Comparison | bool) -> None:
        """Stops the chip at a breakpoint unless ``condition`` holds."""
        self._add(ir.Require(condition))

    def recall(self, word: int) -> Variable:
        """A word of SMEM. It is zero until the program remembers something else there."""
        return self.read_word(self.address_of(word))

    def remember(self, word: int, variable: Variable) -> None:
        self.write_word(self.address_of(word), variable)

    def address_of(self, word: int) -> int:
        self._words = max(self._words, word + 1)
        return Space.SMEM.base + 4 * word

    def hold(self, value: Value) -> Value:
        """``value`` as it is now, computed once however often it is used."""
        return self.variable(value) if isinstance(value, Operation | Word) else value

    @contextmanager
    def kernel(self, name: str, *, after: Barrier | None, declared: bool = False) -> Iterator[None]:
        """Collects one kernel. If it is refused, the program stays as it was.

        If all of its uses are ``declared``, as are those of a kernel just before, the two overlap.
        """
        siblings, known = self._blocks[-1].body, self._variables()
        tags = len(self._tagged)
        earlier, count = self._just_before() if declared else None, len(siblings)
        self.second = bool(earlier and not earlier.second)
        self._vmem_used, self._routines, self._rmem = 0, bytearray(), ir.Region(range(0))
        self._smem_used, self._zeroed = 0, []
        try:
            with self._block(kernel := ir.Kernel(name)):
                yield
                traced, kernel.body = kernel.body, []
                self._load_routines()
                routines, kernel.body = kernel.body, []
                uses = handover.uses_of(routines + traced)
                if earlier:
                    traced = self._take_over(earlier, after, routines, traced)
                else:
                    self.barrier(after)
                    traced = routines + traced
                body = place_waits(traced, self.tickets, self.words)
                self.announce(name, self.reserved + self._vmem_used)
                for address in self._zeroed:
                    self.write_word(address, 0)
                kernel.body += body
            check(self.chip, [kernel], known)
            Generator(known).add(kernel)  # so that a lack of registers is this kernel's error
            self._make_offers(kernel, known)
        except BaseException:
            del siblings[count:], self._tagged[tags:]
            raise
        if declared:
            self._running = _Running(kernel, uses, earlier and earlier.uses, self.second)

    @contextmanager
    def aside(self, name: str) -> Iterator[None]:
        """Statements between two kernels, which do not keep those from overlapping."""
        running = self._just_before()
        with self._block(block := ir.Kernel(name)):
            yield
        self._running = running and replace(running, kernel=block)

    def _just_before(self) -> _Running | None:
        """The kernel that may still be at work, if no other statement has come since."""
        siblings, running = self._blocks[-1].body, self._running
        return running if running and siblings and siblings[-1] is running.kernel else None

    def _make_offers(self, kernel: ir.Kernel, known: Sequence[Variable]) -> None:
        """A kernel that has no register to spare makes none."""
        if self.guest:
            with suppress(InputError):
                body = with_offers(self.chip, kernel.body, *self.guest)
                Generator(known).add(kernel.with_body(body))
                kernel.body = body

    def _load_routines(self) -> None:
        if length := len(self._routines):
            start = self._area.rmem.start + (len(self._area.rmem) - length) * self.second
            self._rmem.span = range(start, start + length)
            source, uses = self.constant(bytes(self._routines)), [Use(Queue.LOAD, self._rmem, True)]
            self.command("load", uses, src=source, dst=start, length=length)

    def _take_over(
        self, earlier: _Running, reach: Barrier | None, *parts: Sequence[ir.Statement]
    ) -> list[ir.Statement]:
        """In place of a barrier. Gives the ``parts`` of a kernel, with the waits that they need."""
        cores = self.chip.cores if reach == "chip" else 1
        plan = handover.Handover(self.tickets, self._area.smem.start, cores)
        if earlier.before is not None:
            self._blocks[-1].body += plan.finish(earlier.before)
        self._blocks[-1].body += plan.save(earlier.uses)
        return [statement for part in parts for statement in plan.after(earlier.uses, part)]

    def barrier(self, reach: Barrier | None) -> None:
        """Holds the scalar unit. Every core must come to the same barriers of the chip."""
        for queue in _ENGINES if reach else ():
            self.sync(queue, self.tickets[queue])
        if reach == "chip" and self.chip.cores > 1:
            with self._block(ir.Scope()):
                self.issue("signal", ticket=(count := self.variable()))
                for core in range(self.chip.cores):
                    self.wait_for_core(None, core, count)

    @contextmanager
    def without_mxus(self) -> Iterator[None]:
        """Frees the registers that keep track of the MXUs, which must be idle."""
        lent = [self.tickets[Queue.MATMUL], self.tickets[Queue.DRAIN], self.bank]
        with self._block(ir.Borrow(lent)):
            yield

    @property
    def room(self) -> int:
        """The VMEM that a kernel may take."""
        return len(self._area.vmem) - self.reserved

    def vmem(self, size: int) -> int:
        start = self._vmem_used
        if (stop := start + round_up(size, self.chip.row_bytes)) > self.room:
            raise VmemError(
                f"the kernel needs at least {format_bytes(stop)} of VMEM, and the chip has "
                f"{format_bytes(self.room)}; use smaller blocks"
            )
        self._vmem_used = stop
        return self._area.vmem.start + self.reserved + (self.room - stop if self.second else start)

    def storage(self, size: int, slots: int = 1) -> Storage:
        base = self.vmem(size := round_up(size, self.chip.row_bytes) * slots)
        return Storage(range(base, base + size), slots, self.variable(base) if slots > 1 else base)

    def advance(self, storage: Storage) -> None:
        if storage.turn is not None:
            self.write_word(storage.turn, Word(storage.turn) ^ storage.size)
        elif storage.slots > 1 and isinstance(address := storage.address, Variable):
            self.assign(address, address + storage.size)
            with self.when(address == storage.span.stop):
                self.assign(address, storage.span.start)
        else:
            return
        self._add(ir.Advance(storage, storage.slots))

    def turning(self, size: int) -> Storage:
        """Two buffers, which take no register."""
        size, turn = round_up(size, self.chip.row_bytes), self.words(1)
        base = self.vmem(2 * size)
        return Storage(range(base, base + 2 * size), 2, Word(turn) + base, turn=turn)

    def leave(self, storage: Storage) -> None:
        """Says that the storage will stand for other bytes from here on."""
        self._add(ir.Advance(storage, None))

    def routine(self, bundles: Sequence[Bundle]) -> int:
        """The address of a routine, which the kernel will load as it starts."""
        self._options |= options_for(alu.op for x in bundles for alu in (x.alu0, x.alu1))
        if lacking := self._options - options_of(self.chip):
            self._options -= lacking
            raise KernelError(f"a formula {lack_of(max(lacking))}")
        code, known = b"".join(map(encode_bundle, bundles)), self._routines
        starts = range(0, len(known), BUNDLE_BYTES)
        if (at := next((s for s in starts if known.startswith(code, s)), None)) is None:
            at = 0 if self.second else len(known)
            known[at:at] = code
        if (spare := len(self._area.rmem) - len(known)) < 0:
            raise RmemError(
                f"the kernel's routines do not fit {format_bytes(self.chip.rmem)} of RMEM"
            )
        return self._area.rmem.start + at + spare * self.second

    def order(self, uses: Sequence[Use]) -> None:
        """Waits here for whatever ``uses`` would race with."""
        reads_routines = [Use(u.queue, self._rmem, False) for u in uses if u.queue is Queue.VECTOR]
        self._add(ir.Order([*uses, *reads_routines]))

    def command(
        self, name: str, uses: Sequence[Use], *dtypes: str, ordered: bool = False, **operands: Value
    ) -> None:
        """Issues a command. Pieces of one job that share no bytes are ``ordered`` once, before."""
        if not ordered:
            self.order(uses)
        issue = self._issue(name, dtypes, None, operands)
        self._add(replace(issue, ticket=self.tickets[issue.command.queue], uses=uses))
        for use in uses:
            if use.writes and isinstance(use.buffer, Storage):
                use.buffer.version += 1

    @contextmanager
    def loop(
        self, start: Value, stop: Value, step: Value = 1, *, least: int = 0
    ) -> Iterator[Value]:
        """Knowing the ``least`` passes of a loop with computed bounds lets it wait for less."""
        with self._loop(start, stop, step, least) as index:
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
