"""The AXI adapter, against a memory that stalls, and whose masters overtake each other."""

import numpy as np

from tpugen.runtime.backends.axi_memory import AxiSlave, Hbm
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_client import RowReader, RowWriter
from tpugen.testbench.streams import assert_back_to_back


class _Adapter:
    def __init__(self, bench: Bench) -> None:
        chip, self._bench = bench.chip, bench
        self.capacity = max(16384, 512 * chip.port_bytes)
        base = (1 << chip.axi.addr_width) - 4 * self.capacity
        jitter, seed = 60 * bool(bench.stall), bench.random.getrandbits(20)
        small = chip.model_copy(update={"hbm": self.capacity})
        self.hbm = Hbm(SimulatedHbm(jitter=jitter, stall=bench.stall, seed=seed, base=base), small)
        self.expected = np.frombuffer(self.hbm.read(0, 2 * self.capacity), np.uint8).copy()
        self.writer = RowWriter(bench, "write", self.expected)
        self.reader = RowReader(bench, "read", self.expected)
        self.slaves = [
            AxiSlave(bench.dut, f"axi_{port}", self.hbm) for port in range(chip.axi.ports)
        ]
        bench.drive(base=base)
        bench.between_edges = self._serve

    def _serve(self) -> None:
        bench = self._bench
        for port, slave in enumerate(self.slaves):
            for channel in ("ar", "aw"):
                if bench.get(f"axi_{port}_{channel}valid"):
                    assert bench.get(f"axi_{port}_{channel}len") < bench.chip.axi.max_burst
            slave.cycle(bench.now)

    async def freeze(self, cycles: int) -> None:
        """Before it has taken anything, the memory takes nothing for so long."""
        self._bench.between_edges = None
        await self._bench.cycles(cycles)
        self._bench.between_edges = self._serve

    async def finish(self) -> None:
        await self._bench.until(lambda: self.writer.idle and self.reader.idle, limit=100_000)
        assert self.hbm.read(0, self.capacity) == self.expected[: self.capacity].tobytes()


@scenario
async def odd_runs_cross_pages(bench: Bench) -> None:
    adapter, random, row = _Adapter(bench), bench.random, bench.chip.port_bytes
    half = adapter.capacity // 2
    for reading, writing in ((0, half), (half, 0)):
        at = writing + 4096 - random.randint(1, min(20 * row, 4096))
        for _ in range(12):
            length = random.choice(
                [1, row, random.randint(1, 2 * row), random.randint(1, 18 * row)]
            )
            adapter.writer.write(at, length)
            adapter.reader.read(at - writing + reading, length)
            at += length + random.choice([0, 5])
        await adapter.finish()
    assert not adapter.writer.errors


@scenario
async def carries_a_row_per_cycle_each_way(bench: Bench) -> None:
    adapter, axi, row = _Adapter(bench), bench.chip.axi, bench.chip.port_bytes
    adapter.writer.write(0, 192 * row)
    adapter.reader.read(adapter.capacity // 2, 192 * row)
    await adapter.finish()
    if not bench.stall:
        cycles_per_row = max(8 * row // (axi.data_width * axi.ports), 1)
        for times in (adapter.writer.requests.sent, adapter.reader.answers.times):
            assert_back_to_back(times, slack=192 * (cycles_per_row - 1) + 32 * (axi.ports > 1))


@scenario
async def a_memory_that_is_not_ready_loses_nothing(bench: Bench) -> None:
    """Short runs fill the queues of bursts first, and long ones the queues of rows."""
    for runs, length in ((60, 1), (2, 48 * bench.chip.port_bytes)):
        adapter = _Adapter(bench)
        for start in range(0, runs * length, length):
            adapter.writer.write(start, length)
            adapter.reader.read(adapter.capacity // 2 + start, length)
        await adapter.freeze(150)
        await adapter.finish()
        await bench.reset()


@scenario
async def stopping_begins_no_burst(bench: Bench) -> None:
    adapter, masters = _Adapter(bench), range(bench.chip.axi.ports)
    for start in range(20):
        adapter.writer.write(start, 1)
        adapter.reader.read(start, 1)
    bench.drive(stop=1)
    offers = [bench.pulses(f"axi_{n}_{channel}valid") for n in masters for channel in ("ar", "aw")]
    await bench.cycles(60)
    assert not any(offers) and bench.get("idle")


@scenario
async def errors_reach_the_port(bench: Bench) -> None:
    adapter = _Adapter(bench)
    adapter.reader.read(adapter.capacity + 5, 3 * bench.chip.port_bytes, fails=True)
    adapter.reader.read(5, 3 * bench.chip.port_bytes)
    adapter.writer.write(adapter.capacity, 4)
    await adapter.finish()
    assert len(adapter.writer.errors) == 1


@scenario
async def stopping_finishes_every_burst(bench: Bench) -> None:
    adapter, row = _Adapter(bench), bench.chip.port_bytes
    adapter.writer.write(1, 200 * row)
    adapter.reader.read(adapter.capacity // 2, 200 * row)
    await bench.cycles(bench.random.randint(70, 120))
    assert not bench.get("idle")
    # The core goes into reset, in the middle of its runs.
    bench.agents.clear()
    bench.drive(stop=1, read_request_valid=0, write_request_valid=0, read_answer_ready=0)
    await bench.cycles(2)
    await bench.until(lambda: bench.get("idle"))
    for _ in range(20):
        assert all(slave.idle for slave in adapter.slaves)
        await bench.cycles()
