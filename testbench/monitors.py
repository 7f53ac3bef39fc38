"""Protocol monitors. A bench gives one to every stream, AXI port and link that its block drives.

Each sees the values at every clock edge, and fails on a broken rule or an undefined bit.
"""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from amaranth.lib import data, wiring

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.ici import PAYLOAD_FLITS
from tpugen.testbench.payloads import layout_of, unpack

_Ports = Mapping[str, wiring.Member]
Monitor = Callable[[], None]
_KNOWN = str.maketrans("XZxzUW-", "0000000")
_UNKNOWN = str.maketrans("01XZxzUW-", "001111111")


def monitors_for(dut: Any, ports: _Ports) -> list[Monitor]:
    """Fresh ones, as after a reset."""
    found: list[Monitor] = []
    for name in (name.removesuffix("valid") for name in ports if name.endswith("valid")):
        driven = ports[f"{name}valid"].flow is wiring.Out
        if axi := re.fullmatch(r"(.*_)(aw|w|b|ar|r)", name):
            if axi[2] == "aw":
                found.append((_AxiMaster if driven else _AxiLiteSlave)(dut, ports, axi[1]))
        elif driven and f"{name}last" in ports:
            found.append(_Link(dut, ports, name))
        elif driven:
            found.append(_Channel(dut, ports, name).watch)
    return found


class _Channel:
    """The ports that start with ``name``. An offer must stay as it is until it is taken."""

    def __init__(self, dut: Any, ports: _Ports, name: str) -> None:
        self._name, self._valid = name, getattr(dut, f"{name}valid")
        self._ready = getattr(dut, f"{name}ready") if f"{name}ready" in ports else None
        flow = ports[f"{name}valid"].flow
        self._fields = {
            field: (getattr(dut, port), member.shape)
            for port, member in ports.items()
            if port.startswith(name) and member.flow is flow and hasattr(dut, port)
            if (field := port.removeprefix(name)).isalpha() and field != "valid"
        }
        self.waiting: dict[str, str] | None = None

    def _bit(self, signal: Any, what: str) -> bool:
        value = str(signal.value)
        assert value in "01", f"{self._name}{what} is {value}"
        return value == "1"

    def watch(self) -> Any:
        """The fields that are handed over at this edge, if any."""
        offer = None
        if self._bit(self._valid, "valid"):
            offer = {field: str(signal.value) for field, (signal, _) in self._fields.items()}
        assert self.waiting in (None, offer), f"{self._name}valid's offer changed before it went"
        if offer is None:
            return None
        values = {field: self._defined(field, bits) for field, bits in offer.items()}
        taken = self._ready is None or self._bit(self._ready, "ready")
        self.waiting = None if taken else offer
        return values if taken else None

    def _defined(self, field: str, bits: str) -> int:
        known, unknown = (int(bits.translate(table), 2) for table in (_KNOWN, _UNKNOWN))
        shape = self._fields[field][1]
        wrong = unknown and list(_undefined(shape, unpack(shape, known), unknown, field))
        assert not wrong, f"{self._name}valid is high, and {wrong} have undefined bits"
        return known


def _undefined(shape: Any, value: Any, unknown: int, path: str) -> Iterator[str]:
    """The fields with ``unknown`` bits. Of a row, only the bytes that its span names count.

    An answer has no span, so its bytes are left to the checker that asked for them.
    """
    if (layout := layout_of(shape)) is None:
        yield from [path] * bool(unknown)
        return
    keys = layout.members if isinstance(layout, data.StructLayout) else ()
    for key, field in layout:
        bits = unknown >> field.offset & (1 << field.width) - 1
        if key == "data" and "span" in keys:
            bits = bits % (256 << 8 * value["span"]["last"]) >> 8 * value["span"]["first"]
        if not (key == "data" and "error" in keys):
            yield from _undefined(field.shape, value[key], bits, f"{path}.{key}")


class _AxiMaster:
    """Bursts increment in whole, aligned beats within a page, and WLAST ends each write."""

    def __init__(self, dut: Any, ports: _Ports, prefix: str) -> None:
        self._prefix, self._beat_bytes = prefix, len(getattr(dut, f"{prefix}wstrb"))
        self._ar, self._aw, self._w = (_Channel(dut, ports, prefix + x) for x in ("ar", "aw", "w"))
        self._announced, self._written, self._beats = deque[int](), deque[int](), 0

    def __call__(self) -> None:
        for channel in (self._ar, self._aw):
            if burst := channel.watch():
                address, beats, size = burst["addr"], burst["len"] + 1, 1 << burst["size"]
                whole = (size, address % size, burst["burst"]) == (self._beat_bytes, 0, 1)
                assert whole and address % PAGE_BYTES + beats * size <= PAGE_BYTES, (
                    f"{self._prefix}: the burst {burst} is not allowed"
                )
                self._announced += [beats] * (channel is self._aw)
        if beat := self._w.watch():
            self._beats += 1
            if beat["last"]:
                self._written.append(self._beats)
                self._beats = 0
        if self._announced:
            due = self._announced[0]
            right = self._written[0] == due if self._written else self._beats < due
            assert right, f"{self._prefix}wlast does not end a burst of {due} beats"
            if self._written:
                self._announced.popleft()
                self._written.popleft()


class _AxiLiteSlave:
    """Each response follows a whole request of its own."""

    def __init__(self, dut: Any, ports: _Ports, prefix: str) -> None:
        self._prefix, self._open = prefix, {"aw": 0, "w": 0, "ar": 0}
        self._channels = {x: _Channel(dut, ports, prefix + x) for x in (*self._open, "b", "r")}

    def __call__(self) -> None:
        for response, requests in (("b", ("aw", "w")), ("r", ("ar",))):
            taken = bool(self._channels[response].watch())
            for request in requests if taken or self._channels[response].waiting else ():
                assert self._open[request], f"{self._prefix}{response} answers no {request}"
                self._open[request] -= taken
        for request in self._open:
            self._open[request] += bool(self._channels[request].watch())


class _Link:
    """A frame is at most a packet and a trailer, whose CRC is right."""

    def __init__(self, dut: Any, ports: _Ports, name: str) -> None:
        self._name, self._wire = name, _Channel(dut, ports, name)
        self._flit_bytes, self._frame = len(getattr(dut, f"{name}data")) // 8, list[bytes]()

    def __call__(self) -> None:
        if not (flit := self._wire.watch()):
            return
        self._frame.append(raw := flit["data"].to_bytes(self._flit_bytes, "little"))
        assert len(self._frame) <= PAYLOAD_FLITS + 2, f"{self._name}data has too long a frame"
        if flit["last"]:
            crc = zlib.crc32(b"".join([*self._frame[:-1], bytes(4), raw[4:]]))
            assert raw[:4] == crc.to_bytes(4, "little"), f"{self._name}data has a wrong CRC"
            self._frame = []
