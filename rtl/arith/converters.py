"""Conversions between fp32 and the other types. Each is due ``LATENCY`` cycles after its input."""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Value

from tpugen.rtl.arith.float32 import BIAS, Float32, is_nan, pack
from tpugen.rtl.arith.shifts import normalise, rounds_up, shift_down
from tpugen.rtl.common.logic import delayed, view, wire

LATENCY = 2


@dataclass(frozen=True)
class Fp8:
    name: str
    fraction_bits: int
    bias: int
    largest: int
    nan: int
    has_infinity: bool


E4M3 = Fp8("e4m3", fraction_bits=3, bias=7, largest=0x7E, nan=0x7F, has_infinity=False)
E5M2 = Fp8("e5m2", fraction_bits=2, bias=15, largest=0x7B, nan=0x7E, has_infinity=True)


def int_to_float(m: Module, word: Value) -> Value:
    """Rounds to nearest even."""
    magnitude = delayed(m, "itof_magnitude", Mux(word[31], -word, word)[:32])
    normal, moved = normalise(m, "itof", magnitude)
    normal = delayed(m, "itof_normal", normal)
    exponent = delayed(m, "itof_exponent", BIAS + 31 - moved)
    rounded = Cat(normal[8:31], exponent[:8]) + rounds_up(normal, 8)
    return Mux(normal[31], Cat(rounded[:31], delayed(m, "itof_sign", word[31], LATENCY)), 0)


def float_to_int(m: Module, word: Value, *, nearest: Value) -> Value:
    """Rounds to ``nearest`` even, or else toward zero. It saturates, and NaN gives zero."""
    x = view(Float32, word)
    distance = wire(m, "ftoi_distance", BIAS + 31 - x.exponent)
    # Two bits lie below the point. Anything that moves 63 places is as good as zero.
    amount = Mux(distance[6:].any(), 63, distance[:6])[:6]
    fixed = delayed(
        m, "ftoi_fixed", shift_down(m, "ftoi", Cat(Const(0, 10), x.fraction, 1), amount)
    )
    magnitude = delayed(
        m, "ftoi_magnitude", fixed[2:] + (delayed(m, "ftoi_nearest", nearest) & rounds_up(fixed, 2))
    )
    sign, nan, large = delayed(m, "ftoi_flags", Cat(x.sign, is_nan(x), distance <= 0), LATENCY)
    limit = Cat((~sign).replicate(31), sign)
    return Mux(nan, 0, Mux(large, limit, Mux(sign, -magnitude, magnitude)[:32]))


def to_bf16(m: Module, word: Value) -> Value:
    """Flushes subnormals and rounds to nearest even. The result stays in the high half."""
    x = view(Float32, word)
    rounded = wire(m, "bf16_rounded", word[16:31] + rounds_up(word, 16))
    result = pack(
        sign=x.sign,
        exponent=rounded[7:],
        fraction=Cat(Const(0, 16), rounded[:7]),
        nan=is_nan(x),
        infinite=Const(0),
        zero=x.exponent == 0,
    )
    return delayed(m, "bf16", result, LATENCY)


def to_fp8(m: Module, kind: Fp8, word: Value, *, saturate: Value) -> Value:
    """Rounds to nearest even, and keeps subnormals."""
    x, name, bits = view(Float32, word), f"to_{kind.name}", kind.fraction_bits
    exponent = wire(m, f"{name}_exponent", x.exponent - (BIAS - kind.bias))
    below = wire(m, f"{name}_below", Mux(exponent > 0, 0, 1 - exponent))
    significand = Cat(x.fraction[: 22 - bits].any(), x.fraction[22 - bits :], 1)
    amount = Mux(below[3:].any(), 7, below[:3])[:3]
    fixed = delayed(m, f"{name}_fixed", shift_down(m, name, significand, amount))
    # The hidden bit, where there is one, adds the last one to the exponent.
    base = delayed(m, f"{name}_base", Mux(exponent > 0, exponent - 1, 0)[:8])
    code = delayed(m, f"{name}_code", (base << bits) + fixed[2:] + rounds_up(fixed, 2))
    sign, nan, clamp = delayed(m, f"{name}_flags", Cat(x.sign, is_nan(x), saturate), LATENCY)
    unbounded = Cat(Const(kind.largest + 1, 7), sign) if kind.has_infinity else kind.nan
    overflowed = Mux(clamp, Cat(Const(kind.largest, 7), sign), unbounded)
    return Mux(nan, kind.nan, Mux(code > kind.largest, overflowed, Cat(code[:7], sign)))


def normalise_fp8(m: Module, name: str, kind: Fp8, code: Value, bias: int) -> tuple[Value, Value]:
    """The fraction and the exponent, with ``bias``, of a magnitude. Subnormals become normal."""
    bits = kind.fraction_bits
    normal, moved = normalise(m, name, Cat(code[:bits], code[bits:].any()))
    return normal[:bits], Mux(code[bits:].any(), code[bits:], 1) + (bias - kind.bias) - moved


def from_fp8(m: Module, kind: Fp8, word: Value) -> Value:
    """Exact."""
    name, code = f"from_{kind.name}", word[:7]
    fraction, exponent = normalise_fp8(m, name, kind, code, BIAS)
    result = pack(
        sign=word[7],
        exponent=exponent,
        fraction=Cat(Const(0, 23 - len(fraction)), fraction),
        nan=code > kind.largest + kind.has_infinity,
        infinite=code > kind.largest,
        zero=code == 0,
    )
    return delayed(m, name, result, LATENCY)
