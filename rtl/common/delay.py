"""Delay lines that advance together, on one enable."""

from amaranth import Module, Signal, Value
from amaranth.utils import ceil_log2

from tpugen.rtl.common.logic import assign, delayed, like
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.types import Shaped

# Longer lines are ring buffers, which cost far less to export and to simulate.
_MOST_REGISTERS = 8


class DelayLines:
    """Adds lines of at most ``longest`` cycles to ``m``. Time passes only while ``enable`` is high.

    The lines are not reset: for its length, a line repeats whatever it held.
    """

    def __init__(self, m: Module, enable: Value, *, longest: int) -> None:
        self._m, self._enable = m, enable
        self._now = Signal(ceil_log2(longest), name="ring_position")
        with m.If(enable):
            m.d.sync += self._now.eq(self._now + 1)

    def delay(self, name: str, value: Shaped, cycles: int) -> Shaped:
        m = self._m
        if cycles <= _MOST_REGISTERS:
            with m.If(self._enable):
                return delayed(m, name, value, cycles)
        m.submodules[name] = ring = Ram(width=len(Value.cast(value)), depth=1 << ceil_log2(cycles))
        out = like(value, f"{name}_d{cycles}")
        m.d.comb += assign(
            ring,
            write_enable=self._enable,
            write_address=self._now,
            write_data=value,
            read_enable=self._enable,
            read_address=self._now - (cycles - 1),
        )
        m.d.comb += Value.cast(out).eq(ring.read_data)
        return out
