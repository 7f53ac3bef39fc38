"""Amaranth's types, under the names that the annotations use."""

from typing import Protocol, TypeAlias, TypeVar

from amaranth.hdl import ShapeLike, Value, ValueCastable, ValueLike
from amaranth.hdl._ast import Assign
from amaranth.lib import stream
from amaranth.lib.data import View

__all__ = ["Hardware", "ShapeLike", "Shaped", "Statements", "Stream", "ValueLike", "View"]

Stream: TypeAlias = stream.Interface
Statements: TypeAlias = list[Assign]
# A value, a struct or an enumeration, of which a function gives back the same kind.
Shaped = TypeVar("Shaped", bound=Value | ValueCastable)


class Hardware(Protocol):
    """A module, a component, or one of those with an enable or a reset inserted."""

    def elaborate(self, platform: object) -> "Hardware": ...
