"""The back end that drives a chip on an FPGA board, over its UART."""

import contextlib
import struct
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from tpugen.arch.board import BAUD, MOST_BYTES, Request
from tpugen.arch.errors import InputError, MismatchError, ToolError
from tpugen.runtime.backends.hardware import abort, poll

_TIMEOUT_SECONDS = 10


def _answer_at_once(port: Any) -> None:
    """An FTDI chip holds each short reply for 16 ms, unless its driver is told not to.

    Only Linux has the setting, and only for a real port.
    """
    with contextlib.suppress(AttributeError, NotImplementedError, OSError, ValueError):
        port.set_low_latency_mode(True)


class SerialBackend:
    """``port`` is a device such as /dev/ttyUSB0, or any URL that pyserial opens."""

    def __init__(self, port: str) -> None:
        try:
            import serial
        except ImportError:
            raise ToolError("the serial back end needs pyserial; install tpugen[fpga]") from None
        self.build_seconds = 0.0
        self.rtl_hash: str | None = None
        self.tools: Mapping[str, str] = {"pyserial": metadata.version("pyserial")}
        self._name = port
        try:
            self._port = serial.serial_for_url(port, BAUD, timeout=_TIMEOUT_SECONDS, exclusive=True)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open the serial port {port}: {error}") from None
        try:
            _answer_at_once(self._port)
            self._port.reset_input_buffer()
            # An earlier host may have left a program running.
            abort(self)
        except BaseException:
            self.close()
            raise

    def read_hbm(self, offset: int, count: int) -> bytes:
        starts = range(offset, offset + count, MOST_BYTES)
        return b"".join(self._ask(0, at, min(MOST_BYTES, starts.stop - at)) for at in starts)

    def write_hbm(self, offset: int, data: bytes) -> None:
        for at in range(0, len(data), MOST_BYTES):
            part = data[at : at + MOST_BYTES]
            self._ask(Request.WRITE, offset + at, len(part), part)

    def read_register(self, address: int) -> int:
        return int.from_bytes(self._ask(Request.REGISTER, address, 4), "little")

    def write_register(self, address: int, value: int) -> None:
        self._ask(Request.REGISTER | Request.WRITE, address, 4, value.to_bytes(4, "little"))

    def run(self, limit: int) -> bool:
        return poll(self, limit)

    def close(self) -> None:
        self._port.close()

    def _ask(self, flags: int, address: int, count: int, data: bytes = b"") -> bytes:
        request, due = struct.pack("<BIB", flags, address, count - 1) + data, count - len(data) + 1
        try:
            self._port.write(request)
            reply = self._port.read(due)
        except OSError as error:
            raise ToolError(f"lost the serial port {self._name}: {error}") from None
        if len(reply) < due:
            raise ToolError(
                f"no board answers on {self._name}; check the cable, and load the bitstream that "
                "`tpugen board` made"
            )
        expected = sum(request + reply[:-1]) % 256
        if flags & Request.REGISTER and reply[-1] == expected ^ 0xFF:
            raise MismatchError("the chip refused a register access")
        if reply[-1] != expected:
            raise ToolError(f"bytes were damaged on the way to or from {self._name}")
        return reply[:-1]
