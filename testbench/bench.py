"""The clock, the reset and the ports of a block under test."""

import functools
import os
import random
from collections.abc import Awaitable, Callable
from itertools import cycle, islice
from typing import Any

import cocotb
import numpy as np
from amaranth.lib import wiring
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge
from cocotb.types import LogicArray

from tpugen.arch.chip import Chip
from tpugen.flow.verilog.library import as_exported
from tpugen.rtl.blocks import BLOCKS
from tpugen.testbench.monitors import monitors_for
from tpugen.testbench.payloads import pack, unpack


class _Interrupted(Exception):
    """Cuts a scenario short, so that the next reset comes in mid-run."""


class _Laggard:
    """A port that is held up for long spells, with short ones between."""

    def __init__(self, port: str, chance: random.Random) -> None:
        self.port, self._chance = port, chance
        self._held, self._until = chance.random() < 0.5, 0

    def is_held(self, now: int) -> bool:
        if now >= self._until:
            self._held = not self._held
            self._until = now + self._chance.randint(*((20, 120) if self._held else (1, 60)))
        return self._held


class Bench:
    """A block, clocked a cycle at a time. Ports go by their Verilog names.

    After each rising edge, every function in ``agents`` is called: it sees the values that the edge
    saw, and sets inputs for the next. ``between_edges``, if set, is called at each falling
    edge. ``stall`` is the share of cycles in which agents hold back. From the first reset on,
    protocol monitors watch every stream, AXI port and link.
    """

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.chip = Chip.model_validate_json(os.environ["TPUGEN_BENCH_CHIP"])
        self.random = random.Random(cocotb.RANDOM_SEED)
        self.numpy = np.random.default_rng(self.random.getrandbits(64))
        self.agents: list[Callable[[], None]] = []
        self.between_edges: Callable[[], None] | None = None
        self.stall = 0.0
        self.now = 0
        self._interrupt_at = -1
        self._stalling: set[str] = set()
        self._laggard: _Laggard | None = None
        block = as_exported(BLOCKS[os.environ["TPUGEN_BENCH_BLOCK"]](self.chip))
        self._ports = {
            "_".join(map(str, path)): member for path, member, _ in block.signature.flatten(block)
        }
        self._driven: dict[str, int] = {}
        self.clock = dut.aclk if "aclk" in self._ports else dut.clk
        self._edge = RisingEdge(self.clock)
        self._reset = (dut.aresetn, 0) if "aresetn" in self._ports else (dut.rst, 1)
        self.has_x = "icarus" in cocotb.SIM_NAME.lower()
        Clock(self.clock, 10, "ns").start(start_high=False)
        cocotb.start_soon(self._monitor())

    def get(self, port: str) -> int:
        """The bits of a port that must be defined."""
        value = getattr(self.dut, port).value
        try:
            return int(value)
        except ValueError:
            raise AssertionError(f"{port} is {value} in cycle {self.now}") from None

    def read(self, port: str) -> Any:
        """A port's value, field by field. Undefined bits become random, to fail any check."""
        bits = str(getattr(self.dut, port).value)
        if bits.strip("01"):
            bits = "".join(bit if bit in "01" else random.choice("01") for bit in bits)
        return unpack(self._ports[port].shape, int(bits, 2))

    def as_read(self, port: str, value: Any) -> Any:
        """What :meth:`read` would give if the port had ``value``, cut to its fields' widths."""
        return unpack(self._ports[port].shape, pack(self._ports[port].shape, value))

    def drive(self, **values: Any) -> None:
        for port, value in values.items():
            bits = pack(self._ports[port].shape, value)
            if self._driven.get(port) != bits:
                getattr(self.dut, port).value = self._driven[port] = bits

    def scramble(self, port: str) -> None:
        """Drives X on a port that the block must now ignore, or garbage if there is no X."""
        signal = getattr(self.dut, port)
        self.drive(**{port: self.random.getrandbits(len(signal))})
        if self.has_x:
            signal.value = LogicArray("X" * len(signal))
            del self._driven[port]

    def holds_back(self, port: str | None = None) -> bool:
        """Whether to stall in this cycle. An agent that names its ``port`` may be made to lag."""
        if port is None:
            return self.random.random() < self.stall
        self._stalling.add(port)
        if self._laggard and self._laggard.port == port:
            return self._laggard.is_held(self.now)
        return self.random.random() < (self.stall / 10 if self._laggard else self.stall)

    def pulses(self, port: str) -> list[int]:
        """A list that gains each cycle in which ``port`` is high."""
        cycles: list[int] = []
        self.agents.append(lambda: cycles.extend([self.now] * self.get(port)))
        return cycles

    async def reset(self) -> None:
        """Drops all agents, zeroes all inputs and resets the block for one cycle."""
        self.agents, self.between_edges, self._interrupt_at = [], None, -1
        self._driven.clear()
        inputs = [
            p for p, member in self._ports.items() if member.flow is wiring.In and p != "aclk"
        ]
        self.drive(**dict.fromkeys(inputs, 0))
        reset, active = self._reset
        reset.value = active
        await self._edge
        reset.value = 1 - active
        self.now = 0

    async def cycles(self, count: int = 1) -> None:
        for _ in range(count):
            if self.between_edges:
                await self.clock.falling_edge
                self.between_edges()
            await self._edge
            self.now += 1
            if self.now == self._interrupt_at:
                raise _Interrupted
            for agent in self.agents:
                agent()

    async def until(self, condition: Callable[[], object], limit: int = 20_000) -> None:
        for _ in range(limit):
            if condition():
                return
            await self.cycles()
        raise AssertionError(f"still waiting after {limit} cycles")

    async def _monitor(self) -> None:
        (reset, active), monitors = self._reset, []
        while True:
            await self._edge
            if reset.value == active:
                monitors = monitors_for(self.dut, self._ports)
                continue
            for monitor in monitors:
                monitor()


def scenario(body: Callable[[Bench], Awaitable[None]]) -> Any:
    """Makes a cocotb test that runs ``body`` three times, with fresh random choices.

    The first run has no stalls, so ``body`` may assert throughput when ``bench.stall`` is zero. The
    second is cut off at a random cycle by a reset. The third has random stalls. Each of
    :func:`run_bench`'s ``rounds`` repeats those two, with one port lagging far behind the rest.
    """

    @functools.wraps(body)
    async def test(dut: Any) -> None:
        bench = Bench(dut)
        await bench.reset()
        await body(bench)
        length = bench.now

        async def cut_short() -> None:
            await bench.reset()
            bench._interrupt_at = bench.random.randint(1, max(length // 2, 1))
            try:
                await body(bench)
            except _Interrupted:
                dut._log.info("reset in cycle %d", bench.now)
            await bench.reset()

        await cut_short()
        bench.stall = bench.random.uniform(0.2, 0.6)
        await body(bench)
        ports = bench.random.sample(sorted(bench._stalling), len(bench._stalling))
        for port in islice(cycle(ports or [""]), int(os.environ["TPUGEN_BENCH_ROUNDS"])):
            dut._log.info("%s lags", port or "no port")
            bench._laggard = _Laggard(port, bench.random)
            await cut_short()
            bench._laggard = _Laggard(port, bench.random)
            await body(bench)

    return cocotb.test()(test)
