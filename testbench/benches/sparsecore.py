"""One SparseCore, at any place in the chain, against the model's arithmetic."""

from typing import Any

import cocotb
import numpy as np

from tpugen.arch.faults import Cause
from tpugen.arch.sparse import Combiner
from tpugen.rtl.sparsecore.layouts import Verb
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_memory import RowMemory
from tpugen.testbench.sparse_case import SparseCase
from tpugen.testbench.streams import StreamDriver, StreamMonitor


async def _start(bench: Bench, case: SparseCase, index: int, **changes: int) -> RowMemory:
    """``changes`` are to the fields of the job."""
    bench.agents.clear()
    port = case.port()
    reads, writes = port.serve_reads("hbm_read"), port.serve_writes("hbm_write")
    counted = {"read_bytes": 0, "write_bytes": 0}

    def count() -> None:
        """The event port tells of each request a cycle later."""
        for (name, told), requests in zip(counted.items(), (reads, writes), strict=True):
            counted[name] = told + bench.read("events")[name]
            spans = (item.get("span", item) for item in requests.items)
            assert counted[name] == sum(span["last"] - span["first"] + 1 for span in spans)

    bench.agents.insert(0, count)
    bench.drive(job=case.job | changes, index=index, start=1)
    await bench.cycles()
    bench.drive(start=0)
    return port


@scenario
async def its_share_matches_the_model(bench: Bench) -> None:
    shape = bench.chip.sparse
    for verb, index in (
        *((Verb.LOOKUP, index) for index in (0, shape.cores // 2, shape.cores - 1)),
        (Verb.UPDATE, bench.random.randrange(shape.cores)),
    ):
        case, sums = SparseCase(bench, verb), None
        await _start(bench, case, index)
        tiles = range(index * shape.tiles, (index + 1) * shape.tiles)
        downstream, done = StreamMonitor(bench, "downstream"), bench.pulses("done")
        if verb is Verb.UPDATE:
            case.update(tiles)
        elif index:
            upstream = bench.numpy.normal(size=(len(case.sizes), case.columns)).astype(np.float32)
            StreamDriver(bench, "upstream", case.vectors(upstream))
            sums = case.lookup(tiles, upstream)
        else:
            sums = case.lookup(tiles)
        await bench.until(done.__len__)
        case.check(downstream.items, None if tiles.stop == shape.shards else sums)


@scenario
async def an_update_is_sorted_into_partitions(bench: Bench) -> None:
    """Its ids lie in several blocks, and some share a bucket. Few partitions stay empty."""
    shape = bench.chip.sparse
    for count in {min(n, shape.partitions) for n in (1, 7)} - {0}:
        index, block = bench.random.randrange(shape.cores), shape.shards * shape.buckets
        ids = bench.numpy.integers(0, 9, 60) * block + bench.numpy.integers(0, 3, 60) * shape.cores
        case = SparseCase(bench, Verb.UPDATE, sizes=[25, 0, 35], ids=ids + index, rows=9 * block)
        case.partition(count, index)
        await _start(bench, case, index)
        await bench.until(bench.pulses("done").__len__)
        case.update(range(index * shape.tiles, (index + 1) * shape.tiles))
        case.check([])


@cocotb.test()
async def reads_wait_for_a_tile_that_has_all_the_ids(dut: Any) -> None:
    """It is slower than they are, so the queues of ids, weights and records all fill."""
    bench = Bench(dut)
    shape, tiles = bench.chip.sparse, range(bench.chip.sparse.tiles)
    for verb in (Verb.LOOKUP, Verb.UPDATE):
        await bench.reset()
        ids = bench.numpy.integers(0, 2, 240) * shape.shards
        fixed = {"combiner": Combiner.WEIGHTED, "columns": 2 * shape.lanes, "rows": 512}
        case = SparseCase(bench, verb, sizes=[120, 120], ids=ids, **fixed)
        if verb is Verb.UPDATE and shape.partitions:
            case.partition(1, 0)
        await _start(bench, case, 0)
        downstream = StreamMonitor(bench, "downstream")
        await bench.until(bench.pulses("done").__len__)
        sums = case.lookup(tiles) if verb is Verb.LOOKUP else case.update(tiles)
        case.check(downstream.items, sums if shape.cores > 1 else None)


@scenario
async def a_bad_id_stops_an_update_before_it_writes(bench: Bench) -> None:
    bad = bench.random.choice([96, 1 << 31])
    case = SparseCase(bench, Verb.UPDATE, sizes=[20, 9], ids=[*range(28), bad])
    await _start(bench, case, bench.random.randrange(case.shape.cores))
    await bench.until(lambda: bench.get("trouble"))
    await bench.cycles(300)
    assert bench.read("trouble") == {"cause": Cause.BAD_ID, "value": bad}
    case.check([])


@scenario
async def a_failed_read_is_a_fault(bench: Bench) -> None:
    for name in ("offsets", "ids", "weights", "table"):
        case = SparseCase(bench, Verb.LOOKUP, sizes=[1], ids=[0], combiner=Combiner.WEIGHTED)
        port = await _start(bench, case, 0)
        port.failing.add(case.at[name] // case.shape.row_bytes)
        await bench.until(lambda: bench.get("trouble"), limit=1000)
        assert bench.read("trouble")["cause"] == Cause.AXI_ERROR
        await bench.reset()


@cocotb.test()
async def bad_offsets_and_addresses_are_faults(dut: Any) -> None:
    bench = Bench(dut)
    last = bench.chip.sparsecores - 1

    async def fails(case: SparseCase, cause: Cause, value: int = 0, **changes: int) -> None:
        await bench.reset()
        port = await _start(bench, case, last, **changes)
        StreamDriver(bench, "upstream", [0] * 4)
        done = bench.pulses("done")
        if cause is Cause.AXI_ERROR:
            port.failing.add(case.at["values"] // case.shape.row_bytes)
        await bench.until(lambda: bench.get("trouble"), limit=500)
        await bench.cycles(20)
        assert bench.read("trouble") == {"cause": cause, "value": value} and not done, changes

    def small() -> SparseCase:
        shape = {"sizes": [1, 1, 1], "ids": [last] * 3, "columns": 1}
        return SparseCase(bench, Verb.LOOKUP, combiner=Combiner.WEIGHTED, **shape)

    for starts, bad in (([1, 1, 2], 1), ([0, 2, 1], 1), ([0, 1, 4], 4)):
        case = small()
        case.memory[case.at["offsets"] :][:12] = np.array(starts, np.uint32).view(np.uint8)
        await fails(case, Cause.BAD_OFFSET, bad)
    for name in ("offsets", "ids", "weights", "table", "values"):
        case = small()
        limit = len(case.memory) // 4096 * 4096
        skew = case.at[name] % 16
        await fails(case, Cause.ADDRESS_OUT_OF_RANGE, limit=limit, **{name: limit + skew})
    await fails(small(), Cause.BAD_ID, last, rows=last)
    await fails(small(), Cause.AXI_ERROR)
