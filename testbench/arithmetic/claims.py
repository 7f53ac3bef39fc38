"""What is proved of each block. A claim is an SMT formula, which must hold for all its unknowns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.formats import BF16, DTYPE_BITS, DTYPES, FP8, INT8, Format
from tpugen.arch.packed import MXFP4, PACKED_BITS, PACKED_TYPES, PackedType
from tpugen.arch.vector import Op
from tpugen.flow.export import export
from tpugen.rtl.mxu.cell import beat_layout
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.packed_cell import sums_layout
from tpugen.rtl.vpu.lane import Operands
from tpugen.testbench.arithmetic.problem import Instance, Problem, bits, field, number


@dataclass(frozen=True)
class Claim:
    """``state`` gives the formula, about ``block`` as ``chip`` configures it."""

    chip: Chip
    block: str
    state: Callable[[Problem, Chip], str]

    def prove(self, folder: Path, edit: Callable[[str], str] = str) -> None:
        problem = Problem(export(self.chip, self.block), folder, edit)
        problem.prove(self.state(problem, self.chip))


def _signed(term: str, width: int, to: int) -> str:
    return f"((_ sign_extend {to - width}) {term})"


def _adder(p: Problem, chip: Chip) -> str:
    adder = p.instance("float_adder")
    a, b, integer = p.unknown(32, "a"), p.unknown(32, "b"), p.unknown(1, "is_integer")
    adder.drive(0, a=a, b=b, is_integer=integer)
    return f"(is_sum {adder.at(chip.adder_depth, 'total')} {a} {b} (= {integer} #b0))"


def _operand(
    p: Problem, g: Geometry, format: Format, side: str, name: str
) -> tuple[str, list[str]]:
    """Unknown elements of either type of ``format``, as the edge encodes them and as numbers."""
    word, choice = p.unknown(8 * g.word_bytes, name), p.unknown(1, f"{name}_type")
    types, width = [x for x in DTYPES.values() if x.format is format], 8 * format.element_bytes

    def by_type(terms: list[str]) -> str:
        return f"(ite (= {choice} #b0) {terms[0]} {terms[-1]})"

    encoder = p.instance(f"mxu_{side}_encoder")
    encoder.drive(0, word=word, dtype=by_type([number(x.code, DTYPE_BITS) for x in types]))
    elements = (bits(word, n * width, width) for n in range(g.rates[format]))
    return encoder.at(0, "operand"), [by_type([f"({t.name} {x})" for t in types]) for x in elements]


def _fed_cell(p: Problem, g: Geometry, format: Format) -> tuple[Instance, list[str]]:
    """It loads a weight in cycle 0, and takes an activation in 1. Gives each pair of factors."""
    activation, a = _operand(p, g, format, "activation", "a")
    weight, w = _operand(p, g, format, "weight", "w")
    cell, beat, index = p.instance("mxu_cell"), beat_layout(g), list(g.rates).index(format)
    weights = f"((_ zero_extend {beat['weight'].width - g.operand.width}) {weight})"
    cell.drive(0, west=p.packed(beat, weight=weights, load=1))
    cell.drive(1, west=p.packed(beat, activation=activation, format=index, swap=1))
    if format.is_float:
        return cell, [f"(fp.mul RNE {x} {y})" for x, y in zip(a, w, strict=True)]
    pairs = zip(a, w, strict=True)
    return cell, [f"(bvmul {_signed(x, 9, 18)} {_signed(y, 9, 18)})" for x, y in pairs]


def _adds_floats(g: Geometry, cell: Instance, cycle: int) -> str:
    if g.floats and g.integers:
        return f"(= {cell.at(cycle, 'adder_is_float')} #b1)"
    return str(g.floats).lower()


def _products(format: Format, p: Problem, chip: Chip) -> str:
    """The term that a cell adds is the product of its elements, or the sum of two such."""
    g = Geometry.of(chip)
    cell, products = _fed_cell(p, g, format)
    term = cell.at(due := 2 + g.term_latency, "adder_b")
    if not format.is_float:
        found = [cell.at(3, f"product{n}_d1") for n in range(len(products))]
        facts = [f"(= {x} {y})" for x, y in zip(found, products, strict=True)]
        facts += [f"(= {term} (bvadd #x00000000 {' '.join(_signed(x, 18, 32) for x in found)}))"]
    elif len(products) == 2:
        found = [cell.at(3, f"fp8_pair_{name}") for name in "ab"]
        facts = [f"(holds {x} {y})" for x, y in zip(found, products, strict=True)]
        facts += [f"(is_sum {term} {' '.join(found)} true)"]
    else:
        facts = [f"(holds {term} {products[0]})"]
    return (
        f"(and (= {_adds_floats(g, cell, due)} {str(format.is_float).lower()}) {' '.join(facts)})"
    )


def _cell_sum(p: Problem, chip: Chip) -> str:
    """A cell adds its term, whatever that is, to the sum from above."""
    g, cell, north = Geometry.of(chip), p.instance("mxu_cell"), p.unknown(32, "north")
    cell.drive(0, north=north)
    south, term = cell.at(g.adder_latency, "south"), cell.at(0, "adder_b")
    return f"(is_sum {south} {north} {term} {_adds_floats(g, cell, 0)})"


def _packed_products(p: Problem, chip: Chip) -> str:
    """One step down a pair of columns adds ``a * (high * 2**16 + low)``, and keeps the residue."""
    g, cell = Geometry.of(chip), p.instance("mxu_cell")
    beat, sums = beat_layout(g), sums_layout(g)
    activation, [a] = _operand(p, g, INT8, "activation", "a")
    (first, [low]), (second, [high]) = (_operand(p, g, INT8, "weight", x) for x in ("low", "high"))
    cell.drive(0, west=p.packed(beat, weight=first, load=1))
    cell.drive(1, west=p.packed(beat, weight=second, load=0))
    cell.drive(2, west=p.packed(beat, activation=activation, swap=1))
    cell.drive(4, north=(north := p.unknown(sums.size, "north")))
    above, below = (partial(field, x, sums) for x in (north, cell.at(5, "south")))
    width, few = sums["both"].width, sums["residue"].width
    # 25 bits hold the two weights, and 34 their product with 9 more.
    weights, both = cell.at(3, "weights"), cell.at(4, "product_d1")
    return f"""(and
      (= {_signed(weights, 25, 32)} (bvadd (bvmul {_signed(high, 9, 32)} #x00010000)
                                           {_signed(low, 9, 32)}))
      (= {both} (bvmul {_signed(a, 9, 34)} {_signed(weights, 25, 34)}))
      (= {below("both")} (bvadd {above("both")} {_signed(both, 34, width)}))
      (= {below("residue")} (bvadd {above("residue")}
                                   (bvmul {bits(a, 0, few)} {bits(high, 0, few)})))
      (= {below("negative")} (bvor {above("negative")} {bits(a, 8, 1)} {bits(low, 8, 1)})))"""


def _packed_sums(p: Problem, chip: Chip) -> str:
    """At the foot of each pair of columns, any two sums that it could have reached come apart."""
    sums, array, pairs = sums_layout(Geometry.of(chip)), p.instance("mxu_array"), chip.size // 2
    low, high, facts = p.unknown(32, "low"), p.unknown(32, "high"), []
    negative, width = p.unknown(1, "negative"), sums["both"].width

    def within(x: str, least: int, most: int) -> str:
        ends = (number(chip.size * n, 32) for n in (least, most))
        return f"(bvsle {next(ends)} {x}) (bvsle {x} {next(ends)})"

    # Where an operand of the low sum is negative, one factor of each of its products is an int8.
    possible = f"""(and {within(high, -128 * 255, 255 * 255)} (ite (= {negative} #b1)
      (and {within(low, -128 * 255, 127 * 255)}) (and {within(low, 0, 255 * 255)})))"""
    both = f"(bvadd (concat {bits(high, 0, width - 16)} #x0000) {_signed(low, 32, width)})"
    residue = bits(high, 0, sums["residue"].width)
    foot = p.packed(sums, both=both, residue=residue, negative=negative)
    for pair in range(pairs):
        reached = bits(array.at(0, "cells_south"), pair * sums.size, sums.size)
        given = bits(array.at(pairs - pair, "sums"), 64 * pair, 64)
        facts.append(f"(=> (= {reached} {foot}) (= {given} (concat {high} {low})))")
    return f"(=> {possible} (and {' '.join(facts)}))"


def _unpacked(kind: PackedType, p: Problem, chip: Chip) -> str:
    """A column's header, and then its codes, give each row's weight in bf16."""
    lane, rows = p.instance("unpacker_lane"), chip.weight_rows
    header, codes = p.unknown(8 * kind.header, "header"), p.unknown(8 * rows, "codes")
    odd, packed, now = p.unknown(1, "odd"), number(kind.code, PACKED_BITS), kind.header
    for n in range(now):
        line = f"((_ zero_extend {8 * rows - 8}) {bits(header, 8 * n, 8)})"
        lane.drive(n, line=f"(concat {p.unknown(1)} #b1 {packed})", codes=line)
    lane.drive(now, line=f"(concat {odd} #b0 {packed})", codes=codes)
    facts = []
    for row in range(rows):
        code = bits(codes, kind.bits * row, kind.bits)
        if (kind.bits, rows) == (4, 1):
            code = f"(ite (= {odd} #b1) {bits(codes, 4, 4)} {code})"
        scaled = lane.at(now + 4, f"product{row}")
        if kind is MXFP4:
            facts.append(f"(holds {scaled} (fp.mul RNE (e2m1 {code}) (e8m0 {header})))")
        else:
            steps = (
                f"(bvsub ((_ zero_extend {9 - kind.bits}) {code}) (uint8 {bits(header, 32, 8)}))"
            )
            value = lane.at(now + 1, f"code{row}")
            significands = lane.at(now + 3, "fmul_product_d1" + f"_{row}" * bool(row))
            facts.append(f"(holds {value} ((_ to_fp 8 24) RNE {steps}))")
            facts.append(f"(is_product {scaled} {value} {bits(header, 0, 32)} {significands})")
        weight = bits(lane.at(now + 5, "weights"), 16 * row, 16)
        facts.append(f"(holds (concat {weight} #x0000) (to_bf16 {scaled}))")
    return f"(and {' '.join(facts)})"


_SATURATE = "(distinct b #x00000000)"
_LANE = {
    Op.FADD: "(is_sum y a b true)",
    Op.FSUB: "(holds y (fp.sub RNE (fp32 a) (fp32 b)))",
    Op.FMUL: "(is_product y a b significands)",
    Op.TO_FLOAT: "(holds y ((_ to_fp 8 24) RNE a))",
    Op.TRUNCATE: "(is_rounded y RTZ (fp32 a))",
    Op.ROUND: "(is_rounded y RNE (fp32 a))",
    Op.TO_BF16: "(holds y (to_bf16 a))",
    Op.TO_E4M3: f"(holds_e4m3 y (to_e4m3 a {_SATURATE}))",
    Op.TO_E5M2: f"(holds_e5m2 y (to_e5m2 a {_SATURATE}))",
    Op.FROM_E4M3: "(holds y (fp8_e4m3 ((_ extract 7 0) a)))",
    Op.FROM_E5M2: "(holds y (fp8_e5m2 ((_ extract 7 0) a)))",
}


def _lane(op: Op, p: Problem, chip: Chip) -> str:
    lane, layout, [alu] = p.instance("vpu_lane"), Operands.as_shape(), op.alus
    a, b, ops = p.unknown(32, "a"), p.unknown(32, "b"), [p.unknown(6), number(op, 6)]
    lane.drive(0, ops=f"(concat {' '.join(ops[::-1] if alu else ops)})")
    lane.drive(1 - alu, operands=p.packed(layout, **{f"a{alu}": a, f"b{alu}": b}))
    y, significands = bits(lane.at(5, "results"), 32 * alu, 32), lane.at(2, "alu1.fmul_product_d1")
    return f"(let ((y {y}) (significands {significands})) {_LANE[op]})"


def claims() -> dict[str, Claim]:
    found = {
        f"adder-{depth}": Claim(load_chip("v2", 4, {"adder_depth": depth}), "float_adder", _adder)
        for depth in range(1, 6)
    }
    # Between them they have the cell of each preset, and FP8 at its other rate.
    cells = {name: load_chip(name, 4) for name in ("v1", "v2", "v4", "v5e", "v7")}
    cells["single"] = load_chip("v7", 4, {"formats.fp8": 1})
    for name, chip in cells.items():
        found[f"sum-{name}"] = Claim(chip, "mxu", _cell_sum)
        for format in (x for x in (INT8, BF16, FP8) if x in chip.rates):
            found[f"{format.name}-{name}"] = Claim(chip, "mxu", partial(_products, format))
    for size in (4, 8):
        chip = load_chip("v1", size, {"macs_per_dsp": 2})
        found[f"packed_products-{size}"] = Claim(chip, "mxu", _packed_products)
        found[f"packed_sums-{size}"] = Claim(chip, "mxu", _packed_sums)
    for kind, rows in product(PACKED_TYPES.values(), (1, 2)):
        chip = load_chip("v5e", 4, {"weight_rows": rows, "mxu_ports": 4})
        found[f"unpack_{kind.name}-{rows}"] = Claim(chip, "unpacker", partial(_unpacked, kind))
    for op in _LANE:
        found[op.name.lower()] = Claim(cells["v7"], "vpu_lane", partial(_lane, op))
    return found
