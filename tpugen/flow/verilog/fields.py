"""The fields of structs and arrays, by which the Verilog names parts of a bus."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amaranth import Signal

# A longer array stays one field. Its elements are lanes or rows, which go by number anyway.
_MOST_ELEMENTS = 8


class Field(NamedTuple):
    """``width`` bits of a signal from bit ``low`` up. ``name`` is dotted, and empty for the whole.

    A long array has no ``parts``, but a ``length`` in elements.
    """

    name: str
    low: int
    width: int
    parts: tuple["Field", ...] = ()
    length: int = 0

    def leaves(self) -> Iterator["Field"]:
        for part in self.parts:
            yield from part.leaves() if part.parts else [part]

    def cover(self, low: int, width: int) -> Iterator[tuple["Field", int, int]]:
        """Cuts a span into the fewest that are each a whole field, or lie in an undivided one."""
        if not self.parts or (low, width) == (self.low, self.width):
            yield self, low, width
            return
        end = low + width
        for part in self.parts:
            start, stop = max(low, part.low), min(end, part.low + part.width)
            if start < stop:
                yield from [(self, low, start - low)] * (low < start)  # a gap between fields
                yield from part.cover(start, stop - start)
                low = stop
        yield from [(self, low, end - low)] * (low < end)


def fields_of(signal: Any) -> Field:
    """Amaranth keeps a signal's layout only in the format with which it would print it."""
    return _field("", signal._format, 0, len(signal))


def _field(name: str, shown: Any, low: int, width: int) -> Field:
    members = getattr(shown, "_fields", {})
    if isinstance(members, list):
        if len(members) > _MOST_ELEMENTS:
            return Field(name, low, width, length=len(members))
        members = dict(enumerate(members))
    parts = (_field(f"{name}.{key}".lstrip("."), x, *_place(x)) for key, x in members.items())
    return Field(
        name, low, width, tuple(sorted((x for x in parts if x.width), key=lambda x: x.low))
    )


def _place(shown: Any) -> tuple[int, int]:
    value = shown._chunks[0][0] if hasattr(shown, "_chunks") else shown._value
    low, width = 0, len(value)
    while not isinstance(value, Signal):
        low += getattr(value, "start", 0)
        value = value.operands[0] if hasattr(value, "operands") else value.value
    return low, width
