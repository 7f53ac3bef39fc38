"""Constrained-random programs that keep every engine busy at once, and have no race.

Commands come from the instruction set's declaration. Each gets random legal operands, and only the
waits that its bytes call for, so that as much as possible overlaps. Each core has a share of HBM
and of CMEM, and at each signal the cores hand their shares of CMEM on. A core sends only to itself.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import (
    ADDRESSES,
    COMMANDS,
    COUNTS,
    DST_STRIDES,
    SCALARS,
    SRC_STRIDES,
    Command,
    Operand,
    Queue,
)
from tpugen.arch.ici import INBOXES, REMOTE_FIELDS
from tpugen.arch.sparse import ROLES
from tpugen.arch.units import round_up
from tpugen.kernels.assembler import assemble
from tpugen.kernels.builder import waiter
from tpugen.kernels.program import Buffer, Program
from tpugen.models.memory import Region
from tpugen.testbench.random_routine import random_routine
from tpugen.testbench.random_scalar import HBM_POINTER, SCRATCH, SMEM_USED, SMEM_WINDOW, ScalarCode
from tpugen.testbench.random_sparse import random_sparse
from tpugen.testbench.stimulus import float_bits


@dataclass(frozen=True)
class RandomProgram:
    """Its one buffer, ``memory``, ends up holding the state of every memory and the registers.

    ``tags`` has the tag of each command after the boot, by queue.
    """

    source: str
    program: Program
    inputs: dict[str, np.ndarray]
    tags: dict[Queue, list[int]]


def random_program(chip: Chip, seed: int, commands: int = 50) -> RandomProgram:
    return _Generator(chip, seed).generate(commands)


@dataclass(frozen=True)
class _Use:
    """A queue reads or writes a region. The scalar unit is the queue ``None``."""

    queue: Queue | None
    space: Space
    region: Region
    writes: bool

    def conflicts(self, other: "_Use") -> bool:
        (low, high), (other_low, other_high) = self.region.bounds, other.region.bounds
        overlap = self.space is other.space and low < other_high and other_low < high
        return overlap and (self.writes or other.writes)


@dataclass
class _Draft:
    """A command's operands, and its uses. Addresses are (memory, offset)."""

    uses: list[_Use] = field(default_factory=list[_Use])
    operands: dict[Operand, int | tuple[Space, int]] = field(default_factory=dict)
    dtypes: Sequence[str] = ()


class _Generator:
    def __init__(self, chip: Chip, seed: int) -> None:
        self._chip, self._random = chip, random.Random(seed)
        self._scalar = ScalarCode(self._random)
        self._lines: list[str] = []
        self._routines, self._routines_at = b"", 0
        self._inbox = self._random.randrange(INBOXES)
        self._history: list[tuple[_Use, int]] = []
        self._tags: dict[Queue, list[int]] = {queue: [] for queue in Queue}
        self._columns = np.zeros(ACCUMULATOR_BANKS * chip.bank_rows, int)  # written, in each row
        # The part of each memory that is in play. VMEM's first quarter keeps its tame floats.
        vmem = min(chip.vmem, 256 * chip.row_bytes)
        self._windows = {
            Space.IMEM: range(chip.imem - 256, chip.imem),
            Space.RMEM: range(chip.rmem - 256, chip.rmem),
            Space.SMEM: range(SMEM_WINDOW),
            Space.VMEM: range(vmem // 4, vmem),
            Space.HBM: range(max(vmem, 8192)),
            Space.CMEM: range(min(vmem, chip.cmem // chip.cores)),
        }

    def generate(self, commands: int) -> RandomProgram:
        chip, hbm, vmem = self._chip, self._windows[Space.HBM].stop, self._windows[Space.VMEM].stop
        cmem = self._windows[Space.CMEM].stop
        self._routines_at = round_up(hbm + vmem + SMEM_USED + cmem, chip.row_bytes)
        share = self._routines_at + 256 * commands
        self._lines += [f"coreid {HBM_POINTER}", f"li {SCRATCH}, {share}"]
        self._lines += [f"mul {HBM_POINTER}, {HBM_POINTER}, {SCRATCH}", *self._scalar.prologue()]
        self._copy("load", (Space.HBM, 0), (Space.SMEM, 0), SMEM_WINDOW)
        self._copy("load", (Space.HBM, 0), (Space.VMEM, 0), vmem)
        if cmem:
            self._copy("store", (Space.VMEM, 0), (Space.CMEM, 0), cmem)
        possible = [command for command in COMMANDS.values() if command.queue in chip.queues]
        for _ in range(commands):
            if self._random.random() < 0.25:
                self._scalar_block()
            command = self._random.choice(possible)
            if command.queue is Queue.SIGNAL:
                self._hand_on(command)
                continue
            if command.queue is Queue.DRAIN and not self._columns.any():
                command = COMMANDS["matmul"]
            draws = {
                Queue.MATMUL: self._matmul,
                Queue.DRAIN: self._drain,
                Queue.VECTOR: self._vector,
                Queue.SPARSE: self._sparse,
            }
            draw = draws.get(command.queue, self._dma)
            self._emit(command, _Draft() if command.name == "notify" else draw(command))
        self._lines += self._scalar.epilogue()
        self._copy("store", (Space.VMEM, 0), (Space.HBM, hbm), vmem)
        self._copy("store", (Space.SMEM, 0), (Space.HBM, hbm + vmem), SMEM_USED)
        if cmem:
            self._copy("load", (Space.CMEM, 0), (Space.VMEM, 0), cmem)
            self._copy("store", (Space.VMEM, 0), (Space.HBM, hbm + vmem + SMEM_USED), cmem)
        if chip.links:
            self._lines.append(f"sync inbox{self._inbox}, {len(self._tags[Queue.SEND])}")

        source = "\n".join([*self._lines, "ecall", ""])
        buffer = Buffer(Space.HBM.base, "uint8", (chip.cores * share,), "raw")
        generator = np.random.default_rng(self._random.getrandbits(64))
        memory = (float_bits(generator, (buffer.nbytes // 2,), 120, 134) >> 16).astype(np.uint16)
        memory = memory.view(np.uint8).reshape(chip.cores, share)
        memory[:, self._routines_at :][:, : len(self._routines)] = list(self._routines)
        program = replace(assemble(source), buffers={"memory": buffer})
        return RandomProgram(source, program, {"memory": memory.ravel()}, self._tags)

    def _scalar_block(self) -> None:
        memory = self._random.random() < 0.3
        if memory:
            self._order(_Use(None, Space.SMEM, Region(0, SMEM_WINDOW), writes=True))
        self._lines += self._scalar.block(self._random.randint(1, 6), memory=memory)

    def _hand_on(self, command: Command) -> None:
        """Signals once this core is done with its share of CMEM, and waits for the others."""
        whole = Region(0, self._windows[Space.CMEM].stop)
        self._emit(command, _Draft([_Use(command.queue, Space.CMEM, whole, writes=True)]))
        waiters = self._random.choice([["sync"], ["wait load,", "wait store,"]])
        count = len(self._tags[command.queue])
        self._lines += [f"{w} core{c}, {count}" for w in waiters for c in range(self._chip.cores)]

    def _copy(
        self, name: str, source: tuple[Space, int], to: tuple[Space, int], length: int
    ) -> None:
        queue = COMMANDS[name].queue
        uses = [_Use(queue, s, Region(at, length), (s, at) == to) for s, at in (source, to)]
        operands = {Operand.SRC: source, Operand.DST: to, Operand.LENGTH: length}
        self._emit(COMMANDS[name], _Draft(uses, operands))

    def _extent(self, unit: int, most: int) -> int:
        """From 1 to ``most``, and often next to a multiple of ``unit``."""
        near = self._random.randint(0, 3) * unit + self._random.randint(-1, 1)
        return min(max(self._random.choice([near, self._random.randint(1, most)]), 1), most)

    def _place(
        self, window: range, length: int, counts: Sequence[int], *, align: int = 1, writes: bool
    ) -> Region | None:
        """Random strides and a random start, if they fit. Writes never overlap each other."""
        loops, span = [], round_up(length, align)
        for count in counts:
            stride = span + align * self._random.choice([0, 0, self._random.randint(1, 5)])
            if not writes and self._random.random() < 0.2:
                stride = align * self._random.randint(0, 3)
            span += (count - 1) * stride
            loops.insert(0, (count, stride * self._random.choice([1, 1, 1, -1])))
        low, high = Region(0, length, loops).bounds
        starts = range(round_up(window.start - low, align), window.stop - high + 1, align)
        return Region(self._random.choice(starts), length, loops) if starts else None

    def _dma(self, command: Command) -> _Draft:
        row, choose = self._chip.row_bytes, self._random.choice
        sides = [(Operand.DST, DST_STRIDES, command.destinations, True)]
        sides += [(Operand.SRC, SRC_STRIDES, command.sources, False)] * bool(command.sources)
        while True:
            length = self._extent(row, choose([row, 4 * row, 40 * row]))
            counts = [choose([1, 1, 2, self._random.randint(1, 6)]) for _ in COUNTS]
            draft = _Draft(
                operands={Operand.LENGTH: length, **dict(zip(COUNTS, counts, strict=True))}
            )
            for address, strides, spaces, writes in sides:
                spaces = [space for space in spaces if self._windows[space]]
                space = choose([*spaces, *(s for s in spaces if s >= Space.CMEM)])
                align = choose([1, 1, row])
                if region := self._place(
                    self._windows[space], length, counts, align=align, writes=writes
                ):
                    draft.uses.append(_Use(command.queue, space, region, writes))
                    draft.operands[address] = (space, region.offset)
                    draft.operands |= zip(strides, (s for _, s in region.loops[::-1]), strict=True)
            if len(draft.uses) == len(sides) and not any(
                draft.uses[0].conflicts(u) for u in draft.uses[1:]
            ):
                return draft

    def _matrix(
        self,
        draft: _Draft,
        queue: Queue,
        names: tuple[Operand, Operand],
        shape: tuple[int, int, int],
    ) -> bool:
        """Places (lines, bytes in each, alignment) in VMEM, and says whether they fitted."""
        (lines, length, align), writes = shape, queue is Queue.DRAIN
        window = self._windows[Space.VMEM]
        if not writes and self._random.random() < 0.7:
            window = range(window.start)
        if region := self._place(window, length, [lines], align=align, writes=writes):
            draft.uses.append(_Use(queue, Space.VMEM, region, writes))
            draft.operands |= {names[0]: (Space.VMEM, region.offset), names[1]: region.loops[0][1]}
        return region is not None

    def _matmul(self, command: Command) -> _Draft:
        chip, choose = self._chip, self._random.choice
        a = choose(chip.dtypes)
        w = choose([dtype for dtype in chip.dtypes if dtype.format is a.format])
        each, depth, vector = (
            a.format.element_bytes,
            chip.tile_depth(a.format),
            chip.vector_bytes(a.format),
        )
        while True:
            m = self._extent(chip.size, min(4 * chip.size, chip.bank_rows))
            k, n = self._extent(depth, 4 * depth), self._extent(chip.size, chip.columns)
            row = choose(
                [0, chip.bank_rows - m, self._random.randint(0, min(3, chip.bank_rows - m))]
            )
            first = self._random.randrange(ACCUMULATOR_BANKS) * chip.bank_rows + row
            accumulate = bool(self._columns[first : first + m].min() >= n) * choose(
                [0, 1, 1, 1 << 31]
            )
            extents = {Operand.M: m, Operand.K: k, Operand.N: n, Operand.ACC: first}
            draft = _Draft(
                operands={**extents, Operand.ACCUMULATE: accumulate}, dtypes=(a.name, w.name)
            )
            weights = (
                (n, k * each, vector) if command.transposed else (k, n * each, chip.size * each)
            )
            if self._matrix(
                draft, Queue.WEIGHTS, (Operand.WEIGHTS, Operand.WEIGHT_STRIDE), weights
            ) and self._matrix(
                draft, Queue.MATMUL, (Operand.SRC, Operand.SRC_STRIDE0), (m, k * each, vector)
            ):
                self._columns[first : first + m] = n
                return draft

    def _drain(self, command: Command) -> _Draft:
        chip = self._chip
        while True:
            first = last = int(self._random.choice(np.flatnonzero(self._columns)))
            while (
                first % chip.bank_rows and self._columns[first - 1] and self._random.random() < 0.95
            ):
                first -= 1
            m, most = last - first + 1, int(self._columns[first : last + 1].min())
            n = self._random.choice([most, self._extent(chip.size, most)])
            draft = _Draft(operands={Operand.ACC: first, Operand.M: m, Operand.N: n})
            names = (Operand.DST, Operand.DST_STRIDE0)
            if self._matrix(draft, command.queue, names, (m, 4 * n, chip.row_bytes)):
                return draft

    def _vector(self, command: Command) -> _Draft:
        """Loads its routine into RMEM first, over an earlier one now and then."""
        window = self._windows[Space.VMEM]
        routine = random_routine(self._chip, self._random, range(window.start), window)
        at, length = self._random.randrange(4) * 256, len(routine.code)
        self._copy(
            "load", (Space.HBM, self._routines_at + len(self._routines)), (Space.RMEM, at), length
        )
        self._routines += routine.code
        draft = _Draft([_Use(command.queue, Space.RMEM, Region(at, length), writes=False)])
        draft.operands = {Operand.M: routine.rows, Operand.N: routine.columns}
        draft.operands |= {Operand.ROUTINE: (Space.RMEM, at), Operand.LANES: routine.lanes}
        draft.operands |= {scalar: self._random.getrandbits(32) for scalar in SCALARS}
        for address, (region, writes) in zip(ADDRESSES, routine.regions, strict=True):
            draft.uses.append(_Use(command.queue, Space.VMEM, region, writes))
            draft.operands[address] = (Space.VMEM, region.offset)
        return draft

    def _sparse(self, command: Command) -> _Draft:
        """Its bags lie among the routines, where nothing writes."""
        self._routines += bytes(-len(self._routines) % 4)
        at = self._routines_at + len(self._routines)
        job = random_sparse(self._chip, self._random, command.name, self._windows[Space.HBM], at)
        self._routines += job.bags
        draft = _Draft([_Use(command.queue, Space.HBM, *use) for use in job.regions])
        values = job.numbers | {name: (Space.HBM, at) for name, at in job.offsets.items()}
        draft.operands = {Operand[ROLES[n].operands[0].upper()]: v for n, v in values.items()}
        return draft

    def _order(self, use: _Use) -> None:
        """Waits for the last command of each queue that ``use`` conflicts with."""
        latest = {self._semaphore(old): n for old, n in self._history if use.conflicts(old)}
        self._lines += [f"{waiter(use.queue)} {name}, {n}" for name, n in latest.items()]

    def _semaphore(self, use: _Use) -> str:
        """All sends go to one inbox, so its count is their ticket too."""
        assert use.queue is not None
        return f"inbox{self._inbox}" if use.queue is Queue.SEND and use.writes else use.queue.name

    def _emit(self, command: Command, draft: _Draft) -> None:
        for use in draft.uses:
            self._order(use)
        tag = self._random.randrange(2048)
        for queue in command.queues:
            self._tags[queue].append(tag)
        # The boot's own load took the first ticket.
        ticket = len(self._tags[command.queue]) + (command.queue is Queue.LOAD)
        self._history += [(use, ticket) for use in draft.uses]
        for operand, value in [*draft.operands.items(), (Operand.TAG, tag)]:
            self._set(operand, value)
        if command.queue is Queue.SEND:
            (core, _), (inbox, _) = REMOTE_FIELDS["core"], REMOTE_FIELDS["inbox"]
            self._lines += [f"coreid {SCRATCH}", f"slli {SCRATCH}, {SCRATCH}, {core}"]
            self._lines += [
                f"li x1, {self._inbox << inbox}",
                f"add x1, x1, {SCRATCH}",
                "set dst_hi, x1",
            ]
        rd = f"x{self._random.randint(0, 8)}"
        self._lines.append(", ".join([f"{command.name} {rd}", *draft.dtypes]))

    def _set(self, operand: Operand, value: int | tuple[Space, int]) -> None:
        space = None
        if isinstance(value, tuple):
            space, value = value[0], value[0].base + value[1]
        if abs(value) < 2048:
            wanted = value != operand.default or operand is Operand.TAG
            self._lines += [f"set {operand.name}, {value}"] * wanted
            return
        if space is Space.CMEM:
            self._lines += self._cmem_share(value)
        else:
            self._lines.append(f"lui {SCRATCH}, %hi({value})")
        if space is Space.HBM:
            self._lines.append(f"add {SCRATCH}, {SCRATCH}, {HBM_POINTER}")
        self._lines.append(f"set {operand.name}, %lo({value})({SCRATCH})")

    def _cmem_share(self, address: int) -> list[str]:
        """The high part of ``address``, moved to the share that this core now holds. Takes x1."""
        turn, size = len(self._tags[Queue.SIGNAL]), self._windows[Space.CMEM].stop
        steps = [(turn, "add"), (self._chip.cores, "remu"), (size, "mul")]
        lines = [
            line for n, op in steps for line in (f"li x1, {n}", f"{op} {SCRATCH}, {SCRATCH}, x1")
        ]
        return [
            f"coreid {SCRATCH}",
            *lines,
            f"lui x1, %hi({address})",
            f"add {SCRATCH}, {SCRATCH}, x1",
        ]
