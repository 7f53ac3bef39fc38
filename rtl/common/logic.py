"""Small combinational and register idioms."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast, overload

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.lib import data

from tpugen.rtl.common.types import Shaped, ShapeLike, Statements, ValueLike, View

_View = TypeVar("_View", bound=View)


def like(value: Shaped, name: str, *, reset: bool = True) -> Shaped:
    """A new signal of the same shape, which starts at zero."""
    return cast(Shaped, Signal(cast(Shape, value.shape()), name=name, reset_less=not reset))


def wire(m: Module, name: str, value: Shaped) -> Shaped:
    """``value`` under a name, which it keeps in the Verilog and the waves."""
    signal = like(value, name)
    m.d.comb += Value.cast(signal).eq(value)
    return signal


def delayed(m: Module, name: str, value: Shaped, cycles: int = 1, *, reset: bool = False) -> Shaped:
    """``value`` through ``cycles`` registers. Only control bits need ``reset``."""
    for cycle in range(cycles):
        register = like(value, f"{name}_d{cycle + 1}", reset=reset)
        m.d.sync += Value.cast(register).eq(value)
        value = register
    return value


def assign(target: object, **fields: ValueLike) -> Statements:
    """Statements that set the named fields or ports of ``target``."""
    return [getattr(target, name).eq(value) for name, value in fields.items()]


@overload
def struct(layout: type[_View], *, name: str | None = None, reset_less: bool = False) -> _View: ...
@overload
def struct(layout: ShapeLike, *, name: str | None = None, reset_less: bool = False) -> View: ...
def struct(layout: object, *, name: str | None = None, reset_less: bool = False) -> object:
    """A new signal with fields. It is ``Signal``, with a type that says so."""
    return Signal(cast(Shape, layout), name=name, reset_less=reset_less, src_loc_at=1)


@overload
def view(layout: type[_View], bits: ValueLike) -> _View: ...
@overload
def view(layout: data.Layout, bits: ValueLike) -> View: ...
def view(layout: Callable[..., object], bits: ValueLike) -> object:
    """``bits``, seen as a struct or an array."""
    return layout(Value.cast(bits))


def elements(array: View) -> list[Value]:
    return [array[index] for index in range(len(array))]


def join_fields(layout: data.StructLayout, **fields: ValueLike) -> Value:
    """A struct's bits, from all its fields, so that an array of structs is one assignment."""
    padded = ((Cat(fields[str(name)], Const(0, f.width)), f.width) for name, f in layout)
    return Cat(bits[:width] for bits, width in padded)


def any_of(bits: Iterable[ValueLike]) -> Value:
    return Cat(*bits).any()


def all_of(bits: Iterable[ValueLike]) -> Value:
    return Cat(*bits).all()


def _pairs(level: list[Value]) -> list[list[Value]]:
    """Neighbours in a level of a tree. The last may be alone."""
    return [level[start : start + 2] for start in range(0, len(level), 2)]


def select(index: Value, choices: Sequence[ValueLike]) -> Value:
    """``choices[index]``, as a tree of multiplexers. An index past the end gives any choice."""
    level = [Value.cast(choice) for choice in choices]
    for bit in range((len(level) - 1).bit_length()):
        pairs = _pairs(level)
        level = [Mux(index[bit], pair[1], pair[0]) if pair[1:] else pair[0] for pair in pairs]
    return level[0]


def one_of(cases: Iterable[tuple[Value, ValueLike]]) -> Value:
    """The value whose condition holds, or zero. At most one may hold.

    A ``Switch`` is a chain of multiplexers, which synthesis seldom shortens. This is a tree.
    """
    level = [Mux(condition, value, 0) for condition, value in cases]
    while len(level) > 1:
        level = [pair[0] | pair[1] if pair[1:] else pair[0] for pair in _pairs(level)]
    return level[0]


def chunks(value: Value, width: int) -> list[Value]:
    """``value`` cut into pieces of ``width`` bits, the lowest first."""
    return [value[start : start + width] for start in range(0, len(value), width)]


def rotate_up(m: Module, name: str, value: Value, lanes: Value, lane_bits: int) -> Value:
    """``value`` with each lane moved ``lanes`` places up, wrapping round."""
    for bit in range(len(lanes)):
        rotated = value.rotate_left(lane_bits << bit)
        value = wire(m, f"{name}_{bit}", Mux(lanes[bit], rotated, value))
    return value


def lanes_from(first: Value, lanes: int) -> Value:
    """A bit per lane, set for lane ``first`` and those above."""
    return (Const(-1, lanes) << first)[:lanes]


def lanes_through(last: Value, lanes: int) -> Value:
    """A bit per lane, set for lane ``last`` and those below."""
    return ~(Const(-2, lanes) << last)[:lanes]


def byte_mask(lanes: Value) -> Value:
    """Each bit of ``lanes``, eight times."""
    return Cat(lanes[lane].replicate(8) for lane in range(len(lanes)))


def up_down_counter(m: Module, name: str, limit: int, *, up: Value, down: Value) -> Signal:
    """Counts from zero to at most ``limit``. The caller keeps it in that range."""
    count = Signal(range(limit + 1), name=name)
    with m.If(up != down):
        m.d.sync += count.eq(Mux(up, count + 1, count - 1))  # `up` may come late
    return count
