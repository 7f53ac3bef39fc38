"""Programs whose operands use all their bits, which those of ``generator`` have no room for."""

from collections.abc import Sequence
from dataclasses import replace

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
    PARTITIONED,
    ROW_VECTORS,
    SCRATCH_UNIT,
    STRIDE_BITS,
    Combiner,
)
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import (
    REGISTERS_PER_ALU,
    Alu,
    Bundle,
    Op,
    Packing,
    Source,
    Transfer,
    legal_ops,
)
from tpugen.arch.widths import commands_of, vector_ops
from tpugen.models.memory import Region
from tpugen.testbench.programs.script import (
    HBM,
    MARGIN,
    VMEM,
    ExtremeProgram,
    Operands,
    Script,
    sparse_operands,
)
from tpugen.testbench.stimulus import float_pairs

_SWEEPS = 3  # in each program. Programs of consecutive seeds take the operations in turn.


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


def _wait(queue: Queue) -> str:
    return "wait.send" if queue is Queue.SEND else f"wait {queue.name},"


class _Writer(Script):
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
        operands = {x: VMEM + at for x, at in zip(ADDRESSES, offsets, strict=False)}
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

        def matrix(names: Sequence[Operand], lines: int, length: int, *, writes: bool) -> Operands:
            region = self._spread(Space.VMEM, length, [lines, batch], chip.row_bytes, writes=writes)
            strides = [stride for _, stride in region.loops[::-1]]
            return dict(zip(names, [VMEM + region.offset, *strides], strict=False))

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
        sources: list[int] = [*[Source.LOAD0, Source.LOAD1] * 4, *Source]
        bundles = []
        for _ in range(r.randint(2, 6)):
            ops = [r.choice(legal_ops(n, vector_ops(chip))) for n in range(2)]
            alus = [
                Alu(op, r.choice(sources), r.choice(sources), 1, r.randrange(REGISTERS_PER_ALU))
                for op in ops
            ]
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
        operands = {ADDRESSES[base]: VMEM + at for base, at in zip(bases, starts, strict=True)}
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
            self._placed.append((at := r.randrange(MARGIN, HBM - MARGIN, 16), array.tobytes()))
            roles[name] = HBM + at
        used = sorted({*ids.tolist(), *range(pinned)})
        for name, lines, step, length in (
            ("table", used, stride, columns * each),
            ("squares", used, stride, columns * each),
            ("values", range(bags), value_stride, columns * 4),
        ):
            first = self._far(step * (lines[-1] + 1)).offset // vector * vector
            roles[name] = HBM + first
            for at in (first + step * line for line in lines):
                self._placed.append((at, self._floats(columns).tobytes()[:length]))
                self._written.append(range(at, at + length))
        roles["options"] = r.choice(list(Combiner)) + BF16_TABLE * (each == 2)
        if pinned:
            room = shape.pin_vectors - ceil_div(pinned, shape.shards) * ROW_VECTORS
            roles |= {"pinned": pinned, "pinned_at": r.randint(0, room)}
            self._issue("embed.pin", sparse_operands(roles))
        roles["options"] += ADAGRAD * updates * r.randrange(2)
        if updates and r.random() < 0.6:
            roles["options"] += PARTITIONED
            roles["pinned"] = self._far(1 << 16).offset // SCRATCH_UNIT
            roles["pinned_at"] = self._sized(shape.partitions.bit_length() - 1) + 1
        self._issue("embed.update" if updates else "embed", sparse_operands(roles))

    def flood(self, number: int) -> None:
        """Small commands, of the kind of that number, fill their queue behind a long load."""
        r, inbox = self.random, self.random.randrange(INBOXES)
        block = {Operand.M: 1, Operand.N: 1, Operand.ACC: 0}
        product = block | {Operand.K: 1, Operand.SRC: VMEM, Operand.WEIGHTS: VMEM}
        self._issue("matmul", product, types := [self._chip.dtypes[0].name] * 2)
        peer = {
            "core": self._core,
            "inbox": inbox,
            "chip": NEIGHBOUR + r.randrange(self._chip.links),
        }
        high = sum(peer[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        pin = {"rows": 1, "columns": 1, "table": HBM}
        routine = {Operand.ROUTINE: self._routine([Bundle(ends_routine=1)])}
        kinds = [
            ("load.zero", {Operand.DST: VMEM, Operand.LENGTH: 1}),
            ("store.zero", {Operand.DST: Space.CMEM.base, Operand.LENGTH: 1}),
            ("matmul", product),
            ("drain", block | {Operand.DST: VMEM}),
            ("vector", block | routine),
            ("signal", {}),
            ("embed.pin", sparse_operands(pin)),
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
