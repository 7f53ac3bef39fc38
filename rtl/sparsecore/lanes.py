"""A tile's arithmetic, from the vector unit's own adder, multiplier and rsqrt."""

from amaranth import Const, EnableInserter, Module, Mux, Value, unsigned
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from tpugen.arch.vector import Op
from tpugen.rtl.arith import float_multiplier, transcendental
from tpugen.rtl.arith.float32 import Float32
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.common.grid import Wiring
from tpugen.rtl.common.logic import assign, delayed, view, wire
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.types import Hardware
from tpugen.rtl.sparsecore.layouts import Formula

ADD_LATENCY = 4
# Stages, counted from the issue of a vector. Its operands come from RAM in stage 1.
ADDING = 1 + float_multiplier.LATENCY
SUMMED = ADDING + ADD_LATENCY
ROOTED = SUMMED + transcendental.LATENCY

LANE_WIRING = Wiring(down=(("operands", "results"),), broadcast=("enable", "control"))
ADDER_WIRING = Wiring(down=(("operands", "total"),), broadcast=("enable",))


class Control(data.Struct):
    formula: Formula
    scale: unsigned(32)
    # For each stage from 0 to ADDING: its sum is the one that is leaving the adder now.
    forward: unsigned(ADDING + 1)


class Operands(data.Struct):
    x: unsigned(32)
    sum: unsigned(32)


class Results(data.Struct):
    sum: unsigned(32)
    root: unsigned(32)  # the rsqrt of an earlier sum, or +0 if that was zero


class Lane(Stoppable):
    """Works out a :class:`Formula` in each cycle, and never stalls. ``enable`` stops time.

    The formula, its scale and its operands come in stage 1. An addend picks up newer sums on its
    way to the adder, so one sum can take a term every four cycles.

    Ports:
        enable: Time passes only while this is high.
        control: The formula, its scale, and the stages that take the newest sum.
        operands: An element of a row, and the sum that it joins.
        results: The new sum, and the reciprocal root of an earlier one.
    """

    enable: In(1)
    control: In(Control)
    operands: In(Operands)
    results: Out(Results)

    def __init__(self, *, roots: bool) -> None:
        self._roots = roots
        super().__init__()

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        m.submodules.adder = adder = FloatAdder(depth=ADD_LATENCY)
        x, forward = self.operands.x, self.control.forward
        formula = Value.cast(self.control.formula)
        fresh = delayed(m, "fresh", adder.total)
        old = wire(m, "old", Mux(delayed(m, "collided", forward[0]), fresh, self.operands.sum))

        adds_to_x = wire(m, "adds_to_x", formula.matches(Formula.SQUARE, Formula.APPLY))
        left = Mux(formula == Formula.ZERO, 0, Mux(adds_to_x, old, x))
        right = Mux(formula.matches(Formula.SQUARE, Formula.SCALE), old, self.control.scale)
        product = float_multiplier.multiply_floats(
            m, wire(m, "left", left), wire(m, "right", right)
        )

        addend = Mux(adds_to_x, x, Mux(formula == Formula.ACCUMULATE, old, 0))
        for stage in range(1, ADDING):
            addend = delayed(m, f"addend{stage}", Mux(forward[stage], adder.total, addend))
        m.d.comb += assign(adder, a=Mux(forward[ADDING], adder.total, addend), b=product)
        m.d.comb += self.results.sum.eq(adder.total)

        if self._roots:
            root = transcendental.evaluate(m, Const(Op.RSQRT, 6), adder.total, enable=self.enable)
            zero = delayed(m, "zero", view(Float32, adder.total).exponent == 0, ROOTED - SUMMED)
            m.d.comb += self.results.root.eq(Mux(zero, 0, root))
        return EnableInserter(self.enable)(m)


class AdderLane(Stoppable):
    """``total`` is the sum of ``operands``, four enabled cycles later.

    Ports:
        enable: Time passes only while this is high.
        operands: Two fp32 terms.
        total: Their sum.
    """

    enable: In(1)
    operands: In(Operands)
    total: Out(32)

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        m.submodules.adder = adder = FloatAdder(depth=ADD_LATENCY)
        m.d.comb += assign(adder, a=self.operands.sum, b=self.operands.x)
        m.d.comb += self.total.eq(adder.total)
        return EnableInserter(self.enable)(m)
