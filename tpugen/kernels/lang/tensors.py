"""Arrays in HBM, and views of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tpugen.kernels.expressions import Expression, Value
from tpugen.kernels.lang.errors import KernelError
from tpugen.kernels.program import BUFFER_DTYPES


def dense_strides(shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    return tuple(
        prod(shape[axis + 1 :]) * BUFFER_DTYPES[dtype].itemsize for axis in range(len(shape))
    )


@dataclass(frozen=True, eq=False)
class Tensor:
    """Where an array is. ``strides`` are in bytes. No view moves any data."""

    address: Value
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in pairs)

    def reshape(self, *shape: int) -> "Tensor":
        """One extent may be -1."""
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
        """Integers, slices, and the index of a loop, which cannot be checked."""
        key = key if isinstance(key, tuple) else (key,)
        if len(key) > len(self.shape):
            raise KernelError(f"{len(key)} indices are too many for the shape {self.shape}")
        address, shape, strides = self.address, [], []
        key += (slice(None),) * (len(self.shape) - len(key))
        for item, extent, stride in zip(key, self.shape, self.strides, strict=True):
            if isinstance(item, Expression):
                address = address + item * stride
                continue
            chosen = checked_range(item, extent)
            address = address + chosen.start * stride
            if isinstance(item, slice):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
        return Tensor(address, self.dtype, tuple(shape), tuple(strides))


def checked_range(item: int | slice, extent: int) -> range:
    """Unlike Python, it refuses a slice that reaches past the end, or that is empty."""
    if isinstance(item, slice):
        chosen, text = range(extent)[item], f"{item.start or ''}:{item.stop or ''}"
        inside = all(end is None or abs(end) <= extent for end in (item.start, item.stop))
    else:
        chosen, text = range(item % extent, item % extent + 1), item
        inside = -extent <= item < extent
    if not (chosen and inside):
        raise KernelError(f"the index {text} is out of bounds for an extent of {extent}")
    return chosen
