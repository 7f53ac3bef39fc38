"""Turns packed weights into bf16, between VMEM and an MXU."""

from amaranth import Cat, Const, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.errors import InputError
from tpugen.arch.options import Option, lack_of
from tpugen.arch.packed import MXFP4, PACKED_BITS, PACKED_INT8
from tpugen.rtl.arith import float_multiplier
from tpugen.rtl.arith.float32 import BIAS, Float32
from tpugen.rtl.arith.shifts import normalise, rounds_up
from tpugen.rtl.common.grid import Grid, Wiring, add_grid
from tpugen.rtl.common.logic import assign, chunks, delayed, join_fields, select, wire
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.types import Hardware, Stream, View
from tpugen.rtl.mxu.geometry import Geometry

LATENCY = 1 + float_multiplier.LATENCY + 1
# What a line of bytes is. Of 4-bit codes that go a row at a time, `odd` picks the upper one.
_LINE = data.StructLayout({"packed": PACKED_BITS, "header": 1, "odd": 1})
_WIRING = Wiring(down=(("codes", "weights"),), broadcast=("enable", "line"))
_HALVES_OF_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12)


def lines_layout(g: Geometry) -> data.StructLayout:
    """An MXU's weights, unless they are ``packed`` as the type of that code."""
    return data.StructLayout({"weights": g.weights, "packed": PACKED_BITS, "header": 1})


class _Lane(Stoppable):
    """Keeps one column's header, and scales its codes. They are due ``LATENCY`` cycles later.

    Ports:
        enable: Time passes only while this is high.
        line: What the codes are.
        codes: The column's byte of each line that has been read.
        weights: A bf16 for each row.
    """

    enable: Signal
    line: View
    codes: Signal
    weights: Signal

    def __init__(self, rows: int) -> None:
        self._rows = rows
        super().__init__(
            {"enable": In(1), "line": In(_LINE), "codes": In(8 * rows), "weights": Out(16 * rows)}
        )

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        line, codes = delayed(m, "line", self.line), delayed(m, "codes", self.codes)
        # A header's last byte ends up in `zero`, which is therefore the exponent of MXFP4.
        scale = Signal(32, reset_less=True)
        zero = Signal(8, reset_less=True)
        with m.If(line.header):
            m.d.sync += Cat(scale, zero).eq(Cat(scale[8:], zero, codes[:8]))

        # E8M0 reaches one step below fp32, so that step is taken from the code. 255 is NaN.
        is_mx, least = wire(m, "is_mx", line.packed == MXFP4.code), wire(m, "least", zero == 0)
        power = join_fields(Float32.as_shape(), fraction=zero.all(), exponent=zero | least, sign=0)
        factor = wire(m, "factor", Mux(is_mx, power, scale))
        bias = wire(m, "bias", Mux(is_mx, BIAS - 1 - least, BIAS))

        nibbles = chunks(codes[:8], 4)
        nibbles = nibbles if self._rows > 1 else [select(line.odd, nibbles)]
        for row, (byte, nibble) in enumerate(zip(chunks(codes, 8), nibbles, strict=True)):
            steps = wire(
                m, f"steps{row}", Mux(line.packed == PACKED_INT8.code, byte, nibble) - zero
            )
            halves = select(nibble[:3], [Const(x, 8) for x in _HALVES_OF_E2M1])
            sign, magnitude = Mux(is_mx, nibble[3], steps < 0), Mux(is_mx, halves, abs(steps))
            value = _as_float(m, f"code{row}", sign, magnitude[:8], bias)
            product = wire(m, f"product{row}", float_multiplier.multiply_floats(m, value, factor))
            rounded = delayed(m, f"weight{row}", (product[16:] + rounds_up(product, 16))[:16])
            m.d.comb += self.weights.word_select(row, 16).eq(rounded)
        return EnableInserter(self.enable)(m)


def _as_float(m: Module, name: str, sign: Value, magnitude: Value, bias: Value) -> Value:
    """Of a byte, so that synthesis keeps only a third of the multiplier."""
    normal, moved = normalise(m, name, wire(m, f"{name}_magnitude", magnitude))
    exponent = Mux(normal[7], bias + 7 - moved, 0)
    return wire(m, name, Cat(Const(0, 16), normal[:7], exponent[:8], sign))


class Unpacker(wiring.Component):
    """Takes a line in each cycle, or two of 8-bit codes if its MXU takes two rows.

    Weights that are not packed pass straight through, once no others are on their way.

    Ports:
        lines: An MXU's weights. If they are packed, each column has a byte of ``vector``, and a
            ``header`` line gives no weights.
        weights: The same in bf16.
    """

    lines: Stream
    weights: Stream

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        if not g.unpacks:
            raise InputError(f"an unpacker {lack_of(Option.PACKED_WEIGHTS)}")
        super().__init__(
            {
                "lines": In(stream.Signature(lines_layout(g))),
                "weights": Out(stream.Signature(g.weights)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, lines, out = self._geometry, self.lines, self.weights
        item, rows = lines.payload.weights, g.weight_rows
        lanes = Grid("unpacker_lane", lambda: _Lane(rows), _WIRING, rows=1, columns=g.size)
        add_grid(m, "lanes", lanes)

        filled = Signal(LATENCY)
        is_packed = wire(m, "is_packed", lines.payload.packed.any())
        empty, free = wire(m, "empty", filled == 0), wire(m, "free", ~filled[-1] | out.ready)
        offered = wire(m, "offered", lines.valid & is_packed)
        header = wire(m, "header", offered & lines.payload.header)
        vectors = (chunks(x, 8)[: g.size] for x in chunks(item.vector, g.vector_bits))
        m.d.comb += [
            lanes.enable.eq(free & (offered | ~empty)),
            lanes.codes.eq(Cat(zip(*vectors, strict=True))),
            *assign(lanes.line, packed=lines.payload.packed, header=header, odd=item.index[0]),
        ]

        names = [str(name) for name, _ in g.weights if name != "vector"]
        with m.If(lanes.enable):
            m.d.sync += filled.eq(Cat(offered & ~header, filled))
            late = delayed(m, "place", Cat(item[name] for name in names), LATENCY)

        m.d.comb += [
            lines.ready.eq(lines.valid & Mux(is_packed, free, empty & out.ready)),
            out.valid.eq(Mux(empty, lines.valid & ~is_packed, filled[-1])),
            out.payload.eq(item),
        ]
        with m.If(~empty):
            weights = chunks(Value.cast(lanes.weights), 16)
            m.d.comb += out.payload.vector.eq(Cat(weights[row::rows] for row in range(rows)))
            m.d.comb += Cat(out.payload[name] for name in names).eq(late)
        return m
