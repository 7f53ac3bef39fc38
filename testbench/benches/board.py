"""The board's UART, bridge and block RAM, driven a bit at a time."""

import struct

from tpugen.arch.address_map import Space
from tpugen.arch.board import BIT_CYCLES, Request
from tpugen.arch.registers import MAGIC, REGISTERS
from tpugen.testbench.bench import Bench, scenario


async def _ask(bench: Bench, flags: int, address: int, data: bytes | int) -> bytes | None:
    """The reply to a write of ``data``, or a read of so many bytes, or ``None`` if refused."""
    count, payload = (data, b"") if isinstance(data, int) else (len(data), data)
    request, reply = struct.pack("<BIB", flags, address, count - 1) + payload, bytearray()
    # With stalls, the host's clock is off by a cycle in a bit.
    period = BIT_CYCLES + bench.random.choice([-1, 1]) * bool(bench.stall)
    for byte in request:
        for level in (1, 0, *(byte >> bit & 1 for bit in range(8))):
            bench.drive(rx=level)
            await bench.cycles(period)
    bench.drive(rx=1)
    for _ in range(count - len(payload) + 1):
        await bench.until(lambda: not bench.get("tx"), limit=4 * BIT_CYCLES)
        await bench.cycles(BIT_CYCLES // 2)
        frame = 0
        for bit in range(9):
            await bench.cycles(BIT_CYCLES)
            frame |= bench.get("tx") << bit
        assert frame >> 8, "a byte has no stop bit"
        reply.append(frame & 0xFF)
    check = reply.pop() ^ sum(request + reply) % 256
    assert check in (0, 0xFF), "the check byte is wrong"
    return None if check else bytes(reply)


@scenario
async def the_host_reaches_registers_and_hbm(bench: Bench) -> None:
    bench.drive(rx=1)
    await bench.cycles(12 * BIT_CYCLES)
    magic = REGISTERS["magic"].address
    at = bench.random.randrange(bench.chip.capacity(Space.HBM) - 3)
    assert await _ask(bench, Request.REGISTER, magic, 4) == MAGIC.to_bytes(4, "little")
    assert await _ask(bench, Request.REGISTER | Request.WRITE, magic, bytes(4)) is None
    assert await _ask(bench, Request.WRITE, at, data := bench.random.randbytes(3)) == b""
    assert await _ask(bench, 0, at, 3) == data
