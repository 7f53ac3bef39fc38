"""One end of a link, flit by flit. It speaks the RTL's protocol, but not with its timing."""

import zlib
from collections import deque
from typing import NamedTuple

from tpugen.arch.ici import BUFFER_FLITS, CHANNELS, TRAILER_FIELDS

_WRAP = 2 * BUFFER_FLITS


class Packet(NamedTuple):
    channel: int
    flits: tuple[int, ...]


class Flit(NamedTuple):
    data: int
    last: bool


class LinkEnd:
    """Sends the packets in ``outgoing``. Those that come wait in ``buffers`` until taken."""

    def __init__(self, flit_bytes: int) -> None:
        self._flit_bytes = flit_bytes
        self.outgoing = deque[Packet]()
        self.buffers = [deque[Packet]() for _ in range(CHANNELS)]
        # Counts of flits never wrap here, only on the wire.
        self._unaccepted: dict[int, Packet] = {}  # by the position at which each starts
        self._end = self._position = self._attempt = 0
        self._spent, self._credited = [0] * CHANNELS, [0] * CHANNELS
        self._accepted = self._wanted = self._frames = 0
        self._freed = [0] * CHANNELS
        self._leaving, self._coming = deque[Flit](), list[int]()

    @property
    def idle(self) -> bool:
        return not self.outgoing and not self._unaccepted

    def take(self, channel: int) -> Packet:
        packet = self.buffers[channel].popleft()
        self._freed[channel] += len(packet.flits)
        return packet

    def transmit(self) -> Flit:
        if not self._leaving:
            self._admit()
            channel, flits = self._unaccepted.get(self._position, Packet(0, ()))
            self._position += len(flits)
            self._frames += 1
            fields = {"position": self._position, "attempt": self._attempt, "channel": channel}
            fields |= {"accepted": self._accepted, "wanted": self._wanted, "crc": 0}
            fields |= {"freed_channel": self._frames, "freed": self._freed[self._frames % CHANNELS]}
            trailer = 0
            for name, (width, _) in reversed(TRAILER_FIELDS.items()):
                trailer = trailer << width | fields[name] % (1 << width)
            self._leaving += [Flit(flit, False) for flit in flits]
            self._leaving.append(Flit(trailer | self._crc([*flits, trailer]), True))
        return self._leaving.popleft()

    def receive(self, flit: Flit) -> None:
        if not flit.last:
            self._coming.append(flit.data)
            return
        flits, self._coming, rest, trailer = self._coming, [], flit.data, {}
        for name, (width, _) in TRAILER_FIELDS.items():
            rest, trailer[name] = divmod(rest, 1 << width)
        if self._crc([*flits, flit.data - trailer["crc"]]) != trailer["crc"]:
            return
        self._hear(trailer)
        if trailer["attempt"] != self._wanted:
            return
        if (self._accepted + len(flits)) % _WRAP != trailer["position"]:
            self._wanted ^= 1
        elif flits:
            self._accepted += len(flits)
            buffer = self.buffers[trailer["channel"]]
            buffer.append(Packet(trailer["channel"], tuple(flits)))
            if sum(len(packet.flits) for packet in buffer) > BUFFER_FLITS:
                raise OverflowError("the far end sent a packet for which it had no credits")

    def _hear(self, trailer: dict[str, int]) -> None:
        accepted = self._end - (self._end - trailer["accepted"]) % _WRAP
        self._unaccepted = {at: x for at, x in self._unaccepted.items() if at >= accepted}
        if trailer["wanted"] != self._attempt:
            self._position, self._attempt = accepted, trailer["wanted"]
        spent = self._spent[channel := trailer["freed_channel"]]
        self._credited[channel] = spent - (spent - trailer["freed"]) % _WRAP

    def _admit(self) -> None:
        if not self.outgoing:
            return
        channel, flits = self.outgoing[0]
        held = self._spent[channel] - self._credited[channel]
        unaccepted = self._end - min(self._unaccepted, default=self._end)
        if max(held, unaccepted) + len(flits) <= BUFFER_FLITS:
            self._unaccepted[self._end] = self.outgoing.popleft()
            self._end += len(flits)
            self._spent[channel] += len(flits)

    def _crc(self, flits: list[int]) -> int:
        return zlib.crc32(b"".join(flit.to_bytes(self._flit_bytes, "little") for flit in flits))
