"""RV32M: multiply and divide."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.arith.multiplier import wide_product
from tpugen.rtl.common.logic import delayed, wire


class MulDiv(wiring.Component):
    """Pulses ``done`` with the ``result``, 3 cycles after ``start`` or 35 for a division.

    The caller holds ``funct3``, ``a`` and ``b`` until then.

    Ports:
        start: Begins an operation.
        funct3: Which one, as in the instruction.
        a, b: Its operands.
        done: Pulses when it is over.
        result: Its result, in that cycle.
    """

    start: In(1)
    funct3: In(3)
    a: In(32)
    b: In(32)
    done: Out(1)
    result: Out(32)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        divide = self.funct3[2]
        product, multiplied = self._multiply(m, self.start & ~divide)
        quotient, divided = self._divide(m, self.start & divide)
        m.d.sync += self.done.eq(multiplied | divided)
        m.d.comb += self.result.eq(delayed(m, "result", Mux(divide, quotient, product)))
        return m

    def _multiply(self, m: Module, start: Value) -> tuple[Value, Value]:
        variant = self.funct3[:2]  # mul, mulh, mulhsu, mulhu
        a = Cat(self.a, self.a[31] & (variant != 3)).as_signed()
        b = Cat(self.b, self.b[31] & (variant == 1)).as_signed()
        product = delayed(m, "product", wide_product(m, "product", a, b))
        result = Mux(variant == 0, product[:32], product[32:64])
        return result, delayed(m, "multiplying", start, 2, reset=True)

    def _divide(self, m: Module, start: Value) -> tuple[Value, Value]:
        """Restoring division of the magnitudes, a bit per cycle. Quotients round toward zero."""
        is_signed, wants_remainder = ~self.funct3[0], self.funct3[1]
        a_negative, b_negative = self.a[31] & is_signed, self.b[31] & is_signed
        # Dividend bits leave `quotient` at the top as quotient bits enter it at the bottom.
        quotient, remainder, divisor = (
            Signal(32, name=name, reset_less=True) for name in ("quotient", "remainder", "divisor")
        )
        steps = Signal(range(33))
        negate = Signal(reset_less=True)
        trial = wire(m, "trial", Cat(quotient[31], remainder) - divisor)
        with m.If(start):
            m.d.sync += [
                quotient.eq(Mux(a_negative, -self.a, self.a)),
                divisor.eq(Mux(b_negative, -self.b, self.b)),
                remainder.eq(0),
                steps.eq(32),
                # Division by zero gives all ones, whatever the dividend's sign.
                negate.eq(
                    Mux(wants_remainder, a_negative, (a_negative ^ b_negative) & self.b.any())
                ),
            ]
        with m.Elif(steps.any()):
            m.d.sync += [
                quotient.eq(Cat(~trial[-1], quotient)),
                remainder.eq(Mux(trial[-1], Cat(quotient[31], remainder), trial)),
                steps.eq(steps - 1),
            ]
        magnitude = delayed(m, "magnitude", Mux(wants_remainder, remainder, quotient))
        result = Mux(negate, -magnitude, magnitude)[:32]
        return result, delayed(m, "dividing", steps == 1, 2, reset=True)
