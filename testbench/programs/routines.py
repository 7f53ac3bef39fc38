"""Random routines for the vector unit, drawn from its instruction set's declaration."""

import random
from dataclasses import dataclass, replace

from tpugen.arch.chip import Chip
from tpugen.arch.units import ceil_div, round_up
from tpugen.arch.vector import (
    REGISTERS_PER_ALU,
    TABLE_ENTRIES,
    Alu,
    Bundle,
    Cross,
    Op,
    Packing,
    Source,
    Transfer,
    encode_bundle,
    legal_ops,
)
from tpugen.arch.widths import register_rows, vector_ops
from tpugen.models.memory import Region


@dataclass(frozen=True)
class RandomRoutine:
    """``regions`` has, for each base, all that the routine may touch and whether it writes."""

    code: bytes
    rows: int
    columns: int
    lanes: int
    regions: list[tuple[Region, bool]]


def random_routine(chip: Chip, source: random.Random, reads: range, writes: range) -> RandomRoutine:
    """It reads VMEM within ``reads``, and writes within ``writes``."""
    while True:
        whole = register_rows(chip)
        rows = source.choice([1, whole - 1, whole, whole + 1, source.randint(1, 5 * whole // 2)])
        columns = source.choice([1, chip.size, source.randint(1, 3 * chip.size)])
        half = len(writes) // 2 // chip.row_bytes * chip.row_bytes
        windows = [reads] * 4 + [writes[:half], writes[half:]]
        streams = [_stream(chip, source, base, w, rows, columns) for base, w in enumerate(windows)]
        if len(placed := [s for s in streams if s]) == len(windows):
            break
    bundles = _bundles(chip, source, [transfer for transfer, _ in placed])
    lanes = source.choice([0, 0, source.randint(1, chip.size)])
    regions = [(region, base >= 4) for base, (_, region) in enumerate(placed)]
    return RandomRoutine(b"".join(map(encode_bundle, bundles)), rows, columns, lanes, regions)


def cross_lane_routines(
    chip: Chip, source: random.Random, reads: range, writes: range
) -> list[RandomRoutine]:
    """One that fills the cross-lane unit with a tile or a table, and one that uses it."""
    rows, columns = source.randint(1, chip.size), source.randint(1, chip.size)
    words, move = Transfer(Packing.WORD, 0, row_stride=4), Alu(Op.OR, b=Source.LOAD0)
    steps = [(Cross.PUSH, words, rows, columns), (Cross.POP, Transfer(), columns, rows)]
    if TABLE_ENTRIES * chip.size <= len(reads) and source.random() < 0.3:
        entries = Transfer(Packing.SIGNED_BYTE, single=1, row_stride=1)
        steps = [(Cross.FILL, entries, TABLE_ENTRIES, 1), (Cross.LOOKUP, words, rows, columns)]
    start = source.choice(writes[: len(writes) - chip.size * chip.row_bytes + 1 : chip.row_bytes])
    regions = [(Region(reads.start, len(reads)), False)]
    regions += [(Region(start, chip.size * chip.row_bytes), True)]
    stores = (Transfer(), replace(words, base=1))
    return [
        RandomRoutine(encode_bundle(bundle), m, n, 0, regions)
        for (cross, load, m, n), store in zip(steps, stores, strict=True)
        for bundle in [Bundle(1, 1, 1, load0=load, cross=cross, alu0=move, store=store)]
    ]


def _stream(
    chip: Chip, source: random.Random, base: int, window: range, rows: int, columns: int
) -> tuple[Transfer, Region] | None:
    packing = source.choice([*list(Packing)[1:], Packing.HIGH_HALF, Packing.WORD])
    each, passes = packing.bytes, ceil_div(columns, chip.size)
    strides = [each * (passes + source.randint(0, 1)), each]
    if source.random() < 0.3:  # passes go down, and rows across
        strides = [each, each * rows]
    if base < 4 and source.random() < 0.2:
        strides[source.randrange(2)] = 0
    length = ((rows - 1) * strides[0] + (passes - 1) * strides[1] + each) * chip.size
    starts = range(
        round_up(window.start, each * chip.size), window.stop - length + 1, each * chip.size
    )
    transfer = Transfer(packing, base, source.random() < 0.2, *strides)
    return (transfer, Region(source.choice(starts), length)) if starts else None


def _bundles(chip: Chip, source: random.Random, transfers: list[Transfer]) -> list[Bundle]:
    count, written = source.randint(2, 6), list[int]()
    first = source.randrange(count)
    last = source.randrange(first, count) if source.random() < 0.9 else None
    stores = {count - 1: transfers[4], source.randrange(count - 1): transfers[5]}

    def operand() -> int:
        return source.choice(
            [source.choice(list(Source)), Source.LOAD0, Source.LOAD1, *written[-3:]]
        )

    bundles = []
    for index in range(count):
        alus, before = [], list(written)
        operands, c = [(operand(), operand()) for _ in range(2)], operand()
        for n, (a, b) in enumerate(operands):
            register = source.choice([0, 1, REGISTERS_PER_ALU - 1])
            masked = REGISTERS_PER_ALU * n + register in before and source.random() < 0.5
            op = source.choice(legal_ops(n, vector_ops(chip)))
            alus.append(Alu(op, a, b, source.random() < 0.8, register, masked))
            written += [REGISTERS_PER_ALU * n + register] * alus[-1].writes
        bundle = Bundle(
            ends_routine=index == count - 1,
            load0=source.choice([*transfers[:4], Transfer()]),
            load1=source.choice([*transfers[:4], Transfer()]),
            cross=source.choice([Cross.NONE, Cross.NONE, Cross.ROTATE, Cross.BROADCAST]),
            amount=source.randrange(256),
            alu0=alus[0],
            alu1=alus[1],
            c=c,
            store=stores.get(index, Transfer()),
            stored_alu=source.randrange(2),
            immediate0=source.getrandbits(32),
            immediate1=source.choice([source.randrange(40), 0x3FC0_0000]),
        )
        bundles.append(
            bundle
            if last is None
            else replace(bundle, starts_loop=index == first, ends_loop=index == last)
        )
    return bundles
