"""The fp32 adder."""

from amaranth import Cat, Const, Module, Mux, Value, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.arith.float32 import SPECIAL_EXPONENT, Float32, pack
from tpugen.rtl.arith.shifts import normalise, rounds_up, shift_down
from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import assign, delayed, struct, view, wire
from tpugen.rtl.common.types import Shaped

# Below the 24-bit significand lie a guard, a round and a sticky bit.
_EXTRA = 3
_WIDE = 24 + _EXTRA

# The steps that end in a register, for each depth.
_CUTS = {
    1: ("round",),
    2: ("add", "round"),
    3: ("order", "add", "round"),
    4: ("order", "add", "normalise", "round"),
    5: ("order", "align", "add", "normalise", "round"),
}


class _Head(data.Struct):
    """What the larger operand settles about the result."""

    sign: unsigned(1)
    exponent: unsigned(8)
    subtract: unsigned(1)
    nan: unsigned(1)
    infinite: unsigned(1)
    integer: unsigned(1)


class _Ordered(data.Struct):
    head: _Head
    large: unsigned(24)
    small: unsigned(24)
    distance: unsigned(5)


class _Aligned(data.Struct):
    head: _Head
    large: unsigned(24)
    small: unsigned(_WIDE)


class _Added(data.Struct):
    head: _Head
    total: unsigned(_WIDE + 1)


class _Normal(data.Struct):
    head: _Head
    shift: unsigned(5)
    nonzero: unsigned(1)
    fraction: unsigned(23)
    round_up: unsigned(1)


class FloatAdder(wiring.Component):
    """``total = a + b`` in fp32, ``depth`` cycles later (1 to 5). Takes a pair every cycle.

    Rounds to nearest even. Subnormal operands and results become a zero of the same sign, and
    every NaN result is 0x7fc00000.

    A pair marked ``is_integer`` is added as int32, and wraps. Its low 23 bits go the significands'
    way, unshifted, and the others the exponent's. That costs a third of an adder of its own.

    Ports:
        a, b: The two terms.
        is_integer: Adds this pair as int32.
        total: Their sum.
    """

    a: In(32)
    b: In(32)
    is_integer: In(1)
    total: Out(32)

    def __init__(self, *, depth: int) -> None:
        parameters.count("depth", depth, min(_CUTS), max(_CUTS))
        self._cuts = _CUTS[depth]
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def cut(step: str, value: Shaped) -> Shaped:
            return delayed(m, step, value) if step in self._cuts else value

        ordered = cut(
            "order", _order(m, view(Float32, self.a), view(Float32, self.b), self.is_integer)
        )
        aligned = cut("align", _align(m, ordered))
        added = cut("add", _add(m, aligned))
        normal = cut("normalise", _normalise(m, added))
        m.d.comb += self.total.eq(cut("round", _round(m, normal)))
        return m


def _order(m: Module, a: Float32, b: Float32, integer: Value) -> _Ordered:
    """Puts the larger magnitude first. A subnormal is sent so far down that it cannot count."""
    swap = wire(m, "swap", Cat(a.fraction, a.exponent) < Cat(b.fraction, b.exponent))
    a_zero, b_zero = wire(m, "a_zero", a.exponent == 0), wire(m, "b_zero", b.exponent == 0)
    a_special = wire(m, "a_special", a.exponent == SPECIAL_EXPONENT)
    b_special = wire(m, "b_special", b.exponent == SPECIAL_EXPONENT)
    gap = wire(m, "gap", Mux(swap, b.exponent - a.exponent, a.exponent - b.exponent)[:8])
    far = wire(m, "far", gap[5:].any() | a_zero | b_zero)
    # Of two zeros, the sum is negative only if both are.
    sign = Mux(a_zero & b_zero, a.sign & b.sign, Mux(swap, b.sign, a.sign))
    high = Cat(a.exponent, a.sign) + Cat(b.exponent, b.sign)

    out = struct(_Ordered, name="ordered")
    m.d.comb += assign(
        out.head,
        sign=Mux(integer, high[8], sign),
        exponent=Mux(integer, high, Mux(swap, b.exponent, a.exponent)),
        subtract=(a.sign ^ b.sign) & ~integer & ~a_zero & ~b_zero,
        nan=~integer
        & (
            a_special & a.fraction.any()
            | b_special & b.fraction.any()
            | a_special & b_special & (a.sign ^ b.sign)
        ),
        infinite=~integer & (a_special | b_special),
        integer=integer,
    )
    m.d.comb += assign(
        out,
        large=Cat(Mux(swap, b.fraction, a.fraction), ~integer),
        small=Cat(Mux(swap, a.fraction, b.fraction), ~integer),
        distance=Mux(integer, 0, Mux(far, 31, gap[:5])),  # saturates
    )
    return out


def _align(m: Module, ordered: _Ordered) -> _Aligned:
    """Shifts the smaller operand down. The bits that fall off gather in the sticky bit."""
    small = shift_down(m, "small", Cat(Const(0, _EXTRA), ordered.small), ordered.distance)
    out = struct(_Aligned, name="aligned")
    m.d.comb += assign(out, head=ordered.head, large=ordered.large, small=small)
    return out


def _add(m: Module, aligned: _Aligned) -> _Added:
    subtract = aligned.head.subtract
    large = Cat(Const(0, _EXTRA), aligned.large)
    small = Cat(aligned.small, 0) ^ subtract.replicate(_WIDE + 1)
    out = struct(_Added, name="added")
    # One carry chain does both: the extra low bit carries the 1 that completes the negation.
    m.d.comb += assign(out, head=aligned.head, total=(Cat(1, large) + Cat(subtract, small))[1:])
    return out


def _normalise(m: Module, added: _Added) -> _Normal:
    """Shifts the leading one to the top, and decides the rounding."""
    integer = added.head.integer
    total, shift = normalise(m, "total", added.total, at_most_one=integer)
    out = struct(_Normal, name="normal")
    m.d.comb += assign(
        out,
        head=added.head,
        shift=Mux(integer, ~total[-1], shift),  # which adds an integer's carry to its high bits
        nonzero=total[-1],
        fraction=total[_EXTRA + 1 : -1],
        round_up=rounds_up(total, _EXTRA + 1),
    )
    return out


def _round(m: Module, normal: _Normal) -> Value:
    head = normal.head
    exponent = wire(m, "exponent", head.exponent + 1 - normal.shift)
    rounded = wire(m, "rounded", Cat(normal.fraction, exponent[:8]) + normal.round_up)
    # A carry out of the largest finite number gives infinity's pattern by itself. Sums in the
    # subnormal range are exact, so none of them could have rounded up to a normal number.
    return pack(
        sign=Mux(
            head.integer, head.sign ^ exponent[8], head.sign & (normal.nonzero | ~head.subtract)
        ),
        exponent=rounded[23:],
        fraction=rounded[:23],
        nan=head.nan,
        infinite=head.infinite | ~head.integer & normal.nonzero & (exponent == SPECIAL_EXPONENT),
        zero=~head.integer & (~normal.nonzero | (exponent <= 0)),
    )
