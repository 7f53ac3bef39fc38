"""Random legal operands for each command, and the bytes that it then touches."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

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
from tpugen.arch.formats import DTYPES
from tpugen.arch.packed import PACKED_TYPES, Packed
from tpugen.arch.sparse import PARTITIONED, ROLES
from tpugen.arch.units import round_up
from tpugen.models.memory import Region
from tpugen.testbench.programs.routines import RandomRoutine, cross_lane_routines, random_routine
from tpugen.testbench.programs.scalar import SMEM_USED, SMEM_WINDOW
from tpugen.testbench.programs.sparse import ScratchUnits, random_sparse

CONSTANT_BYTES = 256  # the most that one command adds to the constants
_WEIGHTS = Operand.WEIGHTS, Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1


@dataclass(frozen=True)
class Use:
    """A queue reads or writes a region. The scalar unit is the queue ``None``."""

    queue: Queue | None
    space: Space
    region: Region
    writes: bool

    def conflicts(self, other: "Use") -> bool:
        if self.space is not other.space or not (self.writes or other.writes):
            return False
        (low, high), (other_low, other_high) = self.region.bounds, other.region.bounds
        return low < other_high and other_low < high


@dataclass
class Draft:
    """A command's operands, and its uses. Addresses are (memory, offset)."""

    command: Command
    uses: list[Use] = field(default_factory=list[Use])
    operands: dict[Operand, int | tuple[Space, int]] = field(default_factory=dict)
    dtypes: Sequence[str] = ()
    routine: bytes = b""
    first: "Draft | None" = None  # a command that must come before it


def copy(name: str, source: tuple[Space, int], to: tuple[Space, int], length: int) -> Draft:
    command = COMMANDS[name]
    uses = [Use(command.queue, s, Region(at, length), (s, at) == to) for s, at in (source, to)]
    return Draft(command, uses, {Operand.SRC: source, Operand.DST: to, Operand.LENGTH: length})


class Drafter:
    """``windows`` has the part of each memory that is in play.

    In HBM, a dump of the other memories follows that, and then ``constants``, which nothing writes.
    """

    def __init__(self, chip: Chip, source: random.Random) -> None:
        self._chip, self._random = chip, source
        self._columns = np.zeros(ACCUMULATOR_BANKS * chip.bank_rows, int)  # written, in each row
        self._by_teams: list[dict[Operand, int]] = []  # the blocks that teams have left there
        vmem = min(chip.vmem, 256 * chip.row_bytes)
        hbm, cmem = max(vmem, 8192), min(vmem, chip.cmem // chip.cores)
        self.windows = {
            Space.IMEM: range(chip.imem - 256, chip.imem),
            Space.RMEM: range(chip.rmem - 256, chip.rmem),
            Space.SMEM: range(SMEM_WINDOW),
            Space.VMEM: range(vmem // 4, vmem),  # the first quarter keeps its tame floats
            Space.HBM: range(hbm),
            Space.CMEM: range(cmem),
        }
        self.constants = b""
        self.constants_at = round_up(hbm + vmem + SMEM_USED + cmem, chip.row_bytes)

    def draft(self, command: Command) -> Draft:
        """With nothing to drain, a drain becomes a matmul."""
        if command.queue is Queue.DRAIN and not (self._columns.any() or self._by_teams):
            command = COMMANDS["matmul"]
        draws = {
            Queue.MATMUL: self._matmul,
            Queue.DRAIN: self._drain,
            Queue.VECTOR: self._vector,
            Queue.SPARSE: self._sparse,
        }
        return draws.get(command.queue, self._dma if command.destinations else Draft)(command)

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

    def _dma(self, command: Command) -> Draft:
        row, choose = self._chip.row_bytes, self._random.choice
        sides = [(Operand.DST, DST_STRIDES, command.destinations, True)]
        sides += [(Operand.SRC, SRC_STRIDES, command.sources, False)] * bool(command.sources)
        while True:
            length = self._extent(row, choose([row, 4 * row, 40 * row]))
            counts = [choose([1, 1, 2, self._random.randint(1, 6)]) for _ in COUNTS]
            draft = Draft(
                command, operands={Operand.LENGTH: length, **dict(zip(COUNTS, counts, strict=True))}
            )
            for address, strides, spaces, writes in sides:
                spaces = [space for space in spaces if self.windows[space]]
                space = choose([*spaces, *(s for s in spaces if s >= Space.CMEM)])
                align = choose([1, 1, row])
                if region := self._place(
                    self.windows[space], length, counts, align=align, writes=writes
                ):
                    draft.uses.append(Use(command.queue, space, region, writes))
                    draft.operands[address] = (space, region.offset)
                    draft.operands |= zip(strides, (s for _, s in region.loops[::-1]), strict=True)
            if len(draft.uses) == len(sides) and not any(
                draft.uses[0].conflicts(u) for u in draft.uses[1:]
            ):
                return draft

    def _matrix(
        self,
        draft: Draft,
        queue: Queue,
        names: Sequence[Operand],
        shape: tuple[int, int, int],
    ) -> bool:
        """Places (lines, bytes in each, alignment) in VMEM, and says whether they fitted."""
        (lines, length, align), writes = shape, queue is Queue.DRAIN
        window = self.windows[Space.VMEM]
        if not writes and self._random.random() < 0.7:
            window = range(window.start)
        batch = draft.operands.get(Operand.BATCH, 1)
        assert isinstance(batch, int)
        counts = [lines] + [batch] * (batch > 1)
        if region := self._place(window, length, counts, align=align, writes=writes):
            draft.uses.append(Use(queue, Space.VMEM, region, writes))
            draft.operands[names[0]] = Space.VMEM, region.offset
            draft.operands |= zip(names[1:], (s for _, s in region.loops[::-1]), strict=False)
        return region is not None

    def _matmul(self, command: Command) -> Draft:
        chip, choose = self._chip, self._random.choice
        a = DTYPES["bf16"] if command.packed else choose(chip.dtypes)
        w = choose([dtype for dtype in chip.dtypes if dtype.format is a.format])
        each = a.format.element_bytes
        depth = chip.tile_depth(a.format)
        vector = chip.vector_bytes(a.format)
        while True:
            block, k = self._block(), self._extent(depth, 4 * depth)
            first, m, n = (block[x] for x in (Operand.ACC, Operand.M, Operand.N))
            in_teams = Operand.SPLIT in block
            written = block in self._by_teams if in_teams else self._columns[first:][:m].min() >= n
            accumulate = bool(written) * choose([0, 1, 1, 1 << 31])
            operands = {**block, Operand.K: k, Operand.ACCUMULATE: accumulate}
            draft = Draft(command, operands={**operands}, dtypes=(a.name, w.name))
            weights = (
                (n, k * each, vector) if command.transposed else (k, n * each, chip.size * each)
            )
            if command.packed:
                packed = Packed(
                    choose([*PACKED_TYPES.values()]), 2 * self._extent(depth, 2 * depth)
                )
                draft.operands[Operand.LENGTH], draft.dtypes = packed.rows, [packed.type.name]
                weights = packed.lines(k), n, chip.size
            if self._matrix(draft, Queue.WEIGHTS, _WEIGHTS, weights) and self._matrix(
                draft, Queue.MATMUL, (Operand.SRC, *SRC_STRIDES), (m, k * each, vector)
            ):
                self._columns[first : first + m] = 0 if in_teams else n
                self._by_teams = [
                    x for x in self._by_teams if not -x[Operand.M] < x[Operand.ACC] - first < m
                ] + [block] * in_teams
                return draft

    def _block(self) -> dict[Operand, int]:
        """A place in the accumulators for a matmul, and its teams."""
        chip, choose = self._chip, self._random.choice
        if self._by_teams and self._random.random() < 0.3:
            return choose(self._by_teams)
        m = self._extent(chip.size, min(4 * chip.size, chip.bank_rows))
        row = choose([0, chip.bank_rows - m, self._random.randint(0, min(3, chip.bank_rows - m))])
        first = self._random.randrange(ACCUMULATOR_BANKS) * chip.bank_rows + row
        block, batch = {Operand.ACC: first, Operand.M: m}, 1
        if chip.mxu_ports > 1 and self._random.random() < 0.6:
            batch = choose([1, 1 << self._random.randrange(chip.mxu_ports.bit_length())])
            split = choose([1, 1 << 31] + [0] * (batch > 1))
            block |= {Operand.SPLIT: split, Operand.BATCH: batch}
        return block | {Operand.N: self._extent(chip.size, chip.columns // batch)}

    def _drain(self, command: Command) -> Draft:
        chip = self._chip
        names = (Operand.DST, *DST_STRIDES)
        while self._by_teams and (not self._columns.any() or self._random.random() < 0.7):
            block = self._random.choice(self._by_teams)
            shape = block[Operand.M], 4 * block[Operand.N], chip.row_bytes
            if self._matrix(
                draft := Draft(command, operands={**block}), command.queue, names, shape
            ):
                return draft
            if self._random.random() < 0.1:  # it may be too large for the window
                return self._matmul(COMMANDS["matmul"])
        while True:
            first = last = int(self._random.choice(np.flatnonzero(self._columns)))
            while (
                first % chip.bank_rows and self._columns[first - 1] and self._random.random() < 0.95
            ):
                first -= 1
            m, most = last - first + 1, int(self._columns[first : last + 1].min())
            n = self._random.choice([most, self._extent(chip.size, most)])
            draft = Draft(command, operands={Operand.ACC: first, Operand.M: m, Operand.N: n})
            if self._matrix(draft, command.queue, names, (m, 4 * n, chip.row_bytes)):
                return draft

    def _vector(self, command: Command) -> Draft:
        writes = self.windows[Space.VMEM]
        room = (self._chip, self._random, range(writes.start), writes)
        if self._chip.size * self._chip.row_bytes > writes.start or self._random.random() < 0.85:
            return self._routine(command, random_routine(*room))
        filling, using = cross_lane_routines(*room)
        return self._routine(command, using, after=self._routine(command, filling))

    def _routine(
        self, command: Command, routine: RandomRoutine, after: Draft | None = None
    ) -> Draft:
        """Loads it into RMEM first, over an earlier one now and then."""
        at, length = self._random.randrange(4) * 256, len(routine.code)
        first = copy(
            "load", (Space.HBM, self.constants_at + len(self.constants)), (Space.RMEM, at), length
        )
        first.first = after
        self.constants += routine.code
        draft = Draft(command, [Use(command.queue, Space.RMEM, Region(at, length), writes=False)])
        draft.routine, draft.first = routine.code, first
        draft.operands = {Operand.M: routine.rows, Operand.N: routine.columns}
        draft.operands |= {Operand.ROUTINE: (Space.RMEM, at), Operand.LANES: routine.lanes}
        draft.operands |= {scalar: self._random.getrandbits(32) for scalar in SCALARS}
        for address, (region, writes) in zip(ADDRESSES, routine.regions, strict=False):
            draft.uses.append(Use(command.queue, Space.VMEM, region, writes))
            draft.operands[address] = (Space.VMEM, region.offset)
        return draft

    def _sparse(self, command: Command) -> Draft:
        """Its bags lie among the constants."""
        self.constants += bytes(-len(self.constants) % 4)
        at = self.constants_at + len(self.constants)
        job = random_sparse(self._chip, self._random, command.name, self.windows[Space.HBM], at)
        self.constants += job.bags
        draft = Draft(command, [Use(command.queue, Space.HBM, *use) for use in job.regions])
        values = job.numbers | {name: (Space.HBM, at) for name, at in job.offsets.items()}
        if job.numbers["options"] & PARTITIONED:
            values["pinned"] = ScratchUnits(job.numbers["pinned"])
        draft.operands = {Operand[ROLES[n].operands[0].upper()]: v for n, v in values.items()}
        return draft
