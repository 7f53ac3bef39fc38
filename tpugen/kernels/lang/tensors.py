"""Arrays in HBM or CMEM, and views of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from numbers import Integral
from typing import Any

from tpugen.arch.address_map import ADDRESS_BITS, Space, locate
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.program import BUFFER_DTYPES


def dense_strides(shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    return tuple(
        prod(shape[axis + 1 :]) * BUFFER_DTYPES[dtype].itemsize for axis in range(len(shape))
    )


@dataclass(frozen=True, eq=False)
class Span:
    """A slice of ``length`` from ``start``, which may be known only on the chip."""

    start: Value
    length: int

    def __post_init__(self) -> None:
        whole = isinstance(self.start, Expression | Integral) and isinstance(self.length, Integral)
        if not whole or self.length < 1 or (self.start < 0) is True:
            raise KernelError("a span has a start from 0 up, and a constant length from 1 up")


@dataclass(frozen=True, eq=False)
class Tensor:
    """Where an array is. ``strides`` are in bytes. No view moves any data."""

    address: Value
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    origin: int  # the address of the tensor that this is a view of
    # The computed indices that have led to this view, each with what it must stay below.
    _bounds: tuple[tuple[Value, int], ...] = field(default=(), kw_only=True, repr=False)
    # The addresses of what such an index picked from.
    _within: range | None = field(default=None, kw_only=True, repr=False)

    @property
    def itemsize(self) -> int:
        return BUFFER_DTYPES[self.dtype].itemsize

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in pairs)

    @property
    def _span(self) -> range:
        """The addresses within which it lies. At a computed place, all where it may."""
        if isinstance(self.address, Expression):
            return self._within or range(self.origin, 1 << ADDRESS_BITS)
        reach = [(extent - 1) * s for extent, s in zip(self.shape, self.strides, strict=True)]
        low, high = (self.address + sum(end(r, 0) for r in reach) for end in (min, max))
        return range(low, high + self.itemsize)

    @property
    def _in_vmem(self) -> bool:
        return locate(self.origin)[0] is Space.VMEM

    @property
    def _in_hbm(self) -> bool:
        return self.origin >= Space.HBM.base

    def overlaps(self, other: "Tensor") -> bool:
        """Whether the two may share bytes."""
        ours, theirs = self._span, other._span
        return self.origin == other.origin and ours.start < theirs.stop and theirs.start < ours.stop

    def reshape(self, *shape: int) -> "Tensor":
        """One extent may be -1."""
        if not all(isinstance(e, Integral) and (e >= 0 or e == -1) for e in shape):
            raise KernelError(f"reshape() takes extents, one by one, and not {shape}")
        known = prod(extent for extent in shape if extent != -1)
        shape = tuple(prod(self.shape) // max(known, 1) if e == -1 else e for e in shape)
        if prod(shape) != prod(self.shape) or not self.is_dense:
            raise KernelError(f"cannot view {self.shape}, with strides {self.strides}, as {shape}")
        return replace(self, shape=shape, strides=dense_strides(shape, self.dtype))

    def permute(self, *axes: int) -> "Tensor":
        if sorted(axes) != list(range(len(self.shape))):
            raise KernelError(f"{axes} is not an order of the axes of {self.shape}")
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        extra = len(shape) - len(self.shape)
        own = [(1, 0)] * extra + list(zip(self.shape, self.strides, strict=True))
        if extra < 0 or any(e not in (1, want) for (e, _), want in zip(own, shape, strict=True)):
            raise KernelError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        return replace(self, shape=tuple(shape), strides=tuple(s * (e > 1) for e, s in own))

    def __getitem__(self, key: Any) -> "Tensor":
        """Integers, slices and spans. Only a :class:`Copy` checks those that are computed."""
        key = key if isinstance(key, tuple) else (key,)
        if (at := next((i for i, item in enumerate(key) if item is ...), None)) is not None:
            key = key[:at] + (slice(None),) * (len(self.shape) - len(key) + 1) + key[at + 1 :]
        if len(key) > len(self.shape):
            raise KernelError(f"{len(key)} indices are too many for the shape {self.shape}")
        address, shape, strides, bounds = self.address, [], [], self._bounds
        key += (slice(None),) * (len(self.shape) - len(key))
        for item, extent, stride in zip(key, self.shape, self.strides, strict=True):
            start, length, step = chosen_by(item, extent)
            if isinstance(start, Expression):
                bounds += ((start, extent - length + 1),)
            address = address + start * stride
            if isinstance(item, slice | Span):
                shape.append(length)
                strides.append(stride * step)
        computed = {"_bounds": bounds, "_within": self._span} if bounds else {}
        return replace(
            self, address=address, shape=tuple(shape), strides=tuple(strides), **computed
        )


def dense_tensor(address: int, dtype: str, shape: Sequence[int]) -> Tensor:
    """A row-major array that is no view of another."""
    return Tensor(address, dtype, tuple(shape), dense_strides(shape, dtype), address)


def chosen_by(item: Any, extent: int) -> tuple[Value, int, int]:
    """The start, the length and the step of what an index picks."""
    if isinstance(item, Expression):
        return item, 1, 1
    if isinstance(item, Span):
        if isinstance(item.start, Expression):
            return item.start, len(_checked_range(slice(item.length), extent)), 1
        item = slice(item.start, item.start + item.length)
    chosen = _checked_range(item, extent)
    return chosen.start, len(chosen), chosen.step


def _checked_range(item: int | slice, extent: int) -> range:
    """Unlike Python, it refuses a slice that reaches past the end, or that is empty."""
    parts = (
        [x for x in (item.start, item.stop, item.step) if x is not None]
        if isinstance(item, slice)
        else [item]
    )
    if not all(isinstance(part, Integral) for part in parts) or getattr(item, "step", 1) == 0:
        raise KernelError(
            "an index is an integer, or a slice of integers with a step that is not 0"
        )
    if isinstance(item, slice):
        chosen, text = range(extent)[item], f"{item.start or ''}:{item.stop or ''}"
        inside = all(end is None or abs(end) <= extent for end in (item.start, item.stop))
    else:
        chosen, text = range(item % extent, item % extent + 1), item
        inside = -extent <= item < extent
    if not (chosen and inside):
        raise KernelError(f"the index {text} is out of bounds for an extent of {extent}")
    return chosen
