"""The CRC-32 of Ethernet, a flit per cycle."""

from collections.abc import Callable
from functools import cache

from amaranth import Cat, Module, Mux, Signal, Value

from tpugen.rtl.common.logic import wire

Crc = Callable[..., Value]  # as `frame_crc`

_POLYNOMIAL = 0xEDB8_8320  # reflected: the lowest bit of a flit goes first
_START = 0xFFFF_FFFF


@cache
def _taps(width: int) -> list[int]:
    """For each bit of the remainder, the bits of a flit whose parity it is."""
    taps = [0] * 32
    for position in range(width):
        feedback = taps[0] ^ 1 << position
        taps = [tap ^ feedback * (_POLYNOMIAL >> bit & 1) for bit, tap in enumerate([*taps[1:], 0])]
    return taps


def frame_crc(m: Module, flit: Value, *, valid: Value, last: Value) -> Value:
    """The CRC of the frame so far, with ``flit``. A new frame starts after the ``last``."""
    remainder = Signal(32, init=_START)
    mixed = wire(m, "crc_input", flit ^ remainder)
    following = wire(m, "crc_next", Cat((mixed & tap).xor() for tap in _taps(len(flit))))
    with m.If(valid):
        m.d.sync += remainder.eq(Mux(last, _START, following))
    return ~following
