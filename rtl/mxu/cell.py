"""One cell of the systolic array."""

from typing import Any

from amaranth import EnableInserter, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.arith.adder import Adder
from tpugen.rtl.common.grid import Wiring
from tpugen.rtl.common.logic import assign, delayed, select
from tpugen.rtl.mxu.geometry import Geometry

CELL_WIRING = Wiring(across=(("west", "east"),), down=(("north", "south"),), broadcast=("enable",))


def beat_layout(geometry: Geometry) -> data.StructLayout:
    """What moves along a row in each cycle."""
    return data.StructLayout(
        {
            "activation": geometry.operand,
            "format": geometry.format_index,
            "swap": 1,  # the shadow weight becomes the weight, from this activation on
            "weight": geometry.operand,
            "load": 1,  # this weight becomes the shadow weight
        }
    )


class Cell(wiring.Component):
    """``south = north + activation * weight``, with a shadow weight for the next tile.

    A beat takes one cycle from ``west`` to ``east``, but its ``load`` bit takes two. So when a row
    is sent its weights back to back, with ``load`` on the first, the bit meets weight *n* in cell
    *n*. The weights ride the activations' own wavefront, and a load may start with the swap before.

    ``north`` is due ``1 + term_latency`` cycles after its beat, and ``south`` follows
    ``adder_latency`` cycles later. The cell never stalls and has no reset; ``enable`` stops time.
    """

    enable: Signal
    west: Any
    east: Any
    north: Signal
    south: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        beat = beat_layout(geometry)
        super().__init__(
            {
                "enable": In(1),
                "west": In(beat),
                "east": Out(beat),
                "north": In(32),
                "south": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Any:
        m = Module()
        g = self._geometry
        beat = delayed(m, "beat", self.west)
        m.d.comb += self.east.eq(beat)
        m.d.comb += self.east.load.eq(delayed(m, "load", beat.load))

        shadow = Signal(g.operand, reset_less=True)
        weight: Any = Signal(g.operand, reset_less=True)
        with m.If(self.west.load):
            m.d.sync += shadow.eq(self.west.weight)
        with m.If(self.west.swap):
            m.d.sync += weight.eq(shadow)

        products = [
            delayed(m, f"product{slot}", beat.activation[slot] * weight[slot])
            for slot in range(max(g.rates.values()))
        ]
        terms = [x.term(m, beat.activation, weight, products) for x in g.multipliers.values()]
        format = delayed(m, "format", beat.format)
        term = Signal(signed(32))
        m.d.comb += term.eq(select(format, terms))  # sign-extends an integer term
        is_float = select(format, [format.is_float for format in g.rates])

        m.submodules.adder = adder = Adder(
            integers=g.integers, floats=g.floats, latency=g.adder_latency
        )
        m.d.comb += assign(
            adder,
            a=self.north,
            b=delayed(m, "term", term, g.term_latency - 1),
            is_float=delayed(m, "is_float", is_float, g.term_latency - 1),
        )
        m.d.comb += self.south.eq(adder.total)
        return EnableInserter(self.enable)(m)
