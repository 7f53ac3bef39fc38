"""The scalar unit's one-cycle operations."""

from amaranth import Cat, Module, Mux, Value

from tpugen.rtl.common.logic import one_of, wire
from tpugen.rtl.scalar.decoder import Alu


def compute(
    m: Module, operation: Value, a: Value, b: Value, *, wanted: Value, otherwise: Value
) -> Value:
    """``a`` and ``b`` combined if that is ``wanted``, or else ``otherwise``. Sums wrap.

    The sum and the shifts take most of the cycle, so only one gate follows them.
    """

    def does(*cases: Alu) -> Value:
        return wanted & operation.matches(*cases)

    right = wire(m, "right", (Cat(a, a[31] & (operation == Alu.SRA)).as_signed() >> b[:5])[:32])
    left = wire(m, "left", (a << b[:5])[:32])
    subtracts = operation != Alu.ADD
    signs = [x[31] & (operation == Alu.SLT) for x in (a, b)]
    total = Cat(1, a, signs[0]) + Cat(subtracts, Cat(b, signs[1]) ^ subtracts.replicate(33))
    total = wire(m, "total", total[1:34])
    bitwise = Mux(operation == Alu.XOR, a ^ b, Mux(operation == Alu.OR, a | b, a & b))
    early = wire(
        m, "early", one_of([(does(Alu.XOR, Alu.OR, Alu.AND), bitwise), (~wanted, otherwise)])
    )
    late = [(does(Alu.SRL, Alu.SRA), right), (does(Alu.SLL), left)]
    late += [(does(Alu.ADD, Alu.SUB), total[:32]), (does(Alu.SLT, Alu.SLTU), total[32])]
    return early | one_of(late)


def branch_taken(funct3: Value, a: Value, b: Value) -> Value:
    negate, is_unsigned, ordered = funct3[0], funct3[1], funct3[2]
    less = Cat(a[:31], a[31] ^ ~is_unsigned) < Cat(b[:31], b[31] ^ ~is_unsigned)
    return Mux(ordered, less, a == b) ^ negate
