"""A random embedding job, as each of the SparseCore benches needs it."""

from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    ROW_VECTORS,
    SCRATCH_UNIT,
    Combiner,
)
from tpugen.arch.units import round_up
from tpugen.models import embedding
from tpugen.rtl.sparsecore.layouts import Verb
from tpugen.testbench.bench import Bench
from tpugen.testbench.row_memory import RowMemory

_ROWS, _INDEX_BYTES = 96, 1024


class SparseCase:
    """Bags of a small table in ``memory``, and what a job must leave there in ``expected``.

    A block that holds only some tiles passes their numbers to :meth:`lookup` or :meth:`update`.
    """

    def __init__(self, bench: Bench, verb: Verb, **fixed: Any) -> None:
        self.shape, self.verb, random = bench.chip.sparse, verb, bench.random
        self._bench, self.stride = bench, ROW_VECTORS * self.shape.vector_bytes
        self.bf16 = fixed.get("bf16", verb is Verb.LOOKUP and random.random() < 0.4)
        self.adagrad = verb is Verb.UPDATE and random.random() < 0.6
        self.combiner = fixed.get("combiner", random.choice(list(Combiner)))
        self.rate = np.float32(random.uniform(-1, 1))
        self._count, self._partitions = fixed.get("rows", _ROWS), {}
        most = self.stride // (2 if self.bf16 else 4)
        self.columns = fixed.get("columns", random.choice([1, most, random.randint(1, most)]))
        self.sizes = np.array(fixed.get("sizes", [random.choice([0, 1, 3, 14]) for _ in range(5)]))
        self.ids = np.array(fixed.get("ids", bench.numpy.zipf(1.1, self.sizes.sum()) % _ROWS))
        self.bags = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.tiles = self.ids % self.shape.cores * self.shape.tiles
        self.tiles += self.ids // self.shape.cores % self.shape.tiles

        weights = bench.numpy.normal(size=len(self.ids)).astype(np.float32)
        weights = fixed.get("weights", weights)
        self.scales = {
            Combiner.SUM: np.ones_like(weights),
            Combiner.MEAN: embedding.mean_scales(self.sizes),
            Combiner.WEIGHTED: weights,
        }[self.combiner]
        skew, matrix = 4 * random.randrange(4), self._count * self.stride
        self.at = {"offsets": 4, "ids": _INDEX_BYTES + skew, "weights": 2 * _INDEX_BYTES + skew}
        self.at |= {n: 4096 + i * matrix for i, n in enumerate(("table", "squares", "values"))}
        floats = np.abs(bench.numpy.normal(size=1024 + 3 * matrix // 4)).astype(np.float32)
        self.expected = floats.view(np.uint8)
        dtype = ml_dtypes.bfloat16 if self.bf16 else np.float32
        table = self._rows("table", dtype, self.stride)
        table[...] = fixed.get("table", bench.numpy.normal(size=table.shape))
        self._table = table
        starts = np.cumsum(self.sizes) - self.sizes
        for name, array in (("offsets", starts), ("ids", self.ids), ("weights", weights)):
            raw = array.astype(np.float32 if name == "weights" else np.int32).view(np.uint8)
            self.expected[self.at[name] :][: len(raw)] = raw
        self.memory = self.expected.copy()

    @property
    def job(self) -> dict[str, Any]:
        """What the hub would make of :attr:`command`."""
        flags = {"bf16": self.bf16, "adagrad": self.adagrad, "limit": len(self.memory)}
        flags |= {c.name.lower(): self.combiner is c for c in (Combiner.MEAN, Combiner.WEIGHTED)}
        return self._shared | self.at | flags | {"last_byte": self._table[0].nbytes - 1}

    @property
    def command(self) -> dict[str, Any]:
        options = self.combiner + BF16_TABLE * self.bf16 + ADAGRAD * self.adagrad
        addresses = {name: Space.HBM.base + offset for name, offset in self.at.items()}
        return self._shared | addresses | {"columns": self.columns, "options": options}

    def port(self) -> RowMemory:
        """One more way into ``memory``, with a latency of its own."""
        port = RowMemory(self._bench, self.memory[:0], latency=self._bench.random.randint(5, 40))
        port.bytes = self.memory
        return port

    def lookup(self, tiles: range, upstream: np.ndarray | None = None) -> np.ndarray:
        """The sums that leave ``tiles``. They are expected in memory if the chain ends there."""
        sums = np.full((len(self.sizes), self.columns), -0.0, np.float32)
        sums = sums if upstream is None else upstream
        for mine in (self.tiles == tile for tile in tiles):
            rows = self._table[self.ids[mine]].astype(np.float32)
            part = embedding.sum_in_order(rows, self.scales[mine], self.bags[mine], len(sums))
            sums = embedding.add(sums, part)
        if tiles.stop == self.shape.shards:
            self._rows("values", np.float32, 2 * self.stride)[: len(sums)] = sums
        return sums

    def update(self, tiles: range) -> None:
        mine = np.isin(self.tiles, tiles)
        rows, slots = np.unique(self.ids[mine], return_inverse=True)
        values = self._rows("values", np.float32, 2 * self.stride)[self.bags[mine]]
        steps = embedding.sum_in_order(values, self.scales[mine], slots, len(rows))
        if self.adagrad:
            squares = self._rows("squares", np.float32, self.stride)
            squares[rows], steps = embedding.adagrad(squares[rows], steps)
        self._table[rows] = embedding.apply(self._table[rows], steps, self.rate)

    def partition(self, count: int, core: int) -> None:
        """Has the update use so many partitions. All ids must be that SparseCore's."""
        place = self.at["values"] + round_up(2 * self.stride * len(self.sizes), SCRATCH_UNIT)
        self._partitions = {"pinned": place // SCRATCH_UNIT, "pinned_at": count}
        bags = self.at["values"] + 2 * self.stride * self.bags
        words = np.stack([self.ids, self.scales.view(np.uint32), bags, 0 * bags], 1)
        records = words[np.argsort(self.shape.partition(self.ids, count), kind="stable")]
        raw = records.astype(np.uint32).view(np.uint8).ravel()
        self.expected[place + core * len(raw) :][: len(raw)] = raw

    def vectors(self, sums: np.ndarray) -> list[bytes]:
        """``sums`` as the chain carries them, less the lanes past the last column."""
        lanes = self.shape.lanes
        return [row[at : at + lanes].tobytes() for row in sums for at in range(0, len(row), lanes)]

    def check(self, passed_on: list[int], sums: np.ndarray | None = None) -> None:
        """Checks memory, and that the chain has ``passed_on`` the ``sums``, or else nothing."""
        wrong = np.flatnonzero(self.memory != self.expected)
        assert not len(wrong), f"HBM differs at {wrong[:8]}, for {self.command}"
        vectors = [] if sums is None else self.vectors(sums)
        for got, want in zip(passed_on, vectors, strict=True):
            assert got.to_bytes(self.shape.vector_bytes, "little").startswith(want), self.command

    @property
    def _shared(self) -> dict[str, Any]:
        counts = {"rows": self._count, "bags": len(self.sizes), "count": len(self.ids)}
        strides = {"table_stride": self.stride, "value_stride": 2 * self.stride}
        return (
            counts | strides | self._partitions | {"verb": self.verb, "rate": self.rate.tobytes()}
        )

    def _rows(self, name: str, dtype: Any, stride: int) -> np.ndarray:
        area = self.expected[self.at[name] :][: self._count * self.stride]
        return area.reshape(-1, stride).view(dtype)[:, : self.columns]
