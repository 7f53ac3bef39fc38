"""The whole chip between cocotbext-axi's RAMs and its AXI4-Lite master, against the chip model."""

from collections.abc import Coroutine, Mapping
from typing import Any

import cocotb
import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, First, with_timeout
from cocotbext.axi import AxiBus, AxiRam

from tpugen.arch.errors import ChipFault
from tpugen.arch.faults import Cause
from tpugen.arch.registers import REGISTERS
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.ops.products import matmul_program
from tpugen.kernels.program import Program
from tpugen.runtime.backends.base import Limits
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.runtime.driver import Driver
from tpugen.testbench.axi_host import add_pauses, register_master
from tpugen.testbench.bench import Bench
from tpugen.testbench.programs.generator import random_program
from tpugen.testbench.stimulus import kinds, operands

_TIMEOUT = {"timeout_time": 20, "timeout_unit": "ms"}


async def _promptly(access: Coroutine[Any, Any, Any]) -> Any:
    """A chip that never answers fails here, long before the test's own time is up."""
    return await with_timeout(access, 10, "us")


class _Board:
    """A back end for the runtime's own driver, which runs in a thread beside the simulation."""

    build_seconds = 0.0
    rtl_hash: str | None = None

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.tools: Mapping[str, str] = {}
        chip, dut = bench.chip, bench.dut
        span = 1 << min(chip.axi.addr_width, 62)
        self._base = span - chip.hbm
        self._rams: list[Any] = []
        for prefix in chip.axi_masters:
            shared = self._rams[0].mem if self._rams else None
            bus = AxiBus.from_prefix(dut, prefix)
            ram = AxiRam(
                bus, dut.aclk, dut.aresetn, reset_active_level=False, size=span, mem=shared
            )
            add_pauses(bench, ram.write_if, ram.read_if)
            self._rams.append(ram)
        self._master = register_master(bench, dut.aresetn, active=False)

    def read_hbm(self, offset: int, count: int) -> bytes:
        return bytes(self._rams[0].read(self._base + offset, count))

    def write_hbm(self, offset: int, data: bytes) -> None:
        self._rams[0].write(self._base + offset, data)

    def read_register(self, address: int) -> int:
        return resume(_promptly)(self._master.read_dword(address))

    def write_register(self, address: int, value: int) -> None:
        resume(_promptly)(self._master.write_dword(address, value))

    def run(self, limit: int) -> bool:
        return resume(self._run)(limit)

    def close(self) -> None:
        """The simulation ends with the test."""

    async def _run(self, limit: int) -> bool:
        dut = self.bench.dut
        await ClockCycles(dut.aclk, 2)  # a start takes that long to lower an old interrupt
        if not dut.irq.value:
            await First(dut.irq.rising_edge, ClockCycles(dut.aclk, limit))
        return bool(dut.irq.value)

    async def check(
        self, program: Program, inputs: Mapping[str, np.ndarray], cycles: int = 200_000
    ) -> None:
        chip = self.bench.chip

        def on_the_chip() -> dict[str, np.ndarray]:
            driver = Driver(self, chip, hbm_base=self._base)
            driver.place(program, {name: array.tobytes() for name, array in inputs.items()})
            driver.run(program, Limits(cycles, watchdog=5000))
            return driver.collect(program)

        results = await bridge(on_the_chip)()
        compare(results, Device(chip, backend="model").execute(program, inputs))

    async def check_matmuls(self) -> None:
        bench, chip = self.bench, self.bench.chip
        shape = (chip.size + 1, 2 * chip.size + 1, chip.columns + 1)
        for dtype in chip.dtypes:
            a, b = operands(bench.numpy, bench.random.choice(kinds(dtype)), shape, dtype, dtype)
            await self.check(matmul_program(chip, *shape, dtype, dtype), {"a": a, "b": b})

    async def start(self) -> None:
        """Starts the last program again, and does not wait for it."""
        control = REGISTERS["control"]
        await self._master.write_dword(control.address, control.pack(start=1))


async def _board(dut: Any, stall: float) -> _Board:
    bench = Bench(dut)
    await bench.reset()
    bench.stall = stall
    return _Board(bench)


@cocotb.test(**_TIMEOUT)
async def a_random_program_matches_the_model(dut: Any) -> None:
    board = await _board(dut, stall=0.3)
    case = random_program(board.bench.chip, board.bench.random.getrandbits(32), commands=30)
    await board.check(case.program, case.inputs)


@cocotb.test(**_TIMEOUT)
async def matmuls_match_after_a_reset_in_mid_run(dut: Any) -> None:
    board = await _board(dut, stall=0.0)
    await board.check_matmuls()
    await board.start()
    await board.bench.cycles(board.bench.random.randint(60, 200))
    assert not dut.irq.value
    await board.bench.reset()
    board.bench.stall = 0.4
    await board.check_matmuls()


@cocotb.test(**_TIMEOUT)
async def an_abort_leaves_the_bus_and_the_chip_usable(dut: Any) -> None:
    board = await _board(dut, stall=0.3)
    traffic = """
        li t0, HBM + 3
        li t1, VMEM
        again:
        set dst, t0
        set length, 700
        store.zero zero
        set src, 1000(t0)
        set dst, t1
        set length, 700
        load zero
        j again
    """
    try:
        await board.check(assemble(traffic), {}, cycles=board.bench.random.randint(200, 400))
    except ChipFault as fault:
        assert fault.cause is Cause.HOST_ABORT
    else:
        raise AssertionError("an endless program ended")
    await board.check_matmuls()
