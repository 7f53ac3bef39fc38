"""The DMA engine against the model's copies."""

from typing import Any

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Queue, reach
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.models import dma
from tpugen.models.memory import Access, Memory, Region
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.engine_watch import EngineWatch
from tpugen.testbench.row_memory import RowMemory
from tpugen.testbench.streams import StreamDriver, assert_back_to_back


class _Engine:
    """Runs commands on the block and on the model. Every memory has 256 rows."""

    def __init__(self, bench: Bench, slow: Space = Space.HBM) -> None:
        self._bench, self.capacity = bench, 256 * bench.chip.port_bytes
        self.sources, self.destinations = reach(Queue.LOAD, bench.chip.spaces)
        bench.drive(capacities=[self.capacity] * len(Space))
        self.memories, self._golden = {}, {}
        for space in Space:
            contents = bench.numpy.integers(0, 256, self.capacity, np.uint8)
            latency = 40 if space is slow else 1 + 3 * space
            self.memories[space] = RowMemory(bench, contents, latency=latency)
            self._golden[space] = Memory(space, self.capacity)
            self._golden[space].write(Region(0, self.capacity), contents, Access({}))
        for space in self.sources:
            self.memories[space].serve_reads(f"read_{space.name.lower()}")
        self.writes = {
            s: self.memories[s].serve_writes(f"write_{s.name.lower()}") for s in self.destinations
        }
        self._commands = StreamDriver(bench, "engine_commands")
        self._landed: list[tuple[Space, Region, np.ndarray]] = []
        self.done, self._watch = 0, EngineWatch(bench, "engine")
        # First in line, so that it sees memory as it was when the engine claimed to be done.
        bench.agents.insert(0, self._check_done)

    def send(self, source: dma.Side | None, destination: dma.Side, pc: int = 0) -> None:
        def side(space: Space, region: Region) -> dict[str, Any]:
            strides = [stride for _, stride in region.loops[::-1]]
            return {"space": space, "offset": region.offset, "strides": strides}

        region = destination[1]
        counts = [count for count, _ in region.loops[::-1]] + [1] * (3 - len(region.loops))
        command = {"destination": side(*destination), "length": region.length, "counts": counts}
        command |= {"source": side(*source)} if source else {"zero": 1}
        self._commands.queue.append(command | {"pc": pc})

    def copy(self, source: dma.Side | None, destination: dma.Side) -> None:
        self.send(source, destination)
        limits = dict.fromkeys(Space, self.capacity)
        dma.copy(source, destination, self._golden, limits, Access({}), Unit.LOAD)
        space, region = destination
        self._landed.append((space, region, region.view(self._golden[space].bytes).copy()))

    async def finish(self) -> None:
        await self._bench.until(lambda: self.done == len(self._landed))
        for space in Space:
            wrong = np.flatnonzero(self.memories[space].bytes != self._golden[space].bytes)
            assert not len(wrong), f"{space.name} differs at {wrong[:8]}"
        assert self._watch.moving == sum(len(port.items) for port in self.writes.values())
        assert self._watch.stalls == {Stall.MEMORY}
        self._watch.assert_idle()

    def _check_done(self) -> None:
        if self._bench.get("engine_done"):
            space, region, expected = self._landed[self.done]
            assert (region.view(self.memories[space].bytes) == expected).all(), f"{region} is wrong"
            self.done += 1


def _region(bench: Bench, window: range, length: int, counts: list[int]) -> Region | None:
    loops, span = [], length
    for count in counts:
        stride = span + bench.random.choice([0, bench.random.randrange(bench.chip.port_bytes)])
        loops.insert(0, (count, stride * bench.random.choice([1, 1, -1])))
        span += (count - 1) * stride
    if span > len(window):
        return None
    start = window.start + bench.random.randint(0, len(window) - span)
    return Region(start - Region(0, length, loops).bounds[0], length, loops)


@scenario
async def strided_copies_match_the_model(bench: Bench) -> None:
    engine, random, row = _Engine(bench), bench.random, bench.chip.port_bytes
    half, slot = engine.capacity // 2, engine.capacity // 8
    for _ in range(12):
        # Four commands in flight at once, each into its own part of the second half.
        for start in range(half, engine.capacity, slot):
            source = destination = None
            while not (source and destination):
                length = random.choice([1, row - 1, row, row + 1, random.randint(1, 6 * row)])
                counts = [random.choice([1, 1, 2, 3]) for _ in range(3)]
                source = _region(bench, range(half), length, counts)
                destination = _region(bench, range(start, start + slot), length, counts)
            reading = (random.choice(engine.sources), source) if random.random() < 0.85 else None
            engine.copy(reading, (random.choice(engine.destinations), destination))
        await engine.finish()


@scenario
async def moves_a_row_per_cycle(bench: Bench) -> None:
    """Through 40 cycles of latency: a misaligned run, whole rows, and short runs that move down."""
    engine, row = _Engine(bench), bench.chip.port_bytes
    rows = [(60, row)]
    for source, destination in (
        (Region(3, 100 * row), Region(5, 100 * row)),
        (Region(0, row, [(60, 2 * row)]), Region(104 * row, row, rows)),
        (Region(9, 3, rows), Region(170 * row + 1, 3, rows)),
    ):
        engine.copy((Space.HBM, source), (Space.VMEM, destination))
    await engine.finish()
    if not bench.stall:
        assert_back_to_back(engine.writes[Space.VMEM].times)


async def _expect_fault(
    bench: Bench, engine: _Engine, bad: tuple[Region, Region], cause: Cause
) -> None:
    """The command before the bad one finishes, and the one after it writes nothing."""
    engine.copy((Space.HBM, Region(0, 40)), (Space.SMEM, Region(1, 40)))
    engine.send((Space.HBM, bad[0]), (Space.VMEM, bad[1]), pc=0x124)
    engine.send(None, (Space.IMEM, Region(0, 8)))
    await bench.cycles()
    await bench.until(lambda: bench.get("engine_fault"))
    await bench.cycles(60)
    assert bench.read("engine_fault") == {"cause": cause, "unit": Unit.LOAD, "pc": 0x124}
    assert engine.done == 1
    assert not engine.writes[Space.IMEM].items


@scenario
async def a_source_out_of_range_is_a_fault(bench: Bench) -> None:
    engine = _Engine(bench)
    bad = Region(engine.capacity - 49, 50), Region(0, 50)
    await _expect_fault(bench, engine, bad, Cause.ADDRESS_OUT_OF_RANGE)


@scenario
async def each_memory_ends_at_its_last_byte(bench: Bench) -> None:
    for space in reach(Queue.LOAD, bench.chip.spaces)[1]:
        engine = _Engine(bench)
        engine.copy(None, (space, Region(engine.capacity - 4, 4)))
        await engine.finish()
        engine.send(None, (space, Region(engine.capacity - 4, 5)))
        await bench.until(lambda: bench.get("engine_fault"), limit=300)
        assert bench.read("engine_fault")["cause"] == Cause.ADDRESS_OUT_OF_RANGE
        await bench.reset()


@scenario
async def a_stride_below_zero_is_a_fault(bench: Bench) -> None:
    bad = Region(0, 4, [(3, 4)]), Region(8, 4, [(3, -8)])
    await _expect_fault(bench, _Engine(bench), bad, Cause.ADDRESS_OUT_OF_RANGE)


@scenario
async def a_failed_read_is_a_fault(bench: Bench) -> None:
    engine, row = _Engine(bench), bench.chip.port_bytes
    engine.memories[Space.HBM].failing.add(21)
    await _expect_fault(
        bench, engine, (Region(20 * row, 3 * row), Region(0, 3 * row)), Cause.AXI_ERROR
    )


@scenario
async def a_failed_write_is_a_fault(bench: Bench) -> None:
    engine, space = _Engine(bench), bench.random.choice(reach(Queue.LOAD, bench.chip.spaces)[1])
    engine.memories[space].failing.add(0)
    engine.send(None, (space, Region(0, 4)), pc=0x88)
    await bench.cycles()
    await bench.until(lambda: bench.get("engine_fault"), limit=300)
    assert bench.read("engine_fault") == {"cause": Cause.AXI_ERROR, "unit": Unit.LOAD, "pc": 0x88}


@scenario
async def commands_wait_while_a_memory_is_held_up(bench: Bench) -> None:
    """There are more than the engine has room for."""
    engine = _Engine(bench)
    engine.writes[Space.VMEM].paused = True
    for number in range(24):
        engine.copy((Space.HBM, Region(engine.capacity - 1, 1)), (Space.VMEM, Region(number, 1)))
    await bench.cycles(130)
    engine.writes[Space.VMEM].paused = False
    await engine.finish()


@scenario
async def commands_end_in_order_though_their_memories_differ_in_speed(bench: Bench) -> None:
    engine = _Engine(bench, slow=Space.VMEM)
    for start in range(0, 12, 4):
        for space in (Space.VMEM, Space.IMEM):
            engine.copy(None, (space, Region(start, 4)))
    await engine.finish()
