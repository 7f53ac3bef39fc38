"""A tile against the model's arithmetic. The bench plays its sequencer and its neighbours."""

from typing import Any

import cocotb
import numpy as np

from tpugen.arch.sparse import Combiner
from tpugen.rtl.sparsecore.layouts import Kind, Verb
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.sparse_case import SparseCase
from tpugen.testbench.stimulus import float_pairs
from tpugen.testbench.streams import StreamDriver, StreamMonitor, assert_back_to_back


class _Tile:
    """The chain's last tile, which may also pass its sums on."""

    def __init__(self, bench: Bench, case: SparseCase, *, tail: bool) -> None:
        self._bench, self._case = bench, case
        self.number = range(case.shape.shards - 1, case.shape.shards)
        case.tiles[:] = self.number.start
        bench.agents.clear()
        bench.drive(job=case.job, tail=tail)
        case.port().serve_reads("read")
        self.tokens, self.finished = StreamDriver(bench, "tokens"), bench.pulses("finished")
        self.downstream = StreamMonitor(bench, "downstream")
        StreamMonitor(bench, "writes", self._write)
        self.events: list[Any] = []
        bench.agents.append(lambda: self.events.append(bench.read("events")))

    def _write(self, vector: dict[str, int]) -> None:
        data = vector["data"].to_bytes(self._case.shape.vector_bytes, "little")
        self._case.memory[vector["address"] :][: vector["last"] + 1] = list(
            data[: vector["last"] + 1]
        )

    def scan(self) -> None:
        case = self._case
        for bag in range(len(case.sizes)):
            address, mine = case.at["values"] + 2 * case.stride * bag, case.bags == bag
            for id, scale in zip(case.ids[mine], case.scales[mine], strict=True):
                self.tokens.queue.append({"id": id, "scale": scale.tobytes(), "bag": address})
            self.tokens.queue += [{"kind": Kind.BAG_END, "bag": address}] * (
                case.verb is Verb.LOOKUP
            )

    async def finish(self) -> None:
        self.tokens.queue.append({"kind": Kind.END})
        await self._bench.until(lambda: self.finished)
        assert sum(event["lookups"] for event in self.events) == len(self._case.ids)


async def _look_up(bench: Bench, case: SparseCase, upstream: np.ndarray | None = None) -> _Tile:
    tile = _Tile(bench, case, tail=(tail := bench.random.random() < 0.5))
    if upstream is None:
        upstream = bench.numpy.normal(size=(len(case.sizes), case.columns)).astype(np.float32)
    StreamDriver(bench, "upstream", case.vectors(upstream))
    tile.scan()
    await tile.finish()
    before, sums = case.expected.copy(), case.lookup(tile.number, upstream)
    case.expected = case.expected if tail else before
    case.check(tile.downstream.items, None if tail else sums)
    return tile


@scenario
async def lookups_match_the_model(bench: Bench) -> None:
    for _ in range(5):
        await _look_up(bench, SparseCase(bench, Verb.LOOKUP))


@scenario
async def takes_a_vector_per_cycle(bench: Bench) -> None:
    """Of twice the lanes in bf16, whether a row comes from HBM or from the window."""
    for bf16 in (False, True):
        columns, ids = 4 * bench.chip.sparse.lanes * (1 + bf16), np.arange(40) % 25
        case = SparseCase(bench, Verb.LOOKUP, bf16=bf16, columns=columns, sizes=[10] * 4, ids=ids)
        events = (await _look_up(bench, case)).events
        assert sum(event["fetches"] for event in events) == 25
        if not bench.stall:
            assert_back_to_back([now for now, event in enumerate(events) if event["busy"]])


@scenario
async def updates_take_passes_until_no_id_is_put_off(bench: Bench) -> None:
    """Here the tile gets every id, so neighbours share a bucket."""
    for _ in range(2):
        case = SparseCase(bench, Verb.UPDATE)
        tile, verdicts = _Tile(bench, case, tail=False), [1]
        bench.agents.append(lambda v=verdicts: v.extend([bench.get("again")] * bench.get("swept")))
        tile.tokens.queue.append({"kind": Kind.CLEAR})
        while verdicts[-1]:
            tile.scan()
            tile.tokens.queue.append({"kind": Kind.SWEEP})
            heard = len(verdicts)
            await bench.until(lambda v=verdicts, heard=heard: len(v) > heard)
        await tile.finish()
        case.update(tile.number)
        case.check(tile.downstream.items)
        crowds = np.bincount(case.shape.bucket(np.unique(case.ids)), minlength=1)
        assert len(verdicts) - 1 == max(crowds.max(), 1)


@cocotb.test()
async def products_overflow_and_underflow_as_in_the_model(dut: Any) -> None:
    """Each bag is one row, times a weight that is hard to multiply that row's elements by."""
    bench = Bench(dut)
    await bench.reset()
    count, lanes = 44, bench.chip.sparse.lanes
    for bf16 in (False, True):
        elements, weights = (x.view(np.float32) for x in float_pairs(bench.numpy, count))
        rows = np.stack([np.roll(elements, n // 2) for n in range(lanes * (1 + bf16))], axis=1)
        shape = {
            "rows": 2 * count,
            "columns": rows.shape[1],
            "sizes": [1] * count,
            "ids": range(count),
        }
        with np.errstate(all="ignore"):
            values = {
                "table": np.resize(rows, (2 * count, rows.shape[1])),
                "weights": weights,
                "combiner": Combiner.WEIGHTED,
            }
            case = SparseCase(bench, Verb.LOOKUP, bf16=bf16, **shape, **values)
        await _look_up(bench, case, upstream=np.zeros(rows.shape, np.float32))
