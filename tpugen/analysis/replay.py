"""Times a program by running its scalar code alone. Commands move no data, and only take time."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from tpugen.analysis.channels import Links
from tpugen.analysis.engines import Engines, address_of
from tpugen.analysis.sharing import Span, share_cycles
from tpugen.arch.address_map import Space, locate
from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    COMMANDS,
    CORE_SEMAPHORES,
    INBOX_SEMAPHORES,
    Command,
    Operand,
    Queue,
)
from tpugen.arch.faults import Cause
from tpugen.arch.formats import DTYPE_BY_CODE
from tpugen.arch.isa import decode, operand_of
from tpugen.arch.packed import PACKED_BY_CODE
from tpugen.arch.timing import FITTED, QUEUE_ENTRIES
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.arch.units import to_signed
from tpugen.kernels.program import Program
from tpugen.models.ordering import Blocked
from tpugen.models.scalar import Scalar
from tpugen.models.trap import Trap
from tpugen.runtime.limits import Work
from tpugen.runtime.timeline import UNLABELLED, by_layer

# Cycles, as the RTL's docstrings give them.
_INSTRUCTION, _JUMP, _WAIT, _COMMAND = {"read": 4, "write": 3, "muldiv": 4}, 3, 2, 3
_DEFAULTS = {operand: operand.default for operand in Operand}


@lru_cache(maxsize=1 << 16)
def _cycles_of(word: int) -> float:
    instruction, _ = decode(word) or (None, None)
    assert instruction
    return (
        FITTED.command if instruction.name in COMMANDS else _INSTRUCTION.get(instruction.group, 1)
    )


class _Core:
    """``_retired`` has when semaphores reach each value, and ``_left`` when entries leave."""

    def __init__(self, index: int, run: "_Run") -> None:
        chip, program = run.chip, run.program
        self._index, self._run = index, run
        self._engines = Engines(chip, run.links, throttle=run.throttle)
        self._memories = {
            space: bytearray(chip.capacity(space)) for space in (Space.IMEM, Space.RMEM, Space.SMEM)
        }
        self._memories[Space.IMEM][: len(program.text)] = program.text
        self._routines, self._operands = b"", dict(_DEFAULTS)
        self._retired: dict[int, list[float]] = defaultdict(lambda: [0.0])
        self._retired |= {CORE_SEMAPHORES + n: times for n, times in enumerate(run.signals)}
        self._retired[Queue.SIGNAL] = run.signals[index]
        self._left: dict[Queue, list[float]] = defaultdict(lambda: [0.0] * QUEUE_ENTRIES)
        self._banks: dict[tuple[Queue, int], float] = defaultdict(float)
        self._words = memoryview(self._memories[Space.IMEM]).cast("I")
        self._engines.work, self._uncounted = run.work[0], 0
        self.scalar = Scalar(self, entry=program.entry, imem_bytes=chip.imem, smem_bytes=chip.smem)
        fetched = len(program.text + program.data)
        run.work[0].add({"hbm_bytes": fetched, "load": fetched / chip.port_bytes})
        self.now = FITTED.boot + fetched / chip.port_bytes

    def go_on(self) -> None:
        """Until it has finished or is :class:`Blocked`, or the budget is spent."""
        scalar, run = self.scalar, self._run
        while run.budget > 0 and not scalar.finished:
            following = scalar.pc + 4
            cycles = _cycles_of(scalar.step())
            self.now += cycles if scalar.pc == following else cycles + _JUMP
            self._uncounted += 1
            run.budget -= 1

    def fetch(self, offset: int) -> int:
        return self._words[offset >> 2]

    def load(self, offset: int, count: int) -> bytes:
        return bytes(self._memories[Space.SMEM][offset : offset + count])

    def store(self, offset: int, value: bytes) -> None:
        self._memories[Space.SMEM][offset : offset + len(value)] = value

    def request(self, name: str, fields: Mapping[str, int], value: int) -> int:
        match name:
            case "set" | "set.ext":
                self._operands[operand_of(fields)] = value
            case "wait" | "wait.send":
                queue = Queue(fields.get("queue", Queue.SEND))
                met = self._reached(fields["semaphore"], value)
                self._left[queue].append(max(self._enter(queue) + _WAIT, met))
            case "sync":
                self.now = (
                    max(self.now, self._reached(fields["semaphore"], value)) + _COMMAND + _JUMP
                )
            case "ecall":
                self.now = max(self.now, *(self._retired[queue][-1] for queue in Queue))
            case "coreid" | "chipid":
                return self._index * (name == "coreid")
            case _:
                return self._issue(COMMANDS[name], fields)
        return 0

    def _reached(self, semaphore: int, value: int) -> float:
        if (count := max(to_signed(value), 0)) >= len(times := self._retired[semaphore]):
            raise Blocked
        return times[count] + FITTED.semaphore

    def _enter(self, queue: Queue) -> float:
        """Holds the scalar unit while the queue is full. Gives when the entry is at its head."""
        self.now = max(self.now, self._left[queue][-QUEUE_ENTRIES])
        return max(self.now + FITTED.to_queue, self._left[queue][-1])

    def _start(self, queue: Queue, earliest: float = 0) -> float:
        self._left[queue].append(max(self._enter(queue) + _COMMAND, earliest))
        return self._left[queue][-1]

    def _retire(self, semaphore: int, time: float) -> int:
        (times := self._retired[semaphore]).append(max(time, times[-1]))
        return len(times) - 1

    def _issue(self, command: Command, fields: Mapping[str, int]) -> int:
        x, self._operands = self._operands, dict(_DEFAULTS)
        queue, engines = command.queue, self._engines
        tag = self._operands[Operand.TAG] = x[Operand.TAG]
        work = engines.work = self._run.work[tag]
        work.add({"commands": 1, "instructions": self._uncounted})
        self._uncounted, before = 0, work["peak"]
        bank = x[Operand.ACC] // self._run.chip.bank_rows
        other = {Queue.MATMUL: Queue.DRAIN, Queue.DRAIN: Queue.MATMUL}.get(queue)
        bank_free = self._banks[other, bank] + _WAIT if other else 0
        start = self._start(queue, max(bank_free, engines.free(queue) - QUEUE_ENTRIES))
        if queue is Queue.MATMUL:
            known = PACKED_BY_CODE if command.packed else DTYPE_BY_CODE
            w_type, ready = known[fields[command.type_fields[-1]]], self._start(Queue.WEIGHTS)
            read, end = engines.matmul(x, w_type, command.transposed, ready, start)
            self._retire(Queue.WEIGHTS, read)
        elif queue is Queue.SEND:
            end, inbox, landed = engines.send(x, start)
            self._retire(INBOX_SEMAPHORES + inbox, landed)
        elif queue in (Queue.LOAD, Queue.STORE):
            end = engines.copy(queue, x, start)
            self._load_code(x)
        elif queue is Queue.VECTOR:
            end = engines.vector(x, self._routines, start)
        else:
            timed = {Queue.DRAIN: engines.drain, Queue.SPARSE: engines.sparse}.get(queue)
            end = timed(x, start) if timed else start
        self._banks[queue, bank] = end
        if queue is not Queue.SIGNAL:
            self._run.spans.append((start, end, tag, work["peak"] - before))
        return self._retire(queue, end)

    def _load_code(self, x: Mapping[Operand, int]) -> None:
        """Follows a load of code, or of the scalar unit's data, which is zeros unless constant."""
        (space, offset), length = locate(address_of(x, Operand.DST)), x[Operand.LENGTH]
        if space in self._memories:
            if offset + length > len(self._memories[space]):
                raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
            data = self._run.constant(address_of(x, Operand.SRC), length)
            if space is Space.SMEM and not data and not self._run.guesses:
                self._run.budget = 0
            self._memories[space][offset : offset + length] = data.ljust(length, b"\0")
        if space is Space.RMEM:
            self._routines = bytes(self._memories[space])


@dataclass
class _Run:
    chip: Chip
    program: Program
    links: Links
    throttle: bool
    budget: int
    guesses: bool

    def __post_init__(self) -> None:
        program, self.signals = self.program, [[0.0] for _ in range(self.chip.cores)]
        self.work, self.spans = [Work() for _ in program.labels or [None]], list[Span]()
        self._constants = sorted(
            (program.buffers[name].address, name) for name in program.constants
        )

    def constant(self, address: int, length: int) -> bytes:
        """It is empty if none lies there."""
        if not (count := bisect(self._constants, address, key=itemgetter(0))):
            return b""
        start, name = self._constants[count - 1]
        return self.program.constants[name][address - start : address - start + length]


def replay(
    chip: Chip, program: Program, topology: Topology = LONE_CHIP, **settings: Any
) -> float | None:
    """Just the cycles of :func:`account`."""
    found = account(chip, program, topology, **settings)
    return None if found is None else sum(x["cycles"] for x in found.values())


def account(
    chip: Chip,
    program: Program,
    topology: Topology = LONE_CHIP,
    *,
    throttle: bool,
    budget: int,
    guesses: bool = True,
) -> dict[str, Work] | None:
    """Each layer of a program from the kernel language, within a ``budget`` of instructions.

    Unless it ``guesses`` zeros, it gives up on a program whose scalar unit reads any data.
    """
    run = _Run(chip, program, Links(topology), throttle, budget, guesses)
    cores = [_Core(index, run) for index in range(chip.cores)]
    while running := [core for core in cores if not core.scalar.finished]:
        if run.budget <= 0:
            return None
        for core in running:
            try:
                core.go_on()
            except Blocked:
                continue
            except Trap:  # its course depends on data that a replay does not have
                return None
    end = max(core.now for core in cores) + FITTED.end
    sending = [bool(x["sent_bytes"] or x["sparse"]) for x in run.work]
    for work, cycles in zip(run.work, share_cycles(run.spans, sending, end), strict=True):
        work["cycles"] = cycles
    return by_layer(program.labels or [UNLABELLED], run.work)
