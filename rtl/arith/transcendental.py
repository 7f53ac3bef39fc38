"""exp2, log2, reciprocal and rsqrt, from the parabolas in ``arch.curves``."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed, unsigned
from amaranth.lib import data

from tpugen.arch.curves import CURVES, OFFSET_BITS, POINT
from tpugen.arch.vector import Op
from tpugen.rtl.arith.float32 import BIAS, SPECIAL_EXPONENT, Float32, is_nan, pack
from tpugen.rtl.arith.shifts import normalise
from tpugen.rtl.common.logic import assign, delayed, struct, view, wire
from tpugen.rtl.common.rom import Rom

LATENCY = 5
_TABLES = list(CURVES)


class _Outline(data.Struct):
    """The result is (whole + the curve's value) * 2^scale, unless a flag overrides it."""

    whole: signed(8)
    scale: signed(9)
    sign: unsigned(1)
    nan: unsigned(1)
    infinite: unsigned(1)
    zero: unsigned(1)


def evaluate(m: Module, op: Value, word: Value, *, enable: Value) -> Value:
    """The function ``op`` of an fp32, ``LATENCY`` cycles later. The last step truncates.

    The table is a module of its own, and so needs the ``enable`` that stops the caller's time.
    """
    outline, table, fraction = _reduce(m, op, view(Float32, word))
    index = delayed(m, "curve_index", Cat(fraction[OFFSET_BITS:], table))
    x = delayed(m, "curve_x", fraction[:OFFSET_BITS], 2)
    c0, c1, c2 = _coefficients(m, index, enable)
    slope = delayed(m, "slope", c1 + (c2 * x)[OFFSET_BITS:].as_signed())
    step = (slope * delayed(m, "curve_x_late", x))[OFFSET_BITS:].as_signed()
    outline = delayed(m, "outline", outline, 3)
    total = (delayed(m, "c0_late", c0) + (outline.whole << POINT)) + step
    total = delayed(m, "total", total[: POINT + 9].as_signed())
    outline = delayed(m, "outline_late", outline)

    normal, moved = normalise(m, "curve", wire(m, "magnitude", abs(total)[: POINT + 8]))
    normal, moved = delayed(m, "curve_normal", normal[-24:]), delayed(m, "curve_moved", moved)
    top = delayed(m, "curve_top", outline.scale + (BIAS + 7))
    negative = delayed(m, "negative", total < 0)
    outline = delayed(m, "outline_last", outline)
    exponent = wire(m, "curve_exponent", top - moved)
    result = pack(
        sign=outline.sign | negative & ~outline.infinite & ~outline.zero,
        exponent=exponent,
        fraction=normal[-24:-1],
        nan=outline.nan,
        infinite=outline.infinite | ~outline.zero & (exponent >= SPECIAL_EXPONENT),
        zero=outline.zero | ~normal[-1] | (exponent <= 0),
    )
    return wire(m, "curve_result", result)


def _coefficients(m: Module, index: Value, enable: Value) -> list[Value]:
    """Those of the parabola at ``index``, a cycle later."""
    parabolas = [parabola for curve in CURVES.values() for parabola in curve]
    widths = (max(map(abs, column)).bit_length() + 1 for column in zip(*parabolas, strict=True))
    layout = data.StructLayout({f"c{n}": signed(width) for n, width in enumerate(widths)})
    words = [layout.const(dict(zip(layout.members, x, strict=True))).as_bits() for x in parabolas]
    m.submodules.curves = rom = Rom("vpu_curves", words, width=layout.size)
    m.d.comb += assign(rom, enable=enable, address=index)
    return [wire(m, name, view(layout, rom.word)[name]) for name in layout.members]


def _reduce(m: Module, op: Value, x: Float32) -> tuple[_Outline, Value, Value]:
    """Splits the work into what the exponent settles, and a fraction to look up in a table."""
    outline = struct(_Outline)
    table = Signal(range(len(_TABLES)))
    fraction = Signal(23)
    power = wire(m, "power", x.exponent - BIAS)
    zero, special = x.exponent == 0, x.exponent == SPECIAL_EXPONENT
    negative = x.sign & ~zero
    m.d.comb += [fraction.eq(x.fraction), outline.nan.eq(is_nan(x))]
    with m.Switch(op):
        with m.Case(Op.EXP2):
            distance = wire(m, "exp2_distance", 6 - power)  # from the largest that is in range
            magnitude = (
                Cat(Const(0, 6), x.fraction, 1) >> Mux(distance[5:].any(), 31, distance[:5])[:5]
            )
            fixed = wire(m, "exp2_fixed", Mux(x.sign, -magnitude, magnitude))
            m.d.comb += [table.eq(_TABLES.index("exp2")), fraction.eq(fixed)]
            large = distance < 0
            m.d.comb += assign(
                outline, scale=fixed >> 23, infinite=large & ~x.sign, zero=large & x.sign
            )
        with m.Case(Op.LOG2):
            m.d.comb += table.eq(_TABLES.index("log2"))
            m.d.comb += assign(
                outline, whole=power, sign=zero, infinite=zero | special, nan=is_nan(x) | negative
            )
        with m.Case(Op.RECIPROCAL):
            m.d.comb += table.eq(_TABLES.index("reciprocal"))
            m.d.comb += assign(outline, scale=-power, sign=x.sign, infinite=zero, zero=special)
        with m.Default():
            m.d.comb += table.eq(_TABLES.index("rsqrt_even") + power[0])
            m.d.comb += assign(
                outline,
                scale=-(power >> 1),
                sign=x.sign,
                infinite=zero,
                zero=special,
                nan=is_nan(x) | negative,
            )
    return outline, table, fraction
