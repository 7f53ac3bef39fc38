"""Converts between a port's bits and Python values: dicts for structs and lists for arrays."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from amaranth import Shape
from amaranth.lib import data

from tpugen.arch.units import to_signed


def layout_of(shape: Any) -> data.Layout | None:
    if isinstance(shape, int | range | Shape):  # as most are, and a failed cast is slow
        return None
    try:
        return data.Layout.cast(shape)
    except TypeError:
        return None


def pack(shape: Any, value: Any) -> int:
    """The bits of ``value``. Fields that it leaves out are zero, and bytes are little-endian."""
    layout = layout_of(shape)
    if layout is not None and isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return sum(pack(layout[key].shape, item) << layout[key].offset for key, item in items)
    if isinstance(value, bytes):
        value = int.from_bytes(value, "little")
    return int(value.value if isinstance(value, Enum) else value) % (1 << Shape.cast(shape).width)


def unpack(shape: Any, bits: int) -> Any:
    if (layout := layout_of(shape)) is None:
        plain = Shape.cast(shape)
        return to_signed(bits, plain.width) if plain.signed else bits % (1 << plain.width)
    fields = {key: unpack(field.shape, bits >> field.offset) for key, field in layout}
    return list(fields.values()) if isinstance(layout, data.ArrayLayout) else fields
