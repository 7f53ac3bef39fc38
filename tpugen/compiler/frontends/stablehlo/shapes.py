"""Constants, and operations that only rearrange elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tpugen.compiler.frontends.stablehlo.registry import STOP, Context, operation
from tpugen.compiler.ir import structure
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.windows import spaced


@operation("constant")
def constant_(c: Context, *, value: Any) -> Value:
    if not isinstance(value, np.ndarray):
        raise Unsupported("with its contents kept apart")
    return constant(value if any(value.strides) else value.flat[0]).broadcast(value.shape)


@operation("iota")
def iota_(c: Context, *, iota_dimension: int) -> Value:
    return iota(c.result.shape, iota_dimension).astype(c.result.dtype).broadcast(c.result.shape)


@operation(f"{STOP} AllocateBuffer")
def anything(c: Context) -> Value:
    return filled(0, c.result.dtype, c.result.shape)


@operation(
    "optimization_barrier copy sharding_constraint reshard Sharding SPMDFullToShardShape "
    "SPMDShardToFullShape LayoutConstraint annotate_device_placement",
    moves=True,
)
def same(c: Context, *operands: Any) -> list[Any]:
    return list(operands)


@operation("reshape", moves=True)
def reshape(c: Context, x: Value) -> Value:
    return x if c.instruction.operands[0].shape == c.result.shape else x.reshape(*c.result.shape)


@operation("transpose", moves=True)
def transpose(c: Context, x: Value, *, permutation: Sequence[int]) -> Value:
    return x.transpose(*permutation)


@operation("broadcast_in_dim", moves=True)
def broadcast_in_dim(c: Context, x: Value, *, broadcast_dimensions: Sequence[int]) -> Value:
    if not c.result.shape:  # it may lie in a region that is given whole arrays
        return x
    strides = dict(zip(broadcast_dimensions, x.strides, strict=True))
    return x.with_axes([(n, strides.get(axis, 0)) for axis, n in enumerate(c.result.shape)])


@operation("broadcast", moves=True)
def broadcast(c: Context, x: Value) -> Value:
    return x.broadcast(c.result.shape)


@operation("reverse", moves=True)
def reverse(c: Context, x: Value, *, dimensions: Sequence[int]) -> Value:
    return x[tuple(slice(None, None, -1 if axis in dimensions else 1) for axis in range(x.rank))]


@operation("slice", moves=True)
def slice_(
    c: Context,
    x: Value,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int],
) -> Value:
    return x[tuple(map(slice, start_indices, limit_indices, strides))]


@operation("concatenate", moves=True)
def concatenate(c: Context, *pieces: Value, dimension: int) -> Value:
    alike = len({x.dtype for x in pieces}) == 1
    return structure.concatenate(pieces if alike else c.declared(pieces), dimension)


def widths_of(padding: np.ndarray | None, rank: int) -> list[tuple[int, int]]:
    """Before and after each axis, from a window's attribute."""
    return [(0, 0)] * rank if padding is None else [(low, high) for low, high in padding.tolist()]


def padded(x: Value, fill: Value, widths: Sequence[tuple[int, int]], steps: Sequence[int]) -> Value:
    """Its items lie so many ``steps`` apart."""
    for axis, step in enumerate(steps):
        x = spaced(x, axis, step, fill) if step > 1 and x.shape[axis] > 1 else x
    x = structure.pad(x, [(max(low, 0), max(high, 0)) for low, high in widths], fill)
    return structure.pad(x, [(min(low, 0), min(high, 0)) for low, high in widths], fill)


@operation("pad", moves=True)
def pad(
    c: Context,
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Sequence[int],
    edge_padding_high: Sequence[int],
    interior_padding: Sequence[int],
) -> Value:
    widths = list(zip(edge_padding_low, edge_padding_high, strict=True))
    return padded(x, fill.astype(x.dtype), widths, [gap + 1 for gap in interior_padding])


@operation("get_dimension_size", moves=True)
def get_dimension_size(c: Context, x: Value, *, dimension: int) -> Value:
    return constant(x.shape[dimension], "int32")


@operation("tuple", moves=True)
def tuple_(c: Context, *items: Any) -> tuple[Any, ...]:
    return items


@operation("get_tuple_element", moves=True)
def get_tuple_element(c: Context, items: tuple[Any, ...], *, index: int) -> list[Any]:
    return [items[index]]


@operation("create_token after_all", moves=True)
def token(c: Context, *tokens: None) -> list[None]:
    return [None]
