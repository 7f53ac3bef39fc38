"""The vector command."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import ADDRESSES, SCALARS, Operand
from tpugen.arch.errors import HazardError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import (
    BUNDLE_BYTES,
    EXTENT_BITS,
    REGISTERS_PER_ALU,
    Bundle,
    Cross,
    Op,
    Packing,
    Source,
    Transfer,
    decode_bundle,
    legal_ops,
)
from tpugen.arch.widths import vector_ops
from tpugen.models import lane
from tpugen.models.cross_lane import CrossLane
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.trap import Trap

_decode = lru_cache(maxsize=4096)(decode_bundle)
_TYPES: dict[int, type] = {
    Packing.UNSIGNED_BYTE: np.uint8,
    Packing.SIGNED_BYTE: np.int8,
    Packing.HIGH_HALF: np.uint16,
    Packing.WORD: np.uint32,
}


@dataclass(frozen=True)
class _Stream:
    """All that one load or store moves: ``lanes`` elements of each row, in each of its passes."""

    transfer: Transfer
    offset: int
    lanes: tuple[int, ...]
    rows: int
    size: int

    @property
    def element_bytes(self) -> int:
        return Packing(self.transfer.packing).bytes

    def regions(self) -> Iterator[tuple[slice, int, Region]]:
        """Its passes, in at most two groups of equal width."""
        row_step, pass_step = (
            s * self.size for s in (self.transfer.row_stride, self.transfer.pass_stride)
        )
        whole = self.lanes.count(self.lanes[0])
        for first, count in ((0, whole), (whole, len(self.lanes) - whole)):
            if count:
                width = self.lanes[first]
                loops = [(count, pass_step), (self.rows, row_step)]
                region = Region(self.offset + first * pass_step, width * self.element_bytes, loops)
                yield slice(first, first + count), width, region

    def same_place(self, other: "_Stream") -> bool:
        def place(stream: _Stream) -> object:
            return [region for _, _, region in stream.regions()]

        return place(self) == place(other)


class Vpu:
    """Runs a routine a bundle at a time, each over all the command's rows at once."""

    def __init__(self, chip: Chip, memories: Mapping[Space, Memory]) -> None:
        self._chip, self._vmem, self._rmem = chip, memories[Space.VMEM], memories[Space.RMEM]
        self._cross_lane, self._ops = CrossLane(chip.size), vector_ops(chip)

    def run(self, operands: Mapping[Operand, int], access: Access) -> None:
        size = self._chip.size
        rows, columns, limit = (operands[o] for o in (Operand.M, Operand.N, Operand.LANES))
        passes = ceil_div(columns, size)
        if not (0 < rows <= 1 << EXTENT_BITS and 0 < passes <= 1 << EXTENT_BITS and limit <= size):
            raise Trap(Cause.BAD_EXTENT)
        if operands[Operand.ROUTINE] % BUNDLE_BYTES:
            raise Trap(Cause.MISALIGNED_ADDRESS)
        routine = self._fetch(operands[Operand.ROUTINE] - Space.RMEM.base, access)
        loop = _find_loop(routine)
        live = tuple(min(limit or size, columns - number * size) for number in range(passes))

        streams = {}
        for index, bundle in enumerate(routine):
            for slot in ("load0", "load1", "store"):
                if (transfer := getattr(bundle, slot)).packing:
                    lanes = live if index in loop else live[:1]
                    offset = (operands[ADDRESSES[transfer.base]] - Space.VMEM.base) % (1 << 32)
                    lanes = (1,) * len(lanes) if transfer.single else lanes
                    streams[index, slot] = _Stream(transfer, offset, lanes, rows, size)
        self._check(list(streams.values()))

        stores = {index: stream for (index, slot), stream in streams.items() if slot == "store"}
        vectors = {}
        for (index, slot), stream in streams.items():
            # A store may replace what an earlier load of the routine read, element for element.
            in_place = any(later >= index and stream.same_place(s) for later, s in stores.items())
            reader = replace(access, agent=None) if in_place else access
            vectors[index, slot] = (
                self._blank(stream) if slot == "store" else self._load(stream, reader)
            )

        run = _Run(rows, size, [operands[scalar] for scalar in SCALARS], self._cross_lane)
        order = [(index, 0) for index in range(loop.start)]
        order += [(index, number) for number in range(passes) for index in loop]
        order += [(index, 0) for index in range(loop.stop, len(routine))]
        for index, number in order:
            loaded = [
                vectors[index, s][number] if (index, s) in vectors else 0
                for s in ("load0", "load1")
            ]
            stored = run.bundle(routine[index], number, live[number], loaded)
            if index in stores:
                vectors[index, "store"][number] = stored
        for index, stream in stores.items():
            self._store(stream, vectors[index, "store"], access)

    def _fetch(self, offset: int, access: Access) -> list[Bundle]:
        routine: list[Bundle] = []
        while not (routine and routine[-1].ends_routine):
            region = Region(offset + len(routine) * BUNDLE_BYTES, BUNDLE_BYTES)
            if not region.fits(self._rmem.capacity):
                raise Trap(Cause.ADDRESS_OUT_OF_RANGE, Unit.VECTOR)
            routine.append(_decode(self._rmem.read(region, access).tobytes()))
            if not _is_defined(routine[-1], self._ops):
                raise Trap(Cause.ILLEGAL_INSTRUCTION, Unit.VECTOR)
        return routine

    def _check(self, streams: Sequence[_Stream]) -> None:
        for stream in streams:
            for _, _, region in stream.regions():
                steps = [region.offset, *(stride for count, stride in region.loops if count > 1)]
                if any(step % (stream.size * stream.element_bytes) for step in steps):
                    raise Trap(Cause.MISALIGNED_ADDRESS, Unit.VECTOR)
                if not region.fits(self._vmem.capacity):
                    raise Trap(Cause.ADDRESS_OUT_OF_RANGE, Unit.VECTOR)

    def _blank(self, stream: _Stream) -> np.ndarray:
        return np.zeros((len(stream.lanes), stream.rows, stream.size), np.uint32)

    def _load(self, stream: _Stream, access: Access) -> np.ndarray:
        vectors, packing = self._blank(stream), stream.transfer.packing
        for passes, width, region in stream.regions():
            elements = self._vmem.read(region, access).view(_TYPES[packing]).astype(np.uint32)
            vectors[passes, :, : None if stream.transfer.single else width] = elements
        return vectors << 16 if packing == Packing.HIGH_HALF else vectors

    def _store(self, stream: _Stream, vectors: np.ndarray, access: Access) -> None:
        packing = stream.transfer.packing
        lowered = vectors >> 16 if packing == Packing.HIGH_HALF else vectors
        elements = lowered.astype(_TYPES[packing])
        for passes, width, region in stream.regions():
            self._vmem.check_writable(region)
            self._vmem.write(region, elements[passes, :, :width].copy().view(np.uint8), access)


class _Run:
    """The registers of one command. They start undefined."""

    def __init__(self, rows: int, size: int, scalars: Sequence[int], cross_lane: CrossLane) -> None:
        self._shape, self._scalars, self._cross_lane = (rows, size), scalars, cross_lane
        self._registers: dict[int, np.ndarray] = {}

    def bundle(
        self, bundle: Bundle, number: int, live: int, loaded: Sequence[np.ndarray | int]
    ) -> np.ndarray:
        """Runs ``bundle`` in pass ``number``, and returns what it would store."""
        rows, size = self._shape
        sources: dict[int, np.ndarray | int] = {
            Source.ZERO: 0,
            Source.LOAD0: loaded[0],
            Source.LOAD1: loaded[1],
            Source.COLUMN: number * size + np.arange(size),
            Source.ROW: np.arange(rows)[:, None],
            Source.IMMEDIATE0: bundle.immediate0,
            Source.IMMEDIATE1: bundle.immediate1,
            Source.SCALAR0: self._scalars[0],
            Source.SCALAR1: self._scalars[1],
            **self._registers,
        }

        def read(source: int) -> np.ndarray:
            if source not in sources:
                raise HazardError(f"reads vector register {source} before its routine writes it")
            return np.full(self._shape, sources[source], np.uint32)

        results, c = [], read(bundle.c)
        for index, alu in enumerate((bundle.alu0, bundle.alu1)):
            b = read(alu.b)
            if index == 0:
                b = self._cross_lane.apply(Cross(bundle.cross), bundle.amount, b, live)
            results.append(lane.compute(Op(alu.op), read(alu.a), np.ascontiguousarray(b), c))
            if alu.writes:
                register, value = REGISTERS_PER_ALU * index + alu.register, results[-1]
                if alu.masked:
                    value = np.where(np.arange(size) < live, value, read(register))
                self._registers[register] = value
        return results[bundle.stored_alu]


def _is_defined(bundle: Bundle, ops: frozenset[Op]) -> bool:
    alus, transfers = (bundle.alu0, bundle.alu1), (bundle.load0, bundle.load1, bundle.store)
    return (
        all(alu.op in legal_ops(index, ops) for index, alu in enumerate(alus))
        and max(bundle.c, *(source for alu in alus for source in (alu.a, alu.b))) <= max(Source)
        and all(x.packing <= max(Packing) and x.base < len(ADDRESSES) for x in transfers)
        and bundle.cross <= max(Cross)
    )


def _find_loop(routine: Sequence[Bundle]) -> range:
    """The bundles that repeat. Also refuses what the hardware would run in another order."""
    starts, ends = (
        [i for i, b in enumerate(routine) if getattr(b, f)] for f in ("starts_loop", "ends_loop")
    )
    if len(starts) > 1 or len(starts) != len(ends) or starts > ends:
        raise HazardError("runs a routine whose flags do not mark one loop, or none")
    uses = [b.cross for b in routine if b.cross >= Cross.PUSH]
    if len(uses) > 1 and {Cross.PUSH, Cross.FILL} & set(uses):
        raise HazardError("fills the cross-lane unit and uses it again within one routine")
    return range(starts[0], ends[0] + 1) if starts else range(0)
