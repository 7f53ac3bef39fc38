"""Constrained-random programs that keep every engine and link busy at once, and have no race.

Commands come from the instruction set's declaration. Each gets only the waits that its bytes call
for, so that as much as possible overlaps. Each core has a share of HBM and of CMEM, and at each
signal the cores hand their shares of CMEM on. All cores of all chips run the same commands, so for
each send that a core makes, it receives its like from the other side.
"""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, Operand, Queue
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.sparse import SCRATCH_UNIT
from tpugen.arch.units import round_up
from tpugen.arch.widths import commands_of
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Buffer, Program
from tpugen.models.memory import Region
from tpugen.testbench.programs.commands import CONSTANT_BYTES, Draft, Drafter, Use, copy
from tpugen.testbench.programs.scalar import (
    HBM_POINTER,
    LOOP_COUNTER,
    SCRATCH,
    SMEM_USED,
    SMEM_WINDOW,
    TEMPORARY,
    ScalarCode,
    fold,
)
from tpugen.testbench.programs.sparse import ScratchUnits
from tpugen.testbench.stimulus import float_bits


@dataclass(frozen=True)
class RandomProgram:
    """Its one buffer, ``memory``, ends up holding the registers and every memory that DMA can read.

    ``tags`` has the tag of each command after the boot, by queue. ``routines`` has the vector
    unit's bundles, which all run, and ``drafts`` the commands themselves.
    """

    source: str
    program: Program
    chip_inputs: list[dict[str, np.ndarray]]
    tags: dict[Queue, list[int]]
    routines: bytes
    drafts: list[Draft]

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return self.chip_inputs[0]


def _waiter(queue: Queue | None) -> str:
    """How a wait for ``queue``, or for the scalar unit, starts in assembly."""
    if queue is None:
        return "sync"
    return "wait.send" if queue is Queue.SEND else f"wait {queue.name},"


def random_program(chip: Chip, seed: int, commands: int = 50, ring: int = 0) -> RandomProgram:
    """For a lone chip, or a ``ring`` of chips in which every even link leads to the next.

    The ``commands`` are random ones. More set the program up, and dump its state.
    """
    return _Generator(chip, seed, ring).generate(commands)


class _Path(NamedTuple):
    """Over ``link``, or else ``hops`` up the ring by the tables, to the core ``step`` further on.

    Its sends land in order, so the count of ``inbox`` is their ticket.
    """

    link: int | None
    hops: int
    step: int
    inbox: int

    def back(self) -> "_Path":
        link = None if self.link is None else self.link ^ 1
        return _Path(link, -self.hops, -self.step, self.inbox ^ 1)


class _Generator:
    def __init__(self, chip: Chip, seed: int, ring: int) -> None:
        self._chip, self._random, self._chips = chip, random.Random(seed), max(ring, 1)
        self._scalar, self._drafter = ScalarCode(self._random), Drafter(chip, self._random)
        self._lines: list[str] = []
        self._history: list[tuple[Use, str, int]] = []  # with its semaphore and ticket
        self._tags: dict[Queue, list[int]] = {queue: [] for queue in Queue}
        self._routines, self._share = b"", 0
        self._drafts: list[Draft] = []
        self._landed = [0] * INBOXES
        draw, axes = self._random.randrange, chip.links // 2 * bool(ring)
        self._paths = [
            _Path(2 * n + draw(2) if n < axes else None, draw(self._chips), draw(chip.cores), inbox)
            for n, pair in enumerate(self._random.sample(range(0, INBOXES, 2), INBOXES // 2))
            for inbox in [pair + draw(2)]
        ]

    def generate(self, commands: int) -> RandomProgram:
        chip, drafter = self._chip, self._drafter
        hbm, vmem, cmem = (drafter.windows[s].stop for s in (Space.HBM, Space.VMEM, Space.CMEM))
        unit = SCRATCH_UNIT if chip.sparse_partitions else 1
        self._share = round_up(drafter.constants_at + CONSTANT_BYTES * commands, unit)
        self._lines += [f"coreid {HBM_POINTER}", f"li {SCRATCH}, {self._share}"]
        self._lines += [f"mul {HBM_POINTER}, {HBM_POINTER}, {SCRATCH}", *self._scalar.prologue()]
        self._emit(copy("load", (Space.HBM, 0), (Space.SMEM, 0), SMEM_WINDOW))
        self._emit(copy("load", (Space.HBM, 0), (Space.VMEM, 0), vmem))
        if cmem:
            self._emit(copy("store", (Space.VMEM, 0), (Space.CMEM, 0), cmem))
        possible = commands_of(chip)
        possible += [COMMANDS["send"]] * (chip.links // 2)
        for _ in range(commands):
            if self._random.random() < 0.25:
                self._scalar_block()
            draft = drafter.draft(self._random.choice(possible))
            special = {Queue.SIGNAL: self._hand_on, Queue.SEND: self._send}
            special.get(draft.command.queue, self._emit)(draft)
        self._lines += self._scalar.epilogue()
        self._emit(copy("store", (Space.VMEM, 0), (Space.HBM, hbm), vmem))
        self._emit(copy("store", (Space.SMEM, 0), (Space.HBM, hbm + vmem), SMEM_USED))
        if cmem:
            self._emit(copy("load", (Space.CMEM, 0), (Space.VMEM, 0), cmem))
            self._emit(copy("store", (Space.VMEM, 0), (Space.HBM, hbm + vmem + SMEM_USED), cmem))
        self._lines += [f"sync inbox{n}, {count}" for n, count in enumerate(self._landed) if count]

        source = "\n".join([*self._lines, "ecall", ""])
        buffer = Buffer(Space.HBM.base, "uint8", (chip.cores * self._share,), "raw")
        program = replace(assemble(source), buffers={"memory": buffer})
        inputs = [{"memory": self._memory()} for _ in range(self._chips)]
        return RandomProgram(source, program, inputs, self._tags, self._routines, self._drafts)

    def _memory(self) -> np.ndarray:
        generator = np.random.default_rng(self._random.getrandbits(64))
        floats = float_bits(generator, (self._chip.cores, self._share // 2), 120, 134)
        memory, constants = (floats >> 16).astype(np.uint16).view(np.uint8), self._drafter.constants
        memory[:, self._drafter.constants_at :][:, : len(constants)] = list(constants)
        return memory.ravel()

    def _scalar_block(self) -> None:
        memory = self._random.random() < 0.3
        if memory:
            self._order(Use(None, Space.SMEM, Region(0, SMEM_WINDOW), writes=True))
        self._lines += self._scalar.block(self._random.randint(1, 6), memory=memory)

    def _hand_on(self, draft: Draft) -> None:
        """Signals once this core is done with its share of CMEM, and waits for the others."""
        whole = Region(0, self._drafter.windows[Space.CMEM].stop)
        self._emit(replace(draft, uses=[Use(Queue.SIGNAL, Space.CMEM, whole, writes=True)]))
        waiters = self._random.choice([["sync"], ["wait load,", "wait store,"]])
        count = len(self._tags[Queue.SIGNAL])
        self._lines += [f"{w} core{c}, {count}" for w in waiters for c in range(self._chip.cores)]

    def _send(self, draft: Draft) -> None:
        """If the destination has been in use, its core first says that it is free."""
        path = self._random.choice(self._paths)
        back = path.back()
        if any(self._order(use) for use in draft.uses if use.writes):
            self._emit(Draft(COMMANDS["notify"]), back)
            self._lines.append(f"wait.send inbox{back.inbox}, {self._landed[back.inbox]}")
        self._emit(draft, path)

    def _order(self, use: Use) -> bool:
        """Waits for the last command of each semaphore that ``use`` conflicts with, if any."""
        latest = {name: ticket for old, name, ticket in self._history if use.conflicts(old)}
        self._lines += [f"{_waiter(use.queue)} {name}, {n}" for name, n in latest.items()]
        return bool(latest)

    def _emit(self, draft: Draft, path: _Path | None = None) -> None:
        if draft.first:
            self._emit(draft.first)
        self._routines += draft.routine
        self._drafts.append(draft)
        for use in draft.uses:
            self._order(use)
        command, tag = draft.command, self._random.randrange(2048)
        for queue in command.queues:
            self._tags[queue].append(tag)
        # The boot's own load took the first ticket.
        ticket = len(self._tags[command.queue]) + (command.queue is Queue.LOAD)
        retired = written = (command.queue.name, ticket)
        if path:
            self._landed[path.inbox] += 1
            written = (f"inbox{path.inbox}", self._landed[path.inbox])
            self._address(path)
        for use in draft.uses:
            semaphore, value = written if use.writes else retired
            self._history.append((use, semaphore, value))
        for operand, value in [*draft.operands.items(), (Operand.TAG, tag)]:
            self._set(operand, value, hbm=LOOP_COUNTER if path else HBM_POINTER)
        rd = f"x{self._random.randint(0, 8)}"
        self._lines.append(", ".join([f"{command.name} {rd}", *draft.dtypes]))
        self._lines += [fold(rd)] * (self._random.random() < 0.5)

    def _address(self, path: _Path) -> None:
        """Sets ``dst_hi``, and leaves the far core's share of HBM in the loop counter."""
        core, inbox, chip = (REMOTE_FIELDS[name][0] for name in ("core", "inbox", "chip"))

        def further(register: str, mine: str, step: int, count: int) -> list[str]:
            moved = [f"{mine} {register}", f"addi {register}, {register}, {step % count}"]
            return [*moved, *_with_constant("remu", register, count)]

        self._lines += further(LOOP_COUNTER, "coreid", path.step, self._chip.cores)
        if path.link is None:
            self._lines += further(SCRATCH, "chipid", path.hops, self._chips)
        else:
            self._lines.append(f"li {SCRATCH}, {NEIGHBOUR + path.link}")
        self._lines += [
            f"slli {SCRATCH}, {SCRATCH}, {chip}",
            f"slli {TEMPORARY}, {LOOP_COUNTER}, {core}",
            f"or {SCRATCH}, {SCRATCH}, {TEMPORARY}",
            *_with_constant("or", SCRATCH, path.inbox << inbox),
            f"set dst_hi, {SCRATCH}",
            *_with_constant("mul", LOOP_COUNTER, self._share),
        ]

    def _set(self, operand: Operand, value: int | tuple[Space, int], *, hbm: str) -> None:
        """The register ``hbm`` has the start of the share that an address in HBM lies in."""
        space, name = None, f"{'set.ext' if operand.is_extended else 'set'} {operand.name}"
        if isinstance(value, ScratchUnits):
            shift = SCRATCH_UNIT.bit_length() - 1
            self._lines += [f"srli {SCRATCH}, {hbm}, {shift}", f"{name}, {value}({SCRATCH})"]
            return
        if isinstance(value, tuple):
            space, value = value[0], value[0].base + value[1]
        if abs(value) < 2048:
            wanted = value != operand.default or operand is Operand.TAG
            self._lines += [f"{name}, {value}"] * wanted
            return
        if space is Space.CMEM:
            self._lines += self._cmem_share(value)
        else:
            self._lines.append(f"lui {SCRATCH}, %hi({value})")
        if space is Space.HBM:
            self._lines.append(f"add {SCRATCH}, {SCRATCH}, {hbm}")
        self._lines.append(f"{name}, %lo({value})({SCRATCH})")

    def _cmem_share(self, address: int) -> list[str]:
        """The high part of ``address``, moved to the share that this core now holds."""
        turn, size = len(self._tags[Queue.SIGNAL]), self._drafter.windows[Space.CMEM].stop
        return [
            f"coreid {SCRATCH}",
            *_with_constant("add", SCRATCH, turn),
            *_with_constant("remu", SCRATCH, self._chip.cores),
            *_with_constant("mul", SCRATCH, size),
            f"lui {TEMPORARY}, %hi({address})",
            f"add {SCRATCH}, {SCRATCH}, {TEMPORARY}",
        ]


def _with_constant(operation: str, register: str, value: int) -> list[str]:
    return [f"li {TEMPORARY}, {value}", f"{operation} {register}, {register}, {TEMPORARY}"]
