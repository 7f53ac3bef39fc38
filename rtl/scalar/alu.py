"""The scalar unit's one-cycle operations."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from tpugen.rtl.common.logic import wire
from tpugen.rtl.scalar.decoder import Alu


def compute(m: Module, operation: Any, a: Value, b: Value) -> Value:
    """``a`` and ``b`` combined. Sums wrap."""
    # A left shift is a right shift of the reversed word, so one shifter serves all three.
    left = operation == Alu.SLL
    extended = Cat(Mux(left, a[::-1], a), a[31] & (operation == Alu.SRA)).as_signed()
    shifted = wire(m, "shifted", (extended >> b[:5])[:32])
    subtracts = operation != Alu.ADD
    signs = [x[31] & (operation == Alu.SLT) for x in (a, b)]
    total = Cat(1, a, signs[0]) + Cat(subtracts, Cat(b, signs[1]) ^ subtracts.replicate(33))
    total = wire(m, "total", total[1:34])
    results = {
        Alu.ADD: total,
        Alu.SUB: total,
        Alu.SLT: total[32],
        Alu.SLTU: total[32],
        Alu.XOR: a ^ b,
        Alu.OR: a | b,
        Alu.AND: a & b,
        Alu.SLL: shifted[::-1],
    }
    result = Signal(32, name="alu_result")
    with m.Switch(operation):
        for case, value in results.items():
            with m.Case(case):
                m.d.comb += result.eq(value)
        with m.Default():
            m.d.comb += result.eq(shifted)
    return result


def branch_taken(funct3: Value, a: Value, b: Value) -> Value:
    negate, is_unsigned, ordered = funct3[0], funct3[1], funct3[2]
    less = Cat(a[:31], a[31] ^ ~is_unsigned) < Cat(b[:31], b[31] ^ ~is_unsigned)
    return Mux(ordered, less, a == b) ^ negate
