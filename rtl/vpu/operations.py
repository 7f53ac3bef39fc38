"""A lane's operations, in groups. A group gives its results by opcode, and their latency."""

from collections.abc import Callable
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Value

from tpugen.arch.vector import Op
from tpugen.rtl.arith import converters, float_multiplier, transcendental
from tpugen.rtl.arith.converters import E4M3, E5M2
from tpugen.rtl.arith.float32 import NEGATIVE_ZERO, QUIET_NAN, Float32, is_nan
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.arith.multiplier import wide_product
from tpugen.rtl.arith.shifts import rounds_up, shift_into
from tpugen.rtl.common.logic import assign, delayed, view, wire


class Inputs(NamedTuple):
    op: Value
    a: Value
    b: Value
    c: Value
    enable: Value


Results = tuple[dict[Op, Value], int]
Group = Callable[[Module, Inputs], Results]


def _mask(bit: Value) -> Value:
    return bit.replicate(32)


def simple(m: Module, x: Inputs) -> Results:
    """One adder subtracts and compares too, and one gate for each bit does all that picks bits."""
    a, b, subtracts = x.a, x.b, wire(m, "subtracts", x.op != Op.ADD)
    wide_a, wide_b = Cat(a, a[31]), Cat(b, b[31]) ^ subtracts.replicate(33)
    total = wire(m, "total", (Cat(1, wide_a) + Cat(subtracts, wide_b))[1:34])
    flags = Cat(total[32], a == b, x.c.any())
    op, a, b, total, (less, equal, chosen) = (
        delayed(m, f"simple_{name}", value)
        for name, value in {"op": x.op, "a": a, "b": b, "total": total[:32], "flags": flags}.items()
    )

    # A truth table has a bit for each pair of a's bit and b's: neither, a's, b's and both.
    of_a, of_b, always = 0b1010, 0b1100, 0b1111
    tables = {
        Op.MIN: Mux(less, of_a, of_b),
        Op.MAX: Mux(less, of_b, of_a),
        Op.LT: Mux(less, always, 0),
        Op.EQ: Mux(equal, always, 0),
        Op.AND: of_a & of_b,
        Op.OR: of_a | of_b,
        Op.XOR: of_a ^ of_b,
        Op.SELECT: Mux(chosen, of_a, of_b),
    }
    table: Value = Const(0, 4)
    for code, value in tables.items():
        table = Mux(op == code, value, table)
    neither, only_a, only_b, both = map(_mask, wire(m, "table", table))
    picked = wire(m, "picked", b & (a & both | ~a & only_b) | ~b & (a & only_a | ~a & neither))
    return dict.fromkeys(tables, picked) | {Op.ADD: total, Op.SUB: total}, 1


def shifts(m: Module, x: Inputs) -> Results:
    """A left shift is a right shift of the reversed word."""
    word = Cat(Mux(x.op == Op.SHL, x.a[::-1], x.a), x.a[31] & (x.op == Op.SRA))
    right = delayed(m, "right", (word.as_signed() >> x.b[:5])[:32])
    return {Op.SHL: right[::-1], Op.SHR: right, Op.SRA: right}, 1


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
    product = delayed(m, "product", wide_product(m, "product", x.a.as_signed(), x.b.as_signed()))
    amount = delayed(m, "amount", Mux(x.op == Op.MUL, 0, x.c[:6]), 2)
    scaled, near = shift_into(m, "scaled", product.shift_left(2), amount, 34)
    fixed = delayed(m, "scaled", Cat(scaled, product[-1]))
    near, negative = delayed(m, "near", near, 2), delayed(m, "negative", fixed[-1])
    rounded = delayed(m, "rounded", fixed[2:].as_signed() + rounds_up(fixed, 2))
    fits = near & (rounded[31:].all() | ~rounded[31:].any())
    saturates = wire(m, "saturates", delayed(m, "requantizes", x.op == Op.REQUANTIZE, 4) & ~fits)
    result = wire(
        m, "integer_product", Mux(saturates, Cat((~negative).replicate(31), negative), rounded[:32])
    )
    return {Op.MUL: result, Op.REQUANTIZE: result}, 4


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
    result = transcendental.evaluate(m, x.op, x.a, enable=x.enable)
    ops = (Op.EXP2, Op.LOG2, Op.RECIPROCAL, Op.RSQRT)
    return dict.fromkeys(ops, result), transcendental.LATENCY


def narrow_floats(m: Module, x: Inputs) -> Results:
    return {
        Op.TO_BF16: converters.to_bf16(m, x.a),
        Op.TO_E4M3: converters.to_fp8(m, E4M3, x.a, saturate=x.b.any()),
        Op.TO_E5M2: converters.to_fp8(m, E5M2, x.a, saturate=x.b.any()),
        Op.FROM_E4M3: converters.from_fp8(m, E4M3, x.a),
        Op.FROM_E5M2: converters.from_fp8(m, E5M2, x.a),
    }, converters.LATENCY


# Each group, by one of its operations.
GROUPS: dict[Op, Group] = {
    Op.ADD: simple,
    Op.SHL: shifts,
    Op.RANDOM: random_bits,
    Op.MUL: integer_products,
    Op.FADD: float_sums,
    Op.FMIN: float_comparisons,
    Op.TO_FLOAT: integer_conversions,
    Op.FMUL: float_products,
    Op.EXP2: transcendentals,
    Op.TO_BF16: narrow_floats,
}
