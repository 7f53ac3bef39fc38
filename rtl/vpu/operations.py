"""A lane's operations, in groups. A group gives its results by opcode, and their latency."""

from collections.abc import Callable
from typing import NamedTuple

from amaranth import Cat, Module, Mux, Value

from tpugen.arch.vector import Op
from tpugen.rtl.arith import converters, float_multiplier, transcendental
from tpugen.rtl.arith.converters import E4M3, E5M2
from tpugen.rtl.arith.float32 import NEGATIVE_ZERO, QUIET_NAN, Float32, is_nan
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.arith.shifts import rounds_up, shift_down
from tpugen.rtl.common.logic import assign, delayed, view, wire


class Inputs(NamedTuple):
    op: Value
    a: Value
    b: Value
    c: Value


Results = tuple[dict[Op, Value], int]
Group = Callable[[Module, Inputs], Results]


def _mask(bit: Value) -> Value:
    return bit.replicate(32)


def simple(m: Module, x: Inputs) -> Results:
    a, b = x.a, x.b
    less = wire(m, "less", a.as_signed() < b.as_signed())
    return {
        Op.ADD: a + b,
        Op.SUB: a - b,
        Op.MIN: Mux(less, a, b),
        Op.MAX: Mux(less, b, a),
        Op.LT: _mask(less),
        Op.EQ: _mask(a == b),
        Op.AND: a & b,
        Op.OR: a | b,
        Op.XOR: a ^ b,
        Op.SELECT: Mux(x.c.any(), a, b),
    }, 0


def shifts(m: Module, x: Inputs) -> Results:
    right = wire(m, "right", Cat(x.a, x.a[31] & (x.op == Op.SRA)).as_signed() >> x.b[:5])
    return {Op.SHL: x.a << x.b[:5], Op.SHR: right, Op.SRA: right}, 0


def random_bits(m: Module, x: Inputs) -> Results:
    """Round *n* takes as its key one half of the seed, the halves in turn, exclusive-or *n*."""
    state, seed = x.a, x.b
    for turn in range(8):
        low, high = state[:16], state[16:]
        key = seed.word_select(turn % 2, 16) ^ turn
        high = wire(m, f"speck{turn}", (high.rotate_right(7) + low)[:16] ^ key)
        state = Cat(low.rotate_left(2) ^ high, high)
        if turn in (1, 3, 5):
            state, seed = delayed(m, f"state{turn}", state), delayed(m, f"seed{turn}", seed)
    return {Op.RANDOM: state}, 3


def integer_products(m: Module, x: Inputs) -> Results:
    product = delayed(m, "product", x.a.as_signed() * x.b.as_signed())
    amount = delayed(m, "amount", Mux(x.op == Op.MUL, 0, x.c[:6]))
    fixed = delayed(m, "scaled", shift_down(m, "scaled", product.shift_left(2), amount))
    rounded = delayed(m, "rounded", fixed.shift_right(2) + rounds_up(fixed, 2))
    fits = rounded[31:].all() | ~rounded[31:].any()
    limit = Cat((~rounded[-1]).replicate(31), rounded[-1])
    return {Op.MUL: rounded, Op.REQUANTIZE: Mux(fits, rounded[:32], limit)}, 3


def float_sums(m: Module, x: Inputs) -> Results:
    m.submodules.fp32 = adder = FloatAdder(depth=4)
    m.d.comb += assign(adder, a=x.a, b=x.b ^ Mux(x.op == Op.FSUB, NEGATIVE_ZERO, 0))
    return {Op.FADD: adder.total, Op.FSUB: adder.total}, 4


def float_comparisons(m: Module, x: Inputs) -> Results:
    def flushed(name: str, word: Value) -> Value:
        magnitude = Mux(view(Float32, word).exponent == 0, 0, word[:31])
        return delayed(m, name, Cat(magnitude, word[31]))

    def rank(word: Value) -> Value:
        """An integer that sorts as the float does, with -0 below +0."""
        return Cat(word[:31] ^ word[31].replicate(31), ~word[31])

    a, b = flushed("flushed_a", x.a), flushed("flushed_b", x.b)
    nan = delayed(m, "unordered", is_nan(view(Float32, x.a)) | is_nan(view(Float32, x.b)))
    below = wire(m, "below", rank(a) < rank(b))
    equal = wire(m, "equal", (a == b) | ~Cat(a[:31], b[:31]).any())
    return {
        Op.FMIN: Mux(nan, QUIET_NAN, Mux(below, a, b)),
        Op.FMAX: Mux(nan, QUIET_NAN, Mux(below, b, a)),
        Op.FLT: _mask(~nan & below & ~equal),
        Op.FLE: _mask(~nan & (below | equal)),
        Op.FEQ: _mask(~nan & equal),
    }, 1


def integer_conversions(m: Module, x: Inputs) -> Results:
    integer = wire(m, "integer", converters.float_to_int(m, x.a, nearest=x.op == Op.ROUND))
    results = {
        Op.TO_FLOAT: converters.int_to_float(m, x.a),
        Op.TRUNCATE: integer,
        Op.ROUND: integer,
    }
    return results, converters.LATENCY


def float_products(m: Module, x: Inputs) -> Results:
    return {Op.FMUL: float_multiplier.multiply_floats(m, x.a, x.b)}, float_multiplier.LATENCY


def transcendentals(m: Module, x: Inputs) -> Results:
    result = transcendental.evaluate(m, x.op, x.a)
    return dict.fromkeys(
        (Op.EXP2, Op.LOG2, Op.RECIPROCAL, Op.RSQRT), result
    ), transcendental.LATENCY


def narrow_floats(m: Module, x: Inputs) -> Results:
    return {
        Op.TO_BF16: converters.to_bf16(m, x.a),
        Op.TO_E4M3: converters.to_fp8(m, E4M3, x.a, saturate=x.b.any()),
        Op.TO_E5M2: converters.to_fp8(m, E5M2, x.a, saturate=x.b.any()),
        Op.FROM_E4M3: converters.from_fp8(m, E4M3, x.a),
        Op.FROM_E5M2: converters.from_fp8(m, E5M2, x.a),
    }, converters.LATENCY


# For each ALU, its integer groups and its float groups.
GROUPS: list[tuple[list[Group], list[Group]]] = [
    ([simple, shifts, random_bits], [float_sums, float_comparisons, integer_conversions]),
    ([simple, integer_products], [float_products, transcendentals, narrow_floats]),
]
