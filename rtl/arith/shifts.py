"""The shifts and the rounding that number formats are made of."""

from amaranth import Cat, Const, Module, Mux, Value

from tpugen.rtl.common.logic import select, wire


def shift_down(m: Module, name: str, value: Value, amount: Value) -> Value:
    """``value >> amount``, with the bits that fall off gathered in bit 0, the sticky bit."""
    signed = value.shape().signed
    sign = value[-1] if signed else Const(0, 1)
    for bit in reversed(range(len(amount))):
        step = min(1 << bit, len(value) - 1)
        shifted = Cat(value[: step + 1].any(), value[step + 1 :], sign.replicate(step))
        value = wire(m, f"{name}_by_{1 << bit}", Mux(amount[bit], shifted, value.as_unsigned()))
    return value.as_signed() if signed else value


def shift_into(m: Module, name: str, value: Value, amount: Value, bits: int) -> tuple[Value, Value]:
    """The low ``bits`` of :func:`shift_down`, and whether all above them repeat the sign.

    ``value`` is signed. What can no longer reach the result is dropped after each step.
    """
    sign, fits = value[-1], Const(1)
    for top in range(len(amount), 0, -2):
        step, choice = 1 << top - 2, amount[top - 2 : top]
        keep, padded = bits + step - 1, Cat(value, sign.replicate(3 * step))
        starts = range(0, 4 * step, step)
        shifted = [Cat(padded[: at + 1].any(), padded[at + 1 : at + keep]) for at in starts]
        above = [Cat(sign, value[at + keep :]) for at in starts]
        fits &= select(choice, [x.all() | ~x.any() for x in above])
        value = wire(m, f"{name}_by_{step}", select(choice, shifted))
    return value, fits


def normalise(
    m: Module, name: str, value: Value, *, at_most_one: Value | int = 0
) -> tuple[Value, Value]:
    """``value`` with its leading one at the top, and how far it moved. Zero stays zero.

    While ``at_most_one`` is high, it moves no further than that.
    """
    moved: list[Value] = []
    # Two bits of the distance at a time, as a four-way multiplexer is one LUT on many FPGAs.
    for top in range((len(value) - 1).bit_length(), 0, -2):
        step, ways = 1 << max(top - 2, 0), 4 if top > 1 else 2
        steps = [n * step for n in range(ways) if n * step < len(value)]
        empty = [(value[-n:] == 0) & ~Value.cast(at_most_one & (n > 1)) for n in steps[1:]]
        once, twice, thrice = (*empty, Const(0), Const(0))[:3]
        digit = wire(m, f"{name}_{step}s", Cat(once & ~twice | thrice, twice)[: ways // 2])
        shifted = [Cat(Const(0, n), value)[: len(value)] for n in steps]
        value = wire(m, f"{name}_by_{step}", select(digit, shifted))
        moved.insert(0, digit)
    return value, Cat(moved)


def rounds_up(value: Value, dropped: int) -> Value:
    """Whether to add one after dropping the low ``dropped`` bits, to reach the nearest even."""
    return value[dropped - 1] & (value[: dropped - 1].any() | value[dropped])
