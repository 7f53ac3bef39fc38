"""Random commands for the SparseCores."""

import random
from typing import NamedTuple

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    PARTITIONED,
    RECORD_BYTES,
    ROW_VECTORS,
    SCRATCH_UNIT,
    Combiner,
)
from tpugen.arch.units import round_up
from tpugen.models.memory import Region

_MOST_IDS = 24


class RandomSparse(NamedTuple):
    """``offsets`` are in HBM. ``regions`` has what it touches there, and whether it writes."""

    numbers: dict[str, int]
    offsets: dict[str, int]
    regions: list[tuple[Region, bool]]
    bags: bytes


class ScratchUnits(int):
    """The place of an update's records, within a core's share of HBM."""


def random_sparse(chip: Chip, r: random.Random, name: str, window: range, at: int) -> RandomSparse:
    """A job with its matrices in ``window``, and ``bags`` of at most 256 bytes to put ``at``."""
    vector, updates = chip.sparse.vector_bytes, name == "embed.update"
    each = 4 if updates else r.choice([2, 4])
    columns = r.randint(1, ROW_VECTORS * vector // each)
    lengths = {"table": columns * each, "squares": columns * each, "values": columns * 4}
    strides = {key: round_up(length, vector) for key, length in lengths.items()}
    room = chip.sparsecores * _MOST_IDS * RECORD_BYTES
    scratch = (window.stop - room) // SCRATCH_UNIT
    fits = scratch * SCRATCH_UNIT - window.start >= 3 * 2 * ROW_VECTORS * vector
    if partitioned := updates and chip.sparse_partitions and fits and r.random() < 0.5:
        window = range(window.start, scratch * SCRATCH_UNIT)
    part = len(window) // 3 // vector * vector
    rows, bags = (r.randint(1, min(part // strides[key], 12)) for key in ("table", "values"))
    counts = {"table": rows, "squares": rows, "values": bags}
    offsets = {key: window.start + part * n for n, key in enumerate(r.sample(list(lengths), 3))}
    regions = [
        (Region(start, lengths[key], [(counts[key], strides[key])]), updates != (key == "values"))
        for key, start in offsets.items()
    ]

    count = r.randint(0, _MOST_IDS)
    starts = [0, *sorted(r.randint(0, count) for _ in range(bags - 1))]
    ids = np.array([r.randrange(rows) for _ in range(_MOST_IDS)] + starts, np.int32)
    weights = np.array([r.uniform(-2, 2) for _ in range(_MOST_IDS)], np.float32)
    offsets |= {"weights": at, "ids": at + 96, "offsets": at + 192}
    options = r.choice(list(Combiner)) + BF16_TABLE * (each == 2)
    numbers = {"rows": rows, "columns": columns, "bags": bags, "count": count}
    numbers |= {"table_stride": strides["table"], "value_stride": strides["values"]}
    numbers |= {"options": options + ADAGRAD * (updates and r.random() < 0.5)}
    numbers |= {"rate": 0x3D00_0000 + r.getrandbits(24), "pinned": rows * (name == "embed.pin")}
    if partitioned:
        numbers["options"] += PARTITIONED
        numbers |= {"pinned": scratch, "pinned_at": r.randint(1, min(chip.sparse_partitions, 5))}
        regions.append((Region(window.stop, room, []), True))
    return RandomSparse(numbers, offsets, regions, weights.tobytes() + ids.tobytes())
