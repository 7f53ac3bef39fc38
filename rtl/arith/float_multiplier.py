"""The fp32 multiplier."""

from amaranth import Cat, Module, Mux, Value

from tpugen.rtl.arith.float32 import BIAS, SPECIAL_EXPONENT, Float32, is_nan, pack
from tpugen.rtl.arith.shifts import rounds_up
from tpugen.rtl.common.logic import delayed, view, wire

LATENCY = 3


def multiply_floats(m: Module, left: Value, right: Value) -> Value:
    """The product, ``LATENCY`` cycles later, rounded to nearest even. Subnormals become zero."""
    a, b = view(Float32, left), view(Float32, right)
    special = wire(
        m, "fmul_special", (a.exponent == SPECIAL_EXPONENT) | (b.exponent == SPECIAL_EXPONENT)
    )
    zero = wire(m, "fmul_zero", (a.exponent == 0) | (b.exponent == 0))
    flags = Cat(a.sign ^ b.sign, is_nan(a) | is_nan(b) | special & zero, special, zero)
    sign, nan, special, zero = delayed(m, "fmul_flags", flags, LATENCY)

    factors = [delayed(m, f"fmul_{n}", Cat(x.fraction, 1)) for n, x in (("a", a), ("b", b))]
    product = delayed(m, "fmul_product", factors[0] * factors[1])
    scale = delayed(m, "fmul_scale", a.exponent + b.exponent - BIAS, 2)
    normal = wire(m, "fmul_normal", Mux(product[47], product[:47], Cat(0, product[:46])))
    exponent = delayed(m, "fmul_exponent", scale + product[47])
    fraction = delayed(m, "fmul_fraction", normal[24:])
    up = delayed(m, "fmul_up", rounds_up(normal, 24))

    # Just under the normal range, rounding has one bit less: all ones reach the smallest normal.
    rescued = wire(m, "fmul_rescued", (exponent == 0) & fraction.all())
    rounded = wire(m, "fmul_rounded", Cat(fraction, exponent[:8]) + (up | rescued))
    return pack(
        sign=sign,
        exponent=rounded[23:],
        fraction=rounded[:23],
        nan=nan,
        infinite=special | (exponent >= SPECIAL_EXPONENT),
        zero=zero | (exponent <= 0) & ~rescued,
    )
