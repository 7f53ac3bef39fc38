"""One lane of the vector unit."""

from amaranth import Const, EnableInserter, Module, Mux, Value, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.vector import ALUS, Op, legal_ops
from tpugen.rtl.common.grid import Wiring
from tpugen.rtl.common.logic import assign, delayed, wire
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.types import Hardware
from tpugen.rtl.vpu.operations import GROUPS, Inputs

# The first ALU's operands come a cycle late, from the cross-lane unit.
LATENCIES = (4, 5)
LANE_WIRING = Wiring(down=(("operands", "results"),), broadcast=("enable", "ops"))


class Operands(data.Struct):
    a0: unsigned(32)
    b0: unsigned(32)
    a1: unsigned(32)
    b1: unsigned(32)
    c: unsigned(32)


class _Alu(wiring.Component):
    """Each group's results join one chain of registers, at the stage at which they are ready.

    Ports:
        enable: Time passes only while this is high.
        op: The operation.
        a, b, c: Its operands.
        result: Its result.
    """

    enable: In(1)
    op: In(6)
    a: In(32)
    b: In(32)
    c: In(32)
    result: Out(32)

    def __init__(self, index: int, ops: frozenset[Op]) -> None:
        self._latency, self._ops = LATENCIES[index], legal_ops(index, ops)
        self._groups = [group for op, group in GROUPS.items() if op in self._ops]
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        groups = [
            group(m, Inputs(self.op, self.a, self.b, self.c, self.enable)) for group in self._groups
        ]
        assert {op for results, _ in groups for op in results} == set(self._ops[1:])
        op: Value = self.op
        result: Value = Const(0, 32)
        for stage in range(self._latency + 1):
            for results in (results for results, latency in groups if latency == stage):
                for value in {id(value): value for value in results.values()}.values():
                    codes = [code for code in results if results[code] is value]
                    result = Mux(op.matches(*codes), value, result)[:32]
            result = wire(m, f"result{stage}", result)
            if stage < self._latency:
                op, result = delayed(m, f"op{stage}", op), delayed(m, f"result{stage}", result)
        m.d.comb += self.result.eq(result)
        return m


class Lane(Stoppable):
    """Two ALUs. Both ``results`` are due five cycles after ``ops``, and never stall.

    ``a0`` and ``b0`` come a cycle after the other operands. There is logic only for the ``known``
    operations. ``enable`` stops time.

    Ports:
        enable: Time passes only while this is high.
        ops: Each ALU's operation.
        operands: Two for each ALU, and a third that they share.
        results: Each ALU's result.
    """

    enable: In(1)
    ops: In(data.ArrayLayout(6, ALUS))
    operands: In(Operands)
    results: Out(data.ArrayLayout(32, ALUS))

    def __init__(self, known: frozenset[Op]) -> None:
        self._known = known
        super().__init__()

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        x = self.operands
        m.submodules.alu0 = first = _Alu(0, self._known)
        m.submodules.alu1 = second = _Alu(1, self._known)
        m.d.comb += assign(
            first, op=delayed(m, "op0", self.ops[0]), a=x.a0, b=x.b0, c=delayed(m, "c", x.c)
        )
        m.d.comb += [alu.enable.eq(self.enable) for alu in (first, second)]
        m.d.comb += assign(second, op=self.ops[1], a=x.a1, b=x.b1, c=x.c)
        m.d.comb += [self.results[0].eq(first.result), self.results[1].eq(second.result)]
        return EnableInserter(self.enable)(m)
