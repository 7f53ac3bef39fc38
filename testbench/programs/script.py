"""Writes a program in which one core runs one command at a time, from anywhere in IMEM.

Operands that a command ignores, and the strides of loops that make one pass, hold garbage.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    COMMANDS,
    COUNTS,
    DST_STRIDES,
    SRC_STRIDES,
    Operand,
)
from tpugen.arch.ici import INBOXES
from tpugen.arch.sparse import (
    ROLES,
)
from tpugen.arch.vector import (
    Bundle,
    encode_bundle,
)
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Program
from tpugen.models.memory import Region

Operands = dict[Operand, int]
SOURCE = Operand.SRC, Operand.SRC_HI, *SRC_STRIDES
DESTINATION = Operand.DST, Operand.DST_HI, *DST_STRIDES
VMEM, HBM = Space.VMEM.base, Space.HBM.base
MARGIN = 1 << 24  # at each end of HBM, where a runtime keeps its buffers and the program's text


@dataclass(frozen=True)
class ExtremeProgram:
    """The host puts ``placed`` at those offsets in HBM, and finds the results in ``written``."""

    program: Program
    placed: list[tuple[int, bytes]]
    written: list[range]


def _side(names: Sequence[Operand], space: Space, region: Region) -> Operands:
    high, low = divmod(space.base + region.offset, 1 << 32)
    return dict(zip(names, [low, high, *(x for _, x in region.loops[::-1])], strict=False))


def sparse_operands(roles: Mapping[str, int]) -> Operands:
    return {
        Operand[name.upper()]: value >> 32 * word
        for role, value in roles.items()
        for word, name in enumerate(ROLES[role].operands)
    }


class Script:
    """A subclass adds the commands, and :meth:`finish` then gives the program."""

    def __init__(self, chip: Chip, seed: int) -> None:
        self._chip, self.random = chip, random.Random(f"extreme {seed}")
        self._numpy = np.random.default_rng(self.random.getrandbits(64))
        self._core, self._landed = self.random.randrange(chip.cores), [0] * INBOXES
        self._lines: list[str] = []
        self._placed: list[tuple[int, bytes]] = []
        self._written: list[range] = []

    def finish(self) -> ExtremeProgram:
        """The text is only a loader, which copies the rest into IMEM and jumps there."""
        body = assemble("\n".join([*self._lines, "ecall"])).text
        start = self.random.randrange(1024, self._chip.imem - len(body), 4)
        self._lines = ["coreid t0", f"li t1, {self._core}", "bne t0, t1, end"]
        self._load(body, Space.IMEM, start)
        source = "\n".join([*self._lines, f"li t0, {start}", "jr t0", "end: ecall"])
        return ExtremeProgram(assemble(source), self._placed, self._written)

    def _sized(self, bits: int) -> int:
        """From 1 to below 2^``bits``. Half have any width, and the rest nearly the greatest."""
        width = self.random.choice([bits, self.random.randint(1, bits)])
        return self.random.randrange(1, 1 << width)

    def _spread(
        self,
        space: Space,
        length: int,
        counts: Sequence[int],
        align: int = 1,
        *,
        writes: bool = True,
    ) -> Region:
        """Runs with any strides that fit ``space``. Only if it ``writes`` do they never overlap."""
        r, window = self.random, range(self._chip.capacity(space))
        window = window[MARGIN:-MARGIN] if space is Space.HBM else window
        while True:
            loops, span = [], length
            for count in counts:
                stride = r.getrandbits(31)
                if count > 1:
                    gap = r.choice(
                        [0, self._sized(min(len(window) // count, 1 << 31).bit_length() - 1)]
                    )
                    stride = gap + (span + align - 1) * writes
                stride -= stride % align
                span += (count - 1) * stride
                loops.insert(0, (count, stride * r.choice([1, -1])))
            low, high = Region(0, length, loops).bounds
            starts = range(window.start - low, window.stop - high + 1, align)
            if starts and all(abs(stride) < 1 << 31 for _, stride in loops):
                return Region(r.choice(starts), length, loops)

    def _far(self, length: int) -> Region:
        return Region(self._spread(Space.HBM, length, []).offset, length)

    def _routine(self, bundles: Sequence[Bundle]) -> int:
        """Loads it anywhere in RMEM, and gives its address."""
        code = b"".join(map(encode_bundle, bundles))
        at = self.random.randrange(0, self._chip.rmem - len(code) + 1, 32)
        self._load(code, Space.RMEM, at)
        return Space.RMEM.base + at

    def _load(self, data: bytes, space: Space, offset: int) -> None:
        self._placed.append(((source := self._far(len(data))).offset, data))
        self._move("load", (Space.HBM, source), (space, Region(offset, len(data))))

    def _move(
        self,
        name: str,
        source: tuple[Space, Region] | None,
        to: tuple[Space, Region],
        peer: int = 0,
    ) -> None:
        space, region = to
        operands = _side(DESTINATION, *to) | (_side(SOURCE, *source) if source else {})
        operands |= zip(COUNTS, (count for count, _ in region.loops[::-1]), strict=False)
        operands[Operand.DST_HI] += peer
        self._issue(name, operands | {Operand.LENGTH: region.length})
        if space is Space.HBM:
            starts = (region.offset_of((*x, 0)) for x in np.ndindex(region.shape[:-1]))
            self._written += [range(start, start + region.length) for start in starts]

    def _issue(
        self,
        name: str,
        operands: Operands,
        types: Sequence[str] = (),
        *,
        waits: bool = True,
        garbage: bool = True,
    ) -> None:
        """Leaves the ticket in ``s0``."""
        command, r = COMMANDS[name], self.random
        ignored = [x for x in Operand if x not in command.operands]
        extra = [Operand.TAG, *r.sample(ignored, 3)] * garbage
        for operand, value in ({x: r.getrandbits(32) for x in extra} | operands).items():
            verb = "set.ext" if operand.is_extended else "set"
            self._lines += [f"li t0, {value % (1 << 32)}", f"{verb} {operand.name}, t0"]
        self._lines.append(", ".join([f"{name} s0", *types]))
        self._lines += [f"sync {command.queue.name}, s0"] * waits
