"""One cell of the systolic array."""

from itertools import islice

from amaranth import Cat, EnableInserter, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from tpugen.rtl.arith.adder import Adder
from tpugen.rtl.common.grid import Wiring
from tpugen.rtl.common.logic import assign, chunks, delayed, select
from tpugen.rtl.common.sharing import Stoppable
from tpugen.rtl.common.types import Hardware, View
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.multipliers import SLOT

CELL_WIRING = Wiring(
    across=(("west", "east"),), down=(("north", "south"),), broadcast=("enable",), spent=("east",)
)


def beat_layout(geometry: Geometry) -> data.StructLayout:
    """What moves along a row in each cycle."""
    return data.StructLayout(
        {
            "activation": geometry.operand,
            "format": geometry.format_index,
            "swap": 1,  # the shadow weight becomes the weight, from this activation on
            "weight": geometry.operand.width * geometry.weight_rows,
            "load": geometry.weight_rows,  # the weight of this bit becomes the shadow weight
        }
    )


class Cell(Stoppable):
    """``south = north + activation * weight``, with a shadow weight for the next tile.

    A beat takes one cycle from ``west`` to ``east``, but its ``load`` bit takes two. So when a row
    is sent its weights back to back, with ``load`` on the first, the bit meets weight *n* in cell
    *n*. The weights ride the activations' own wavefront, and a load may start with the swap before.
    If a beat has two weights, for two neighbouring cells, the bit waits only after the second.

    ``north`` is due ``1 + term_latency`` cycles after its beat, and ``south`` follows
    ``adder_latency`` cycles later. The cell never stalls and has no reset; ``enable`` stops time.

    Ports:
        enable: Time passes only while this is high.
        west: The beat from the cell on the left: an activation, and any weight that is being
            loaded.
        east: That beat, for the cell on the right.
        north: The partial sum from the cell above.
        south: The partial sum for the cell below.
    """

    enable: Signal
    west: View
    east: View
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

    def elaborate(self, platform: object) -> Hardware:
        m = Module()
        g = self._geometry
        beat = delayed(m, "beat", self.west)
        m.d.comb += self.east.eq(beat)
        m.d.comb += self.east.load.eq(Cat(delayed(m, "load", beat.load[-1]), beat.load[:-1]))

        shadow = Signal(g.operand, reset_less=True)
        weight = Signal(g.operand, reset_less=True)
        for load, offered in zip(
            self.west.load, chunks(self.west.weight, len(shadow)), strict=True
        ):
            with m.If(load):
                m.d.sync += shadow.eq(offered)
        with m.If(self.west.swap):
            m.d.sync += weight.eq(shadow)

        term, is_float = self._multiply(m, beat, weight)
        m.submodules.adder = adder = Adder(
            integers=g.integers, floats=g.floats, latency=g.adder_latency
        )
        m.d.comb += assign(adder, a=self.north, b=term, is_float=is_float)
        m.d.comb += self.south.eq(adder.total)
        return EnableInserter(self.enable)(m)

    def _multiply(self, m: Module, beat: View, weight: Value) -> tuple[Value, Value]:
        """Each format's term joins one chain of registers, at the stage at which it is ready."""
        g, activation = self._geometry, beat.activation
        multipliers = list(g.multipliers.values())
        slots = zip(chunks(activation, SLOT.width), chunks(weight, SLOT.width), strict=True)
        products = [
            delayed(m, f"product{slot}", a.as_signed() * w.as_signed())
            for slot, (a, w) in enumerate(islice(slots, max(x.slots for x in multipliers)))
        ]
        terms = [x.term(m, activation[: x.bits], weight[: x.bits], products) for x in multipliers]

        format, term = beat.format, None
        for stage in range(g.term_latency):
            format = delayed(m, f"format{stage}", format)
            term = None if term is None else delayed(m, f"term{stage}", term)
            for index in (i for i, x in enumerate(multipliers) if x.latency == stage):
                chosen = terms[index] if term is None else Mux(format == index, terms[index], term)
                term = Signal(signed(32), name=f"term_of_format{index}")
                m.d.comb += term.eq(chosen)  # sign-extends an integer term
        assert term is not None
        return term, select(format, [format.is_float for format in g.rates])
