"""The SparseCores' commands."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Operand
from tpugen.arch.errors import HazardError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    COUNT_BITS,
    GROUP,
    PARTITIONED,
    PARTITIONED_BITS,
    RECORD_BYTES,
    ROLES,
    ROW_VECTORS,
    SCRATCH_UNIT,
    STRIDE_BITS,
    WINDOW,
    Combiner,
    SparseShape,
)
from tpugen.arch.units import ceil_div
from tpugen.models import embedding
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.trap import Trap


class _Job(SimpleNamespace):
    """A command's operands, each under the name of its role. ``length`` is a row's, in bytes."""

    def __init__(self, operands: Mapping[Operand, int]) -> None:
        for name, role in ROLES.items():
            words = [operands[Operand[operand.upper()]] for operand in role.operands]
            setattr(self, name, sum(word << 32 * index for index, word in enumerate(words)))
        self.combiner = self.options % 4
        self.dtype = np.dtype(ml_dtypes.bfloat16 if self.options & BF16_TABLE else np.float32)
        self.length = self.columns * self.dtype.itemsize


class SparseCores:
    """All of a chip's SparseCores, for one program. SPMEM starts unwritten.

    ``counters`` has the bytes that they move, and ``tiles`` each tile's lookups and fetches.
    """

    def __init__(self, shape: SparseShape, hbm: Memory, limit: int) -> None:
        self._shape, self._hbm, self._limit = shape, hbm, limit
        room = (shape.shards, shape.pin_vectors * shape.vector_bytes)
        self._pinned, self._is_pinned = np.zeros(room, np.uint8), np.zeros(room, bool)
        self._access = Access({})
        self.counters = {"sparse_read_bytes": 0, "sparse_write_bytes": 0}
        self.tiles: list[Counter[str]] = [Counter() for _ in range(shape.shards)]

    def run(self, command: str, operands: Mapping[Operand, int], access: Access) -> None:
        job, self._access = _Job(operands), access
        self._check(command, job)
        verbs = {"embed": self._look_up, "embed.update": self._update, "embed.pin": self._pin}
        verbs[command](job)

    def _check(self, command: str, job: _Job) -> None:
        shape, vector = self._shape, self._shape.vector_bytes
        pins = ceil_div(job.pinned, shape.shards) * ceil_div(job.length, vector)
        places = job.table | job.squares | job.values | job.table_stride | job.value_stride
        partitioned = job.options & PARTITIONED
        bad_pins = job.pinned > job.rows or job.pinned_at + pins > shape.pin_vectors
        if partitioned:
            many = job.pinned >> 31 or job.count >> PARTITIONED_BITS
            bad_pins = many or not 0 < job.pinned_at <= shape.partitions
        refusals = {
            Cause.ILLEGAL_INSTRUCTION: job.options >= 2 * PARTITIONED
            or (partitioned and not (shape.partitions and command == "embed.update"))
            or job.combiner > max(Combiner)
            or job.options & (BF16_TABLE if command == "embed.update" else ADAGRAD),
            Cause.BAD_EXTENT: not 0 < job.length <= ROW_VECTORS * vector
            or not 1 <= job.rows < 1 << 31
            or (job.bags | job.count) >> COUNT_BITS
            or (job.bags == 0 and command != "embed.pin")
            or (job.table_stride | job.value_stride) >> STRIDE_BITS
            or bad_pins,
            Cause.MISALIGNED_ADDRESS: places % vector
            or (job.ids | job.offsets) % 4
            or (job.combiner == Combiner.WEIGHTED and (job.ids - job.weights) % (4 * GROUP)),
        }
        for cause, applies in refusals.items():
            if applies:
                raise Trap(cause, Unit.SPARSE)

    def _pin(self, job: _Job) -> None:
        for id in range(job.pinned):
            self._fetched(id, job.length)
            place = self._place(job, id)
            self._pinned[place] = self._read(job.table + id * job.table_stride, job.length)
            self._is_pinned[place] = True

    def _look_up(self, job: _Job) -> None:
        ids, bags, scales = self._bags(job)
        windows = [deque[int](maxlen=WINDOW) for _ in self.tiles]
        rows = {}
        for id in ids.tolist():
            if id >= job.pinned and id not in (window := windows[self._tile(id)]):
                window.append(id)
                self._fetched(id, job.length)
            if id not in rows and id < job.pinned:
                if not self._is_pinned[self._place(job, id)].all():
                    raise HazardError(f"reads row {id} from SPMEM, where nothing has pinned it")
                rows[id] = self._pinned[self._place(job, id)]
            elif id not in rows:
                rows[id] = self._read(job.table + id * job.table_stride, job.length)
        gathered = np.array([rows[id] for id in ids.tolist()], np.uint8).reshape(-1, job.length)
        terms = gathered.view(job.dtype).astype(np.float32)
        sums = embedding.combine(terms, scales, bags, job.bags, self._tile(ids), len(self.tiles))
        self._write(job.values, sums, job.value_stride)
        self.counters["sparse_read_bytes"] += self._shape.cores * self._index_bytes(job)

    def _update(self, job: _Job) -> None:
        ids, bags, scales = self._bags(job)
        parts = self._deal(job, ids, bags, scales) if job.options & PARTITIONED else None
        values = {
            b: self._floats(job.values + b * job.value_stride, job) for b in set(bags.tolist())
        }
        terms = np.array([values[b] for b in bags.tolist()], np.float32).reshape(-1, job.columns)
        rows, slots = np.unique(ids, return_inverse=True)
        gradients = embedding.sum_in_order(terms, scales, slots, len(rows))
        rate = np.uint32(job.rate).view(np.float32)
        if len(rows) > 1 and job.table_stride < job.length:
            raise HazardError("updates rows of HBM that overlap, in no defined order")
        for id, gradient in zip(rows.tolist(), gradients, strict=True):
            if job.options & ADAGRAD:
                address = job.squares + id * job.table_stride
                squares, gradient = embedding.adagrad(self._floats(address, job), gradient)
                self._write(address, squares[None])
                self.counters["sparse_read_bytes"] += job.length
            address = job.table + id * job.table_stride
            self._write(address, embedding.apply(self._floats(address, job), gradient, rate)[None])
            self._fetched(id, job.length)
        cores = self._shape.cores
        scans = 2 * cores
        if parts is None:
            scans = sum(1 + max(self._passes(job, ids[ids % cores == n]), 1) for n in range(cores))
        reads = sum(self._passes(job, part) * len(part) * RECORD_BYTES for part in parts or ())
        self.counters["sparse_read_bytes"] += reads + scans * self._index_bytes(job)

    def _deal(
        self, job: _Job, ids: np.ndarray, bags: np.ndarray, scales: np.ndarray
    ) -> list[np.ndarray]:
        """Writes each SparseCore's records, and gives the ids of each of its partitions."""
        records = np.zeros(len(ids), [("id", "<u4"), ("scale", "<f4"), ("bag", "<u8")])
        records["id"], records["scale"] = ids, scales
        records["bag"] = job.values - Space.HBM.base + bags * job.value_stride
        homes, parts = self._shape.partition(ids, job.pinned_at), []
        for core in range(self._shape.cores):
            own = np.flatnonzero(ids % self._shape.cores == core)
            own = own[np.argsort(homes[own], kind="stable")]
            if len(own):
                offset = job.pinned * SCRATCH_UNIT + core * job.count * RECORD_BYTES
                self._write(Space.HBM.base + offset, records[own][None])
                parts += np.split(ids[own], np.flatnonzero(np.diff(homes[own])) + 1)
        return parts

    def _passes(self, job: _Job, ids: np.ndarray) -> int:
        """Those that one SparseCore makes over ``ids``. It counts the gradients that they read."""
        buckets: dict[tuple[int, int], list[int]] = {}
        for id in ids.tolist():
            buckets.setdefault((id % self._shape.shards, self._shape.bucket(id)), []).append(id)
        passes = 0
        for bucket in buckets.values():
            waiting, rounds = np.array(bucket), 0
            while len(waiting):
                summed = int((waiting == np.minimum.accumulate(waiting)).sum())
                self.counters["sparse_read_bytes"] += summed * job.length
                waiting, rounds = waiting[waiting != waiting.min()], rounds + 1
            passes = max(passes, rounds)
        return passes

    def _bags(self, job: _Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ids, and the bag and the scale of each."""
        starts = self._read(job.offsets, 4 * job.bags).view(np.uint32).astype(np.int64)
        bad = (np.diff(starts, prepend=0) < 0) | (starts > job.count * (np.arange(job.bags) > 0))
        if bad.any():
            raise Trap(Cause.BAD_OFFSET, Unit.SPARSE, int(starts[bad][0]))
        ids = self._read(job.ids, 4 * job.count).view(np.uint32).astype(np.int64)
        if (ids >= job.rows).any():
            raise Trap(Cause.BAD_ID, Unit.SPARSE, int(ids[ids >= job.rows][0]))
        for tile, count in Counter(self._tile(ids).tolist()).items():
            self.tiles[tile]["lookups"] += count

        sizes = np.diff(starts, append=job.count)
        scales = np.ones(job.count, np.float32)
        if job.combiner == Combiner.WEIGHTED:
            scales = self._read(job.weights, 4 * job.count).view(np.float32)
        elif job.combiner == Combiner.MEAN:
            scales = embedding.mean_scales(sizes)
        return ids, np.repeat(np.arange(job.bags), sizes), scales

    def _index_bytes(self, job: _Job) -> int:
        return 4 * (job.bags + job.count * (1 + (job.combiner == Combiner.WEIGHTED)))

    def _tile(self, id: Any) -> Any:
        """Tiles are numbered through the first SparseCore, then the second, and so on."""
        shape = self._shape
        return id % shape.cores * shape.tiles + id // shape.cores % shape.tiles

    def _fetched(self, id: int, length: int) -> None:
        self.tiles[self._tile(id)]["fetches"] += 1
        self.counters["sparse_read_bytes"] += length

    def _place(self, job: _Job, id: int) -> tuple[int, slice]:
        vector = self._shape.vector_bytes
        start = (job.pinned_at + id // self._shape.shards * ceil_div(job.length, vector)) * vector
        return self._tile(id), slice(start, start + job.length)

    def _region(self, address: int, length: int, *loops: tuple[int, int]) -> Region:
        region = Region(address - Space.HBM.base, length, loops)
        if not region.fits(self._limit):
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE, Unit.SPARSE)
        if not region.fits(self._hbm.capacity):
            raise Trap(Cause.AXI_ERROR, Unit.SPARSE)
        return region

    def _read(self, address: int, length: int) -> np.ndarray:
        if not length:
            return np.zeros(0, np.uint8)
        return self._hbm.read(self._region(address, length), self._access)

    def _floats(self, address: int, job: _Job) -> np.ndarray:
        return self._read(address, job.length).view(np.float32)

    def _write(self, address: int, rows: np.ndarray, stride: int = 0) -> None:
        region = self._region(address, rows[0].nbytes, (len(rows), stride))
        self._hbm.check_writable(region)
        # What it has just read was ordered by the same ticket.
        after = replace(self._access, clock=self._access.once_retired)
        self._hbm.write(region, rows.view(np.uint8), after)
        self.counters["sparse_write_bytes"] += rows.nbytes
