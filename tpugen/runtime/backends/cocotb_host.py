"""The cocotb module that runs inside Icarus, and does there what the ``icarus`` back end asks."""

import os
from multiprocessing.connection import Connection
from typing import Any

import cocotb
from cocotb.triggers import Timer

from tpugen.arch.errors import MismatchError
from tpugen.runtime.backends.axi_memory import AxiSlave, Hbm

_REGISTER_TIMEOUT = 100


class _Host:
    """Each method is a call of the back end."""

    def __init__(self, dut: Any, hbm: Hbm, masters: list[str]) -> None:
        self._dut, self._hbm, self._now = dut, hbm, 0
        self._slaves = [AxiSlave(dut, prefix, hbm) for prefix in masters]
        self._half_cycle = Timer(5, "ns")

    async def reset(self) -> None:
        self._drive(awvalid=0, wvalid=0, arvalid=0, bready=1, rready=1)
        self._dut.aresetn.value = 0
        for _ in range(2):
            await self._clock()
        self._dut.aresetn.value = 1

    async def read_hbm(self, offset: int, count: int) -> bytes:
        return self._hbm.read(offset, count)

    async def write_hbm(self, offset: int, data: bytes) -> None:
        self._hbm.write(offset, data)

    async def run(self, limit: int) -> bool:
        for _ in range(limit):
            if self._dut.irq.value:
                break
            await self._cycle()
        return bool(self._dut.irq.value)

    async def read_register(self, address: int) -> int:
        self._drive(araddr=address)
        await self._request(["ar"], "r")
        value = int(self._pin("rdata").value)
        await self._cycle()
        return value

    async def write_register(self, address: int, value: int) -> None:
        self._drive(awaddr=address, wdata=value, wstrb=0xF)
        await self._request(["aw", "w"], "b")
        await self._cycle()

    async def _request(self, channels: list[str], response: str) -> None:
        """Offers ``channels``, each until it is taken, and waits for the response."""
        self._drive(**{f"{channel}valid": 1 for channel in channels})
        for _ in range(_REGISTER_TIMEOUT):
            taken = [channel for channel in channels if self._pin(f"{channel}ready").value]
            await self._cycle()
            self._drive(**{f"{channel}valid": 0 for channel in taken})
            if self._pin(f"{response}valid").value:
                if int(self._pin(f"{response}resp").value):
                    raise MismatchError("the chip refused a register access")
                return
        raise MismatchError("a register access got no answer")

    def _pin(self, name: str) -> Any:
        return getattr(self._dut, f"s_axil_{name}")

    def _drive(self, **values: int) -> None:
        for name, value in values.items():
            self._pin(name).value = value

    async def _clock(self) -> None:
        for level in (0, 1):
            self._dut.aclk.value = level
            await self._half_cycle
        self._now += 1

    async def _cycle(self) -> None:
        for slave in self._slaves:
            slave.cycle(self._now)
        await self._clock()


@cocotb.test()
async def serve(dut: Any) -> None:
    """Answers each (method, arguments) with (error message, result), until the other end closes."""
    with Connection(int(os.environ["TPUGEN_CONNECTION"])) as connection:
        settings, chip = connection.recv()
        host = _Host(dut, Hbm(settings, chip), chip.axi_masters)
        for link in range(chip.links):
            getattr(dut, f"ici{link}_rx_valid").value = 0
        await host.reset()
        while True:
            try:
                method, arguments = connection.recv()
            except EOFError:
                return
            try:
                connection.send((None, await getattr(host, method)(*arguments)))
            except MismatchError as error:
                connection.send((str(error), None))
            except ValueError as error:  # cocotb's complaint about an X
                connection.send((f"the chip's outputs are undefined: {error}", None))
