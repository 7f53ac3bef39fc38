"""A multiplier that is wider than an FPGA's."""

from amaranth import Cat, Module, Value

from tpugen.rtl.common.logic import delayed

_HALF = 16


def wide_product(m: Module, name: str, a: Value, b: Value) -> Value:
    """``a * b`` a cycle later, for signed operands of up to 34 bits. Its sum ends in no register.

    The four partial products go straight into registers, as a DSP takes most of a cycle.
    """
    halves = [(x[:_HALF], x[_HALF:].as_signed()) for x in (a, b)]
    low, first, second, high = (
        delayed(m, f"{name}_{i}{j}", halves[0][i] * halves[1][j]) for i in (0, 1) for j in (0, 1)
    )
    upper = Cat(low[_HALF:], high).as_signed() + (first + second)
    return Cat(low[:_HALF], upper)[: len(a) + len(b)].as_signed()
