"""The host's view: registers, the interrupt, faults, the watchdog and the counters."""

from collections import Counter
from itertools import product
from typing import Any

import cocotb
from cocotbext.axi import AxiResp

from tpugen.arch.commands import Queue
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.registers import (
    COUNTERS,
    LINK_COUNTERS,
    MAGIC,
    REGISTERS,
    TILE_COUNTERS,
    counter_address,
    registers_of,
)
from tpugen.testbench.axi_host import register_master
from tpugen.testbench.bench import Bench

_TIMEOUT = {"timeout_time": 1, "timeout_unit": "ms"}


class _Host:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.master = bench, register_master(bench, bench.dut.rst, active=True)
        bench.stall = 0.3
        self._registers = registers_of(bench.chip)

    async def read(self, name: str) -> Any:
        register = self._registers[name]
        answer = await self.master.read(register.address, 4 * register.words)
        assert answer.resp == AxiResp.OKAY
        value = int.from_bytes(answer.data, "little")
        return register.unpack(value) if register.fields else value

    async def write(self, name: str, value: int) -> AxiResp:
        register = self._registers[name]
        data = value.to_bytes(4 * register.words, "little")
        return (await self.master.write(register.address, data)).resp

    async def control(self, bit: str) -> None:
        await self.write("control", REGISTERS["control"].pack(**{bit: 1}))
        await self.bench.cycles(2)

    def cores(self, **status: Any) -> None:
        self.bench.drive(status=[status] * self.bench.chip.cores)


async def _start(dut: Any) -> tuple[Bench, _Host]:
    bench = Bench(dut)
    await bench.reset()
    return bench, _Host(bench)


@cocotb.test(**_TIMEOUT)
async def registers_follow_their_declaration(dut: Any) -> None:
    bench, host = await _start(dut)
    chip, written = bench.chip, dict[str, int]()
    identity = [await host.read(name) for name in ("magic", "isa_version", "config_hash")]
    options = (1 << chip.mxu_ports.bit_length() - 1) - 1 | chip.random << 3 | chip.multiplier << 4
    options |= bool(chip.sparsecores and chip.sparse_partitions) << 5
    options |= bool(chip.packed_weights and chip.formats["bf16"]) << 6
    assert identity == [MAGIC, 1 + (options != 0b11000), chip.config_hash]
    if identity[1] > 1:
        assert await host.read("options") == options
    answer = await host.master.read(counter_address("instructions", 0), 4)
    assert answer.resp == (AxiResp.OKAY if chip.counters else AxiResp.SLVERR)
    for name, register in registers_of(chip).items():
        value = bench.random.getrandbits(32 * register.words)
        if register.access == "r":
            assert await host.write(name, value) == AxiResp.SLVERR
        elif register.access == "rw":
            assert await host.read(name) == register.reset
            assert await host.write(name, value) == AxiResp.OKAY
            for lane in range(4 * register.words):
                assert await host.read(name) == value & ~register.zeros
                value ^= 0xFF << 8 * lane
                await host.master.write(register.address + lane, bytes([value >> 8 * lane & 0xFF]))
            written[name] = value & ~register.zeros
    outputs = bench.read("launch") | {name: bench.get(name) for name in ("hbm_base", "hbm_limit")}
    if chip.links:
        outputs |= bench.read("ici_pod") | {"link_timeout": bench.get("ici_timeout")}
    assert outputs.items() <= written.items()
    assert {name: await host.read(name) for name in written} == written
    assert (await host.master.read(0x3F0, 4)).resp == AxiResp.SLVERR


@cocotb.test(**_TIMEOUT)
async def a_run_ends_with_the_interrupt(dut: Any) -> None:
    bench, host = await _start(dut)
    for _ in range(2):  # the counters start afresh
        host.cores()
        bench.drive(bus_idle=0)
        await host.control("start")
        assert bench.get("running") and await host.read("status") == {"busy": 1, "done": 0}
        assert await host.write("entry", 4) == AxiResp.SLVERR
        queues = [{"busy": 1, "stall": Stall.MEMORY if q % 2 else Stall.SEMAPHORE} for q in Queue]
        work = {"macs": 1000, "dtype": bench.chip.dtypes[-1].code}
        event = {"queues": queues, "work": work, "retired": 1, "hbm_write_bytes": 3}
        bench.drive(events=[event] * bench.chip.cores)
        await bench.cycles(7)
        bench.drive(events=0)
        host.cores(finished=1)
        await bench.cycles(20)
        assert not bench.get("running") and not bench.get("irq")
        bench.drive(bus_idle=1)
        await bench.cycles(2)
        assert bench.get("irq") and await host.read("status") == {"busy": 0, "done": 1}
        assert (await host.read("fault"))["cause"] == Cause.NONE
        macs = f"macs_{bench.chip.dtypes[-1].format.name}"
        counts = {"instructions": 7, "hbm_write_bytes": 21, "hbm_read_bytes": 0, macs: 7000}
        counts |= {"load_waiting": 7, "load_stalled": 0, "store_stalled": 7, "drain_busy": 7}
        for name, count in counts.items() if bench.chip.counters else ():
            assert (
                await host.master.read_qword(counter_address(name, bench.chip.cores - 1)) == count
            )
        await host.control("acknowledge")
        assert not bench.get("irq")


def _random_events(bench: Bench, totals: Counter[tuple[str, int]]) -> None:
    """Drives a cycle of news, and adds it up by counter and by core, tile or link."""
    chip, draw, choose = bench.chip, bench.random.randrange, bench.random.choice

    def news(number: int, prefix: str, limit: int, *names: str) -> dict[str, int]:
        fields = {name: draw(limit) for name in names}
        totals.update({(prefix + name, number): count for name, count in fields.items()})
        return fields

    cores: list[dict[str, Any]] = []
    for core in range(chip.cores):
        moved = news(
            core, "", 1025, "hbm_read_bytes", "hbm_write_bytes", *["sent_bytes"] * bool(chip.links)
        )
        queues, dtype, macs, retired = {}, choose(chip.dtypes), draw(1 << 21), draw(2)
        totals.update({(f"macs_{dtype.format.name}", core): macs, ("instructions", core): retired})
        for queue in chip.queues:
            name, stall = queue.name.lower(), choose(list(Stall))
            queues[queue.slot] = news(core, f"{name}_", 2, "busy") | {"stall": stall}
            totals[f"{name}_waiting", core] += stall in (Stall.SEMAPHORE, Stall.ACCUMULATOR)
            totals[f"{name}_stalled", core] += stall in (Stall.MEMORY, Stall.MXU)
        cores.append(moved | {"queues": queues, "retired": retired})
        cores[-1]["work"] = {"macs": macs, "dtype": dtype.code}
    bench.drive(events=cores)
    if chip.links:
        bench.drive(ici_events=[news(n, "link_", 2, *LINK_COUNTERS) for n in range(chip.links)])
    if chip.sparsecores:
        each = chip.sparse_tiles
        tiles = [news(n, "tile_", 2, *TILE_COUNTERS) for n in range(chip.sparsecores * each)]
        bench.drive(
            sparse_events=[
                news(0, "sparse_", chip.row_bytes, "read_bytes", "write_bytes")
                | {"tiles": tiles[first : first + each]}
                for first in range(0, len(tiles), each)
            ]
        )


@cocotb.test(**_TIMEOUT)
async def every_counter_adds_up_its_events(dut: Any) -> None:
    bench, host = await _start(dut)
    chip, totals = bench.chip, Counter[tuple[str, int]]()
    await host.control("start")
    for _ in range(40):
        _random_events(bench, totals)
        await bench.cycles()
    quiet = {"events": True, "ici_events": chip.links, "sparse_events": chip.sparsecores}
    bench.drive(bus_idle=1, **{port: 0 for port, present in quiet.items() if present})
    await host.control("abort")
    for (name, number), total in totals.items():
        if name in COUNTERS and not chip.counters:
            continue
        if name in COUNTERS:
            found = await host.master.read_qword(counter_address(name, number))
        else:
            if (chooser := name.partition("_")[0]) != "sparse":
                await host.write(chooser, number)
            found = await host.read(name)
        assert found == total, f"{name} of {number} is {found}, not {total}"


@cocotb.test(**_TIMEOUT)
async def faults_stop_the_chip(dut: Any) -> None:
    bench, host = await _start(dut)
    bench.drive(bus_idle=1)
    busy = []

    async def count_busy_cycles() -> None:
        while True:
            await bench.clock.rising_edge
            busy.append(bench.get("busy"))

    cocotb.start_soon(count_busy_cycles())
    await host.write("watchdog", 200)
    fault = {"cause": Cause.AXI_ERROR, "unit": Unit.STORE, "pc": 0x44}
    for cause, unit, pc in (
        fault.values(),
        *((c, Unit.CONTROL, 8) for c in (Cause.HOST_ABORT, Cause.WATCHDOG)),
    ):
        host.cores(pc=8)
        busy.clear()
        await host.control("start")
        bench.drive(events=[{"advanced": 1}])
        await bench.cycles(300)
        bench.drive(events=0)
        assert bench.get("running"), "the watchdog ignored progress"
        if cause is Cause.HOST_ABORT:
            await host.control("abort")
        elif cause is not Cause.WATCHDOG:
            host.cores(fault=fault)
        await bench.until(lambda: bench.get("irq"), limit=210)
        assert await host.read("fault") == {"cause": cause, "unit": unit, "core": 0}
        assert (await host.read("fault_pc"), await host.read("cycles")) == (pc, sum(busy))

    # With the bus hung, the interrupt still comes. A reset in that state clears everything.
    bench.drive(bus_idle=0)
    await host.control("start")
    await bench.until(lambda: bench.get("irq"), limit=420)
    assert await host.read("status") == {"busy": 1, "done": 1}
    await bench.reset()
    assert await host.read("status") == {"busy": 0, "done": 0}


@cocotb.test(**_TIMEOUT)
async def each_core_counts_alone(dut: Any) -> None:
    """Any kind of progress holds the watchdog off, and a fault names the core that has it."""
    bench, host = await _start(dut)
    chip = bench.chip
    bench.drive(bus_idle=1)
    await host.write("watchdog", 8)
    signs = [{"advanced": 1}, {"received": 1}]
    signs += [{"queues": {queue.slot: {"moving": 1}}} for queue in chip.queues]
    for core, cause in product(range(chip.cores), (Cause.BAD_ID, Cause.WATCHDOG)):
        ended = {other: {"finished": 1} for other in range(chip.cores) if other != core}
        bench.drive(status=ended | {core: {"pc": 12}}, events={core: signs[0]})
        await host.control("start")
        for sign in signs if cause is Cause.WATCHDOG else ():
            bench.drive(events={core: sign})
            await bench.cycles(14)
        assert bench.get("running") and not bench.get("irq")
        fault = {"cause": cause, "unit": Unit.CONTROL, "pc": 12}
        if cause is Cause.WATCHDOG:
            bench.drive(events=0)
        else:
            bench.drive(status=ended | {core: {"fault": fault}})
        if chip.sparsecores:
            bench.drive(fault_value=77 + core)
        await bench.until(lambda: not bench.get("running"), limit=14)
        if chip.sparsecores:
            bench.drive(fault_value=0)  # as the SparseCores are now in reset
            assert await host.read("fault_value") == 77 + core
        assert await host.read("fault") == {"cause": cause, "unit": Unit.CONTROL, "core": core}
        assert await host.read("fault_pc") == 12


@cocotb.test(**_TIMEOUT)
async def links_outlive_a_program(dut: Any) -> None:
    bench, host = await _start(dut)
    if not bench.chip.links:
        assert not hasattr(dut, "unlinked")
        return
    route, routes = {"link": 3, "channel": 1, "write": 1, "chip": 0x2A55}, list[Any]()

    async def watch_routes() -> None:
        while True:
            await bench.clock.rising_edge
            routes.extend([bench.read("ici_route_write")] * bool(bench.get("ici_route_write")))

    cocotb.start_soon(watch_routes())
    await host.write("route", registers_of(bench.chip)["route"].pack(**route))
    bench.drive(bus_idle=1)
    for link, finished in enumerate((0, 1)):  # it goes down during a program, and then after one
        assert bench.get("unlinked")
        host.cores(finished=finished)
        await host.control("start")
        await bench.cycles(4)
        await host.control("acknowledge")
        assert not bench.get("unlinked") and not bench.get("irq")
        bench.drive(ici_events={link: {"down": 1}})
        await bench.cycles()
        bench.drive(ici_events=0)
        await bench.until(lambda: bench.get("irq"), limit=8)
        assert await host.read("fault") == {"cause": Cause.LINK_DOWN, "unit": Unit.ICI, "core": 0}
        assert await host.read("links_down") == 1 << link and not bench.get("running")
        await host.control("unlink")
    assert routes == [route]
