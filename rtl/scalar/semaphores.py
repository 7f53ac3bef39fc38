"""How waits see the semaphores: all at once, or ``in_turn``, with one multiplexer for them all."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from tpugen.rtl.common.logic import assign, elements, select, struct
from tpugen.rtl.common.types import View


def reached(count: Value, value: Value) -> Value:
    """Whether a semaphore is at ``value`` or past it. Both wrap, so the difference is signed."""
    return ~(count - value)[31]


def semaphores_layout(count: int, *, in_turn: bool) -> data.Layout:
    one = data.StructLayout({"place": range(count), "count": 32})
    return one if in_turn else data.ArrayLayout(32, count)


def show_semaphores(m: Module, counts: Sequence[Value], *, in_turn: bool) -> View:
    seen = struct(semaphores_layout(len(counts), in_turn=in_turn), name="semaphores")
    if in_turn:
        turn = Signal(range(len(counts)))
        m.d.sync += turn.eq(Mux(turn == len(counts) - 1, 0, turn + 1))
        m.d.sync += assign(seen, place=turn, count=select(turn, counts))
    else:
        m.d.comb += seen.eq(Cat(counts))
    return seen


def has_reached(seen: View, place: Value, value: Value) -> Value:
    """Whether the semaphore at ``place`` is seen in this cycle, and has reached ``value``."""
    if isinstance(seen.shape(), data.ArrayLayout):
        return reached(select(place, elements(seen)), value)
    return (seen.place == place) & reached(seen.count, value)
