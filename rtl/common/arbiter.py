"""Takes turns among streams."""

from collections.abc import Callable, Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value

from tpugen.rtl.common.logic import lanes_through, select, wire
from tpugen.rtl.common.streams import fires, new_stream
from tpugen.rtl.common.types import Stream, ValueLike, View


def lowest_set(bits: Value) -> Value:
    """The position of the lowest bit that is set, or of the last bit if none is."""
    position: Value = Const(len(bits) - 1, range(max(len(bits), 2)))
    for index in reversed(range(len(bits) - 1)):
        position = Mux(bits[index], index, position)
    return position


def next_turn(m: Module, name: str, wanting: Value, previous: Value) -> Value:
    """The first of the ``wanting`` that comes after ``previous``, wrapping round."""
    later = wire(m, f"{name}_later", wanting & ~lanes_through(previous, len(wanting)))
    return lowest_set(wire(m, f"{name}_eligible", Mux(later.any(), later, wanting)))


def round_robin(
    m: Module,
    name: str,
    sources: Sequence[Stream],
    *,
    holds: Callable[[View], ValueLike] = lambda _: 0,
) -> tuple[Stream, Value]:
    """One stream of the items of ``sources``, and the number of the source that is offering.

    A source keeps its turn after an item that ``holds``, and while its offer waits.
    """
    merged = new_stream(name, sources[0].payload.shape())
    previous = Signal(range(max(len(sources), 2)), name=f"{name}_previous")
    locked = Signal(name=f"{name}_locked")
    wanting = Cat(source.valid for source in sources)
    following = next_turn(m, name, wanting, previous)
    turn = wire(m, f"{name}_turn", Mux(locked, previous, following))
    m.d.comb += [
        merged.valid.eq(select(turn, list(wanting))),
        merged.payload.eq(select(turn, [source.payload for source in sources])),
        *(source.ready.eq(merged.ready & (turn == n)) for n, source in enumerate(sources)),
    ]
    with m.If(merged.valid):
        m.d.sync += [previous.eq(turn), locked.eq(~fires(merged) | holds(merged.payload))]
    return merged, turn
