"""Programs whose operands use all their bits, which those of ``generator`` have no room for.

One core runs one command at a time, from anywhere in IMEM. Operands that a command ignores, and the
strides of loops that make one pass, hold garbage.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import (
    ADDRESSES,
    COMMANDS,
    COUNTS,
    DST_STRIDES,
    K_BITS,
    SRC_STRIDES,
    Operand,
    Queue,
)
from tpugen.arch.formats import DTYPES
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.packed import PACKED_TYPES
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    COUNT_BITS,
    PARTITIONED,
    PARTITIONED_BITS,
    ROLES,
    ROW_VECTORS,
    SCRATCH_UNIT,
    STRIDE_BITS,
    Combiner,
)
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import (
    EXTENT_BITS,
    REGISTERS_PER_ALU,
    Alu,
    Bundle,
    Op,
    Packing,
    Source,
    Transfer,
    encode_bundle,
    legal_ops,
)
from tpugen.arch.widths import commands_of, vector_ops
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Program
from tpugen.models.memory import Region
from tpugen.testbench.stimulus import float_pairs

_Operands = dict[Operand, int]
_SOURCE = Operand.SRC, Operand.SRC_HI, *SRC_STRIDES
_DESTINATION = Operand.DST, Operand.DST_HI, *DST_STRIDES
_VMEM, _HBM = Space.VMEM.base, Space.HBM.base
_SWEEPS = 3
_MARGIN = 1 << 24  # at each end of HBM, where a runtime keeps its buffers and the program's text


@dataclass(frozen=True)
class ExtremeProgram:
    """The host puts ``placed`` at those offsets in HBM, and finds the results in ``written``."""

    program: Program
    placed: list[tuple[int, bytes]]
    written: list[range]


def extreme_program(chip: Chip, seed: int) -> ExtremeProgram:
    """It ends well. ``chip`` has every kind of block, and its links lead back to itself."""
    writer = _Writer(chip, seed)
    writer.fill_vmem()
    for number in range(_SWEEPS * seed, _SWEEPS * (seed + 1)):
        writer.sweep(number)
    writer.wait_for_the_past()
    steps = [writer.copy] * 5 + [writer.send, writer.matmul, writer.vector, writer.embed] * 2
    for step in writer.random.sample(steps, len(steps)):
        step()
    writer.flood(seed)
    writer.dump(Space.VMEM, 0, chip.vmem)
    return writer.finish()


def refused_program(chip: Chip, seed: int) -> ExtremeProgram:
    """Its last command has operands of any size, and faults before it has done much."""
    writer = _Writer(chip, seed)
    writer.refused()
    return writer.finish()


def _wait(queue: Queue) -> str:
    return "wait.send" if queue is Queue.SEND else f"wait {queue.name},"


def _side(names: Sequence[Operand], space: Space, region: Region) -> _Operands:
    high, low = divmod(space.base + region.offset, 1 << 32)
    return dict(zip(names, [low, high, *(x for _, x in region.loops[::-1])], strict=False))


def _sparse_operands(roles: Mapping[str, int]) -> _Operands:
    return {
        Operand[name.upper()]: value >> 32 * word
        for role, value in roles.items()
        for word, name in enumerate(ROLES[role].operands)
    }


class _Writer:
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

    def fill_vmem(self) -> None:
        """With the floats that are hardest to add, and so with any bytes at all."""
        pairs = np.stack(float_pairs(self._numpy, self._chip.vmem // 8 + 11))
        halves = self._numpy.permutation(pairs, axis=1)[:, : self._chip.vmem // 8]
        self._load(halves.astype(np.uint32).tobytes(), Space.VMEM, 0)

    def sweep(self, number: int) -> None:
        """Each ALU's operation of that number, on the pairs that lie half of VMEM apart."""
        chip, words = self._chip, Transfer(Packing.WORD, row_stride=4)
        rows = chip.vmem // 4 // chip.row_bytes
        ops = (legal_ops(n, vector_ops(chip)) for n in range(2))
        first, second = (Alu(x[number % len(x)], Source.LOAD0, Source.LOAD1, 1) for x in ops)
        compute = Bundle(
            load0=words, load1=replace(words, base=1), alu0=first, alu1=second, c=Source.ROW
        )
        total = Alu(Op.ADD, 0, REGISTERS_PER_ALU)
        fold = Bundle(ends_routine=1, alu0=total, store=replace(words, base=2))
        offsets = (0, chip.vmem // 2, chip.vmem // 4)
        operands = {x: _VMEM + at for x, at in zip(ADDRESSES, offsets, strict=False)}
        operands |= {Operand.M: rows, Operand.N: chip.size}
        self._issue("vector", operands | {Operand.ROUTINE: self._routine([compute, fold])})
        self.dump(Space.VMEM, offsets[2], rows * chip.row_bytes)

    def wait_for_the_past(self) -> None:
        """Semaphores wrap, so each has reached any value that is a little or far below zero."""
        chip, r = self._chip, self.random
        names = [queue.name for queue in chip.queues] + [f"core{n}" for n in range(chip.cores)]
        names += [f"inbox{n}" for n in range(INBOXES)]
        for queue in chip.queues:
            for name in r.sample(names, len(names) // 2):
                self._lines += [f"li t0, {-self._sized(30)}", f"{_wait(queue)} {name}, t0"]

    def dump(self, space: Space, offset: int, length: int) -> None:
        self._move("store", (space, Region(offset, length)), (Space.HBM, self._far(length)))

    def copy(self) -> None:
        """From VMEM to HBM or CMEM, and from there to SMEM or back to VMEM."""
        r = self.random
        length, counts = self._extents()
        far, near = r.choice([Space.HBM, Space.HBM, Space.CMEM]), r.choice([Space.SMEM, Space.VMEM])
        there, back = (self._spread(space, length, counts) for space in (far, near))
        source = Space.VMEM, self._spread(Space.VMEM, length, counts)
        if r.random() < 0.2:
            self._move("store.zero", None, (far, there))
        else:
            self._move("store", source, (far, there))
        self._move("load", (far, there), (near, back))
        if near is Space.SMEM:
            self._lines += [f"li t0, {near.base + back.offset}", "lb t1, 0(t0)", "add t1, t1, t0"]
            self._lines.append("sb t1, 0(t0)")
            self._move("store", (near, back), (Space.HBM, self._spread(Space.HBM, length, counts)))

    def send(self) -> None:
        r, (length, counts) = self.random, self._extents()
        inbox, link = r.randrange(INBOXES), r.randrange(self._chip.links)
        peer = {"core": self._core, "inbox": inbox, "chip": r.choice([0, *[NEIGHBOUR + link] * 3])}
        high = sum(peer[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        source, there = (self._spread(x, length, counts) for x in (Space.VMEM, Space.HBM))
        self._move("send", (Space.VMEM, source), (Space.HBM, there), high)
        self._landed[inbox] += 1
        self._lines.append(f"sync inbox{inbox}, {self._landed[inbox]}")

    def matmul(self) -> None:
        """Either its rows or its sums are long. It may lie anywhere in the accumulators."""
        chip, r = self._chip, self.random
        command = r.choice([x for x in commands_of(chip) if x.queue is Queue.MATMUL])
        a = DTYPES["bf16"] if command.packed else r.choice(chip.dtypes)
        w = r.choice([dtype for dtype in chip.dtypes if dtype.format is a.format])
        batch = r.choice([1, 1, chip.mxu_ports])
        m, k = r.choice([(r.randint(1, chip.bank_rows), r.randint(1, 9)), (1, self._sized(10))])
        n, bank = r.randint(1, chip.columns // batch), r.randrange(ACCUMULATOR_BANKS)
        block = {Operand.M: m, Operand.N: n, Operand.BATCH: batch, Operand.SPLIT: self._flag()}
        block[Operand.ACC] = bank * chip.bank_rows + r.randint(0, chip.bank_rows - m)

        def matrix(names: Sequence[Operand], lines: int, length: int, *, writes: bool) -> _Operands:
            region = self._spread(Space.VMEM, length, [lines, batch], chip.row_bytes, writes=writes)
            strides = [stride for _, stride in region.loops[::-1]]
            return dict(zip(names, [_VMEM + region.offset, *strides], strict=False))

        each, weights = a.format.element_bytes, (Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1)
        # Packed weights have at most a header of a few lines for each pair of rows.
        shape = (
            (n, k * each) if command.transposed else (k + (4 * k + 8) * command.packed, n * each)
        )
        operands = block | {Operand.K: k, Operand.LENGTH: 2 * self._sized(K_BITS - 1)}
        operands |= matrix((Operand.SRC, *SRC_STRIDES), m, k * each, writes=False)
        operands |= matrix((Operand.WEIGHTS, *weights), *shape, writes=False)
        types = [r.choice(list(PACKED_TYPES))] if command.packed else [a.name, w.name]
        self._issue(command.name, operands, types)
        if m * k < 100:
            self._issue(command.name, operands | {Operand.ACCUMULATE: self._sized(32)}, types)
        sums = matrix((Operand.DST, *DST_STRIDES), m, 4 * n, writes=True) if m * batch < 256 else {}
        if sums:
            self._issue("drain", block | sums)

    def vector(self) -> None:
        """Chains of operations through any registers, over many rows or many passes."""
        chip, r = self._chip, self.random
        rows, passes = r.choice([(self._sized(8), 1), (1, self._sized(5)), (r.randint(2, 30), 1)])
        half, rows = chip.vmem // 2, min(rows, chip.vmem // 2 // chip.row_bytes)
        bases, room = r.sample(range(len(ADDRESSES)), 3), half - rows * passes * chip.row_bytes
        starts = [x + r.randrange(0, room + 1, chip.row_bytes) for x in (0, 0, half)]
        strides = [4 if count > 1 else r.getrandbits(16) for count in (rows, passes)]
        load0, load1, store = (Transfer(Packing.WORD, base, 0, *strides) for base in bases)
        sources: list[int] = [Source.LOAD0, Source.LOAD1] * 4 + list(Source)
        bundles = []
        for _ in range(r.randint(2, 6)):
            ops = [r.choice(legal_ops(n, vector_ops(chip))) for n in range(2)]
            alus = [Alu(op, *r.sample(sources, 2), 1, r.randrange(REGISTERS_PER_ALU)) for op in ops]
            numbers = {f"immediate{n}": r.getrandbits(32) for n in range(2)}
            slots = Bundle(
                load0=load0, load1=load1, alu0=alus[0], alu1=alus[1], c=r.choice(sources)
            )
            bundles.append(replace(slots, **numbers))
            # Both results are folded into those before, so that the one store shows them all.
            first, second = (REGISTERS_PER_ALU * n + alu.register for n, alu in enumerate(alus))
            kept = (alus[0].register + 1) % REGISTERS_PER_ALU
            bundles.append(Bundle(alu0=Alu(Op.ADD, first, second, 1, kept)))
            sources += [first, second, kept]
        bundles[0] = replace(bundles[0], starts_loop=1)
        bundles[-1] = replace(bundles[-1], ends_loop=1, ends_routine=1, store=store)
        operands = {ADDRESSES[base]: _VMEM + at for base, at in zip(bases, starts, strict=True)}
        operands |= {x: r.getrandbits(32) for x in (Operand.SCALAR0, Operand.SCALAR1)}
        operands |= {Operand.M: rows, Operand.N: passes * chip.size - r.randrange(chip.size)}
        unused = {x: r.getrandbits(32) for x in ADDRESSES}
        self._issue("vector", unused | operands | {Operand.ROUTINE: self._routine(bundles)})

    def embed(self) -> None:
        """A lookup or an update in a table of gigabytes, of which only the rows in use exist."""
        chip, r, shape = self._chip, self.random, self._chip.sparse
        updates, vector = r.random() < 0.5, shape.vector_bytes
        each = 4 if updates else r.choice([2, 4])
        columns = self._sized((ROW_VECTORS * vector // each).bit_length() - 1) + r.randrange(2)
        stride, value_stride = (
            vector * max(ceil_div(columns * x, vector), self._sized(STRIDE_BITS) // vector)
            for x in (each, 4)
        )
        rows = r.randint(1 << 12, min(chip.hbm // 4 // stride, (1 << 31) - 1))
        count, bags = self._sized(7 if updates else 9), self._sized(6)
        pinned = 0 if updates else self._sized(6) * r.randrange(2)
        pool = [r.randrange(r.choice([rows, rows, pinned + 1])) for _ in range(count // 3 + 1)]
        if r.random() < 0.5:  # they all meet in one tile, and many in one bucket
            pool = [
                id & -shape.shards & ~((shape.buckets - 1) * shape.shards * updates) for id in pool
            ]
        ids = np.array(r.choices(pool, k=count), np.uint32)
        starts = np.array([0, *sorted(r.randint(0, count) for _ in range(bags - 1))], np.uint32)
        roles = {"rows": rows, "columns": columns, "bags": bags, "count": count}
        roles |= {"table_stride": stride, "value_stride": value_stride, "rate": r.getrandbits(32)}
        for name, array in (("ids", ids), ("offsets", starts), ("weights", self._floats(count))):
            self._placed.append((at := r.randrange(_MARGIN, _HBM - _MARGIN, 16), array.tobytes()))
            roles[name] = _HBM + at
        used = sorted({*ids.tolist(), *range(pinned)})
        for name, lines, step, length in (
            ("table", used, stride, columns * each),
            ("squares", used, stride, columns * each),
            ("values", range(bags), value_stride, columns * 4),
        ):
            first = self._far(step * (lines[-1] + 1)).offset // vector * vector
            roles[name] = _HBM + first
            for at in (first + step * line for line in lines):
                self._placed.append((at, self._floats(columns).tobytes()[:length]))
                self._written.append(range(at, at + length))
        roles["options"] = r.choice(list(Combiner)) + BF16_TABLE * (each == 2)
        if pinned:
            room = shape.pin_vectors - ceil_div(pinned, shape.shards) * ROW_VECTORS
            roles |= {"pinned": pinned, "pinned_at": r.randint(0, room)}
            self._issue("embed.pin", _sparse_operands(roles))
        roles["options"] += ADAGRAD * updates * r.randrange(2)
        if updates and r.random() < 0.6:
            roles["options"] += PARTITIONED
            roles["pinned"] = self._far(1 << 16).offset // SCRATCH_UNIT
            roles["pinned_at"] = self._sized(shape.partitions.bit_length() - 1) + 1
        self._issue("embed.update" if updates else "embed", _sparse_operands(roles))

    def flood(self, number: int) -> None:
        """Small commands, of the kind of that number, fill their queue behind a long load."""
        r, inbox = self.random, self.random.randrange(INBOXES)
        block = {Operand.M: 1, Operand.N: 1, Operand.ACC: 0}
        product = block | {Operand.K: 1, Operand.SRC: _VMEM, Operand.WEIGHTS: _VMEM}
        self._issue("matmul", product, types := [self._chip.dtypes[0].name] * 2)
        peer = {
            "core": self._core,
            "inbox": inbox,
            "chip": NEIGHBOUR + r.randrange(self._chip.links),
        }
        high = sum(peer[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        pin = {"rows": 1, "columns": 1, "table": _HBM}
        routine = {Operand.ROUTINE: self._routine([Bundle(ends_routine=1)])}
        kinds = [
            ("load.zero", {Operand.DST: _VMEM, Operand.LENGTH: 1}),
            ("store.zero", {Operand.DST: Space.CMEM.base, Operand.LENGTH: 1}),
            ("matmul", product),
            ("drain", block | {Operand.DST: _VMEM}),
            ("vector", block | routine),
            ("signal", {}),
            ("embed.pin", _sparse_operands(pin)),
            ("notify", {Operand.DST_HI: high}),
        ]
        name, operands = kinds[number % len(kinds)]
        queue, count = COMMANDS[name].queue, r.choice([70, 140])
        long = {Operand.DST: Space.SMEM.base, Operand.LENGTH: 4096}
        self._issue("load.zero", long, waits=False)
        self._lines += [f"{_wait(waiter)} load, s0" for waiter in COMMANDS[name].queues]
        self._lines += [f"li s1, {count}", "again:"]
        self._issue(name, operands, types * (name == "matmul"), waits=False, garbage=False)
        if Operand.DST in operands:  # as they all write the same bytes
            self._lines.append(f"{_wait(queue)} {queue.name}, s0")
        self._lines += ["addi s1, s1, -1", "bnez s1, again", f"sync {queue.name}, s0"]
        self._landed[inbox] += count * (name == "notify")
        self._lines += [f"li t0, {self._landed[inbox]}", f"sync inbox{inbox}, t0"]

    def refused(self) -> None:
        """Most operands pass the dispatcher, but an early address is outside its memory."""
        chip, r = self._chip, self.random
        command = r.choice([x for x in commands_of(chip) if x.operands and x.name != "notify"])
        operands, types = {x: self._sized(32) for x in command.operands}, list[str]()

        def past(space: Space) -> int:
            end = 1 << 40 if space is Space.HBM else Space(space + 1).base
            return r.randrange(space.base + chip.capacity(space), end, 32)

        if command.destinations:
            sides = [(_SOURCE, command.sources), (_DESTINATION, command.destinations)]
            goes_down = r.random() < 0.3
            for names, spaces in (side for side in sides if side[1]):
                space = r.choice([*spaces, spaces[-1], spaces[-1]])
                start = space.base + r.randrange(64) if goes_down else past(space)
                operands[names[1]], operands[names[0]] = divmod(start, 1 << 32)
                operands |= {names[2]: -64 - self._sized(29)} if goes_down else {}
            if goes_down:  # so that its second run is below the start of its memory
                operands |= {Operand.LENGTH: self._sized(5), Operand.COUNT0: 3 + self._sized(31)}
        elif command.queue is Queue.SPARSE:
            operands = self._refused_by_sparsecores(command.name)
        elif command.queue is Queue.VECTOR:
            loads = [
                Transfer(
                    Packing.WORD,
                    r.randrange(len(ADDRESSES)),
                    0,
                    *r.choices(range(0, 1 << 16, 4), k=2),
                )
                for _ in range(3)
            ]
            bundle = Bundle(1, 1, 1, load0=loads[0], load1=loads[1], store=loads[2])
            bundle = replace(bundle, c=r.choice([Source.ZERO, Source.ZERO, max(Source) + 1]))
            routine = r.choice([past(Space.RMEM), *[self._routine([bundle])] * 3])
            operands |= {x: self._outside_vmem() for x in ADDRESSES} | {Operand.ROUTINE: routine}
            operands |= {Operand.M: self._sized(EXTENT_BITS), Operand.LANES: 0}
            operands[Operand.N] = self._sized(EXTENT_BITS) * chip.size
        else:
            operands = {x: r.getrandbits(32) & -chip.row_bytes for x in command.operands}
            operands |= {
                x: self._outside_vmem() for x in (Operand.SRC, Operand.WEIGHTS, Operand.DST)
            }
            operands |= {Operand.ACC: 0, Operand.M: r.randint(1, chip.bank_rows), Operand.N: 2}
            operands |= {
                Operand.K: self._sized(K_BITS),
                Operand.BATCH: r.choice([1, chip.mxu_ports]),
            }
            operands[Operand.LENGTH] = 2 * self._sized(K_BITS - 1)
            types = [r.choice(chip.dtypes).name] * len(command.type_fields)
            types = [r.choice(list(PACKED_TYPES))] if command.packed else types
        if r.random() < 0.15:  # which the dispatcher itself is likely to refuse
            extents = (Operand.M, Operand.N, Operand.K, Operand.ACC, Operand.LANES, Operand.BATCH)
            spoilt = [x for x in (*extents, Operand.DST_HI) if x in command.operands]
            operands[r.choice(spoilt)] = r.getrandbits(32)
        self._issue(command.name, operands, types)

    def _refused_by_sparsecores(self, name: str) -> _Operands:
        """The table is out of reach, and so are the ids, offsets and weights, below HBM."""
        r, vector = self.random, self._chip.sparse.vector_bytes
        roles = {
            x: r.randrange(_HBM + self._chip.hbm, 1 << r.choice([40, 40, 40, 64]), vector)
            for x in ("table", "values", "squares")
        }
        roles |= {
            x: r.randrange(0, 1 << STRIDE_BITS, vector) for x in ("table_stride", "value_stride")
        }
        roles |= {x: r.randrange(0, _HBM, 16) for x in ("ids", "offsets", "weights")}
        roles |= {
            "rows": r.randrange(1 << 30, 1 << 31),
            "columns": 1,
            "options": r.choice(list(Combiner)),
        }
        roles |= {"bags": self._sized(COUNT_BITS), "count": self._sized(COUNT_BITS), "pinned": 1}
        if name == "embed.update" and r.random() < 0.5:
            roles |= {"count": self._sized(PARTITIONED_BITS), "pinned": r.getrandbits(31)}
            roles |= {"options": roles["options"] + PARTITIONED, "pinned_at": 1}
        return _sparse_operands(roles)

    def _outside_vmem(self) -> int:
        chip = self._chip
        return _VMEM + self.random.randrange(chip.vmem, 1 << 32, chip.row_bytes)

    def _sized(self, bits: int) -> int:
        """From 1 to below 2^``bits``. Half have any width, and the rest nearly the greatest."""
        width = self.random.choice([bits, self.random.randint(1, bits)])
        return self.random.randrange(1, 1 << width)

    def _flag(self) -> int:
        return self.random.choice([0, self._sized(32)])

    def _floats(self, count: int) -> np.ndarray:
        if self.random.random() < 0.1:
            return self._numpy.integers(0, 1 << 32, count, np.uint32)
        return self._numpy.normal(size=count).astype(np.float32)

    def _extents(self) -> tuple[int, list[int]]:
        """A length and counts, of which at most one is large."""
        counts = [self.random.choice([1, 1, 2, 3]) for _ in COUNTS]
        if self.random.random() < 0.6:
            return self._sized(7), counts
        counts = [1] * len(COUNTS)
        if self.random.random() < 0.4:
            return self._sized(13), counts
        counts[self.random.randrange(len(COUNTS))] = self._sized(9)
        return self._sized(2), counts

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
        window = window[_MARGIN:-_MARGIN] if space is Space.HBM else window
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
        operands = _side(_DESTINATION, *to) | (_side(_SOURCE, *source) if source else {})
        operands |= zip(COUNTS, (count for count, _ in region.loops[::-1]), strict=False)
        operands[Operand.DST_HI] += peer
        self._issue(name, operands | {Operand.LENGTH: region.length})
        if space is Space.HBM:
            starts = (region.offset_of((*x, 0)) for x in np.ndindex(region.shape[:-1]))
            self._written += [range(start, start + region.length) for start in starts]

    def _issue(
        self,
        name: str,
        operands: _Operands,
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
