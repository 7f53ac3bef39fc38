"""The shifts and the rounding that number formats are made of."""

from amaranth import Cat, Const, Module, Mux, Value

from tpugen.rtl.common.logic import wire


def shift_down(m: Module, name: str, value: Value, amount: Value) -> Value:
    """``value >> amount``, with the bits that fall off gathered in bit 0, the sticky bit."""
    signed = value.shape().signed
    sign = value[-1] if signed else Const(0, 1)
    for bit in reversed(range(len(amount))):
        step = min(1 << bit, len(value) - 1)
        shifted = Cat(value[: step + 1].any(), value[step + 1 :], sign.replicate(step))
        value = wire(m, f"{name}_by_{1 << bit}", Mux(amount[bit], shifted, value.as_unsigned()))
    return value.as_signed() if signed else value


def normalise(m: Module, name: str, value: Value) -> tuple[Value, Value]:
    """``value`` with its leading one at the top, and how far it moved. Zero stays zero."""
    moved: list[Value] = []
    for bit in reversed(range((len(value) - 1).bit_length())):
        step = 1 << bit
        empty = wire(m, f"{name}_top_{step}_empty", value[-step:] == 0)
        value = wire(m, f"{name}_by_{step}", Mux(empty, Cat(Const(0, step), value[:-step]), value))
        moved.insert(0, empty)
    return value, Cat(moved)


def rounds_up(value: Value, dropped: int) -> Value:
    """Whether to add one after dropping the low ``dropped`` bits, to reach the nearest even."""
    return value[dropped - 1] & (value[: dropped - 1].any() | value[dropped])
