"""Two neighbouring int8 cells that share one multiplier, as an FPGA's DSP48 can hold them.

They have the same activation, so with the weight ``w1 * 2**16 + w0`` one product holds both, and
one chain of adders both columns' sums. The low sum outgrows its 16 bits, and *spills* into the
high one. Over ``size`` rows the spill has only ``size`` possible values: from zero up if all
operands are unsigned, and else as many below zero as from it up. So the high sum modulo ``size``,
which a few gates keep beside the DSP, tells the two apart again at the column's foot.
"""

from amaranth import Cat, Const, Module, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common.logic import assign, delayed, struct, wire
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.types import View
from tpugen.rtl.mxu.cell import beat_layout
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.multipliers import SLOT

_SPACING = 16
_PRODUCT_BITS = 17  # of two bytes of either sign


def sums_layout(geometry: Geometry) -> data.StructLayout:
    """What moves down a pair of columns."""
    growth = exact_log2(geometry.size)
    return data.StructLayout(
        {
            "both": signed(_SPACING + _PRODUCT_BITS + growth),
            "residue": growth,  # the high sum's low bits
            "negative": 1,  # some operand of the low sum was
        }
    )


class PackedCell(Stoppable):
    """As two of :class:`Cell`, but a beat crosses both in one cycle, and its ``load`` in three.

    ``enable`` does not hold the weights, which saves gates: it falls only when the array is idle.

    Ports:
        enable: Time passes only while this is high.
        west: The beat from the cell on the left: an activation, and any weight that is being
            loaded.
        east: That beat, for the cell on the right.
        north: Both columns' partial sums, from the cell above.
        south: Both columns' partial sums, for the cell below.
    """

    enable: Signal
    west: View
    east: View
    north: View
    south: View

    def __init__(self, geometry: Geometry) -> None:
        beat, sums = beat_layout(geometry), sums_layout(geometry)
        ports = {"west": In(beat), "east": Out(beat), "north": In(sums), "south": Out(sums)}
        super().__init__({"enable": In(1), **ports})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat = struct(self.west.shape(), reset_less=True)
        sums = struct(self.north.shape(), reset_less=True)
        low, high = (self._weight(m, *x) for x in (("low", self.west.load), ("high", beat.load)))
        both = wire(m, "weights", (high.shift_left(_SPACING) + low)[:25].as_signed())
        activation, north, bits = beat.activation.as_signed(), self.north, len(sums.residue)
        with m.If(self.enable):
            load = delayed(m, "load", beat.load, 2)
            product = delayed(m, "product", activation * both)
            a, w = (delayed(m, f"factor{n}", x[:bits]) for n, x in enumerate((activation, high)))
            signs = delayed(m, "signs", Cat(activation[-1], low[-1]))
            m.d.sync += beat.eq(self.west)
            m.d.sync += assign(
                sums,
                both=north.both + product,
                residue=north.residue + _low_product(a, w),
                negative=north.negative | signs.any(),
            )
        m.d.comb += [self.east.eq(beat), self.east.load.eq(load), self.south.eq(sums)]
        return m

    def _weight(self, m: Module, name: str, load: Value) -> Value:
        with m.If(load):
            shadow = delayed(m, f"{name}_shadow", self.west.weight)
        weight = Signal(SLOT, name=name, reset_less=True)
        with m.If(self.west.swap):
            m.d.sync += weight.eq(shadow)
        return weight


def _low_product(a: Value, b: Value) -> Value:
    """As many bits of ``a * b`` as ``a`` has, in gates. Arithmetic would take a DSP."""
    columns = [[a[i] & b[n - i] for i in range(n + 1)] for n in range(len(a))]
    for column, carries in zip(columns, [*columns[1:], []], strict=True):
        while len(column) > 1:
            x, y, z = (column.pop(0) if column else Const(0, 1) for _ in range(3))
            column.append(x ^ y ^ z)
            carries.append(x & y | z & (x | y))
    return Cat(column[0] for column in columns)


def unpack(m: Module, name: str, sums: View) -> list[Value]:
    """The two columns' int32 sums, a cycle later."""
    upper, bits = sums.both[_SPACING:].as_signed(), len(sums.residue)
    spill = wire(m, f"{name}_spill", (upper - sums.residue)[:bits])
    spill = Cat(spill, spill[-1] & sums.negative).as_signed()
    low, high = Cat(sums.both[:_SPACING], spill).as_signed(), (upper - spill)[: len(upper)]
    late = (delayed(m, f"{name}{n}", x.as_signed()) for n, x in enumerate((low, high)))
    return [Cat(x, x[-1].replicate(32 - len(x))) for x in late]
