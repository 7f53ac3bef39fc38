"""The adder of partial sums, for whichever kinds of number a chip has."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.common.logic import assign, delayed


class Adder(wiring.Component):
    """``total = a + b``, ``latency`` cycles later. Takes a pair every cycle.

    Integers wrap at 32 bits.

    Ports:
        a, b: The two terms, as int32 or fp32.
        is_float: Whether they are fp32. It matters only if the adder has both kinds.
        total: Their sum.
    """

    a: In(32)
    b: In(32)
    is_float: In(1)
    total: Out(32)

    def __init__(self, *, integers: bool, floats: bool, latency: int) -> None:
        self._integers, self._floats, self._latency = integers, floats, latency
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if not self._floats:
            m.d.comb += self.total.eq(delayed(m, "int32", (self.a + self.b)[:32], self._latency))
            return m
        m.submodules.fp32 = fp32 = FloatAdder(depth=self._latency)
        m.d.comb += assign(
            fp32, a=self.a, b=self.b, is_integer=~self.is_float if self._integers else 0
        )
        m.d.comb += self.total.eq(fp32.total)
        return m
