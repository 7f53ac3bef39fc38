"""Operators that make tensors, cast them, or arrange their elements in a way that is known."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tpugen.compiler.frontends.aten.registry import (
    Context,
    axes_of,
    axis_of,
    operator,
    with_an_axis,
)
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.operations import Cast
from tpugen.compiler.ir.structure import concatenate, pad
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, apply, constant
from tpugen.compiler.library.axes import reshaped, split_along, tiled, without
from tpugen.compiler.library.indexing import iota, padded_with_itself
from tpugen.compiler.library.windows import spaced

_Ints = Sequence[int]


@operator("alias detach clone lift_fresh lift_fresh_copy _local_scalar_dense", moves=True)
def same(c: Context, x: Value, **options: Any) -> Value:
    return x


@operator("_assert_tensor_metadata _assert_scalar sym_constrain_range_for_size", moves=True)
def checked_by_tracing(c: Context, *arguments: Any, **options: Any) -> None:
    return None


@operator("sym_size sym_numel", moves=True)
def size(c: Context, x: Value, dim: int | None = None) -> int:
    return x.size if dim is None else x.shape[dim]


def _converted(c: Context, x: Value) -> Value:
    """Some releases of PyTorch saturate where E4M3 has no infinity, and others give NaN."""
    if x.dtype != c.declared == "fp8_e4m3" and torch.tensor(1e3).to(c.result.dtype).item() < 1e3:
        return apply(Cast(c.declared, saturate=True), x.astype("float32"))
    return x.astype(c.declared)


@operator("_to_copy convert_element_type", moves=True)
def cast(c: Context, x: Value, dtype: Any = None, **options: Any) -> Value:
    return _converted(c, x)


@operator("copy", moves=True)
def copy(c: Context, x: Value, source: Value, non_blocking: bool = False) -> Value:
    return _converted(c, source).broadcast(x.shape)


@operator("full empty empty_strided empty_permuted")
def full(c: Context, shape: _Ints, *others: Any, **options: Any) -> Value:
    return c.promoted(others[0] if c.op == "full" else 0).broadcast(shape)


@operator("scalar_tensor")
def scalar(c: Context, number: Any, **options: Any) -> Value:
    return c.promoted(number)


@operator("new_empty new_empty_strided", moves=True)
def new_empty(c: Context, x: Value, size: Sequence[int], *strides: Any, **options: Any) -> Value:
    return c.promoted(0).broadcast(size)


@operator("full_like fill", moves=True)
def full_like(c: Context, x: Value, fill: Any, **options: Any) -> Value:
    return c.promoted(fill).broadcast(x.shape)


@operator("arange triu_indices tril_indices eye linspace logspace")
def table(c: Context, *settings: Any, **options: Any) -> Value:
    """A constant, which depends on no tensor."""
    if any(isinstance(x, Value) for x in settings):
        raise Unsupported("between tensors")
    make = partial(getattr(torch, c.op), *settings, dtype=c.result.dtype)
    check_constant(make(device="meta").shape, c.dtype)
    return constant((make().float() if c.dtype == "float32" else make()).numpy())


@operator("_assert_async")
def check(c: Context, holds: Value, message: str = "an assertion failed") -> None:
    if holds.node.loops:
        raise Unsupported("within a loop or a condition")
    c.checks.append((holds.astype("bool"), message))


@operator("view _unsafe_view reshape", moves=True)
def view(c: Context, x: Value, shape: _Ints) -> Value:
    if not isinstance(shape, Sequence):
        raise Unsupported("as another type")
    return reshaped(x, shape)


@operator("permute", moves=True)
def permute(c: Context, x: Value, dims: _Ints) -> Value:
    return x.transpose(*(dim % x.rank for dim in dims))


@operator("expand", moves=True)
def expand(c: Context, x: Value, shape: _Ints, implicit: bool = False) -> Value:
    return x.broadcast([x.shape[n - len(shape)] if e == -1 else e for n, e in enumerate(shape)])


@operator("squeeze", moves=True)
def squeeze(c: Context, x: Value, dims: _Ints | int | None = None) -> Value:
    chosen = [] if dims in ([], ()) else axes_of(x, dims)
    return without(x, [axis for axis in chosen if x.shape[axis] == 1])


@operator("unsqueeze", moves=True)
def unsqueeze(c: Context, x: Value, dim: int) -> Value:
    return x[None].move(0, dim)


@operator("select", moves=True)
def select(c: Context, x: Value, dim: int, index: int) -> Value:
    return x.along(dim, index)


@operator("slice", moves=True)
def slice_(
    c: Context, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return x.along(dim, slice(start, end, step))


@operator("flip", moves=True)
@with_an_axis
def flip(c: Context, x: Value, dims: _Ints) -> Value:
    for dim in dims:
        x = x.along(dim, slice(None, None, -1))
    return x


@operator("diagonal", moves=True)
def diagonal(c: Context, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = x.along(dim1, slice(max(-offset, 0), None)).along(dim2, slice(max(offset, 0), None))
    both = axis_of(x, dim1), axis_of(x, dim2)
    extents, strides = zip(*(x.axes[axis] for axis in both), strict=True)
    others = (axis for n, axis in enumerate(x.axes) if n not in both)
    return x.with_axes([*others, (min(extents), sum(strides))])


@operator("unfold", moves=True)
def unfold(c: Context, x: Value, dim: int, size: int, step: int) -> Value:
    axes, (extent, stride) = x.axes, x.axes[dim]
    axes[dim] = (extent - size) // step + 1, step * stride
    return x.with_axes([*axes, (size, stride)])


@operator("split_with_sizes", moves=True)
def split(c: Context, x: Value, sizes: _Ints, dim: int = 0) -> list[Value]:
    return split_along(x, dim, sizes)


@operator("cat")
def cat(c: Context, pieces: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([c.promoted(x) for x in pieces if x.shape != (0,)] or pieces, dim)


@operator("repeat", moves=True)
def repeat(c: Context, x: Value, times: _Ints) -> Value:
    return tiled(x.insert_axes(0, len(times) - x.rank), times)


def _widths(x: Value, amounts: _Ints) -> list[tuple[int, int]]:
    given = list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(0, 0)] * (x.rank - len(given)) + given[::-1]


@operator("constant_pad_nd")
def constant_pad(c: Context, x: Value, amounts: _Ints, value: Any = 0) -> Value:
    return pad(x, _widths(x, amounts), c.promoted(value))


@operator(" ".join(f"{x}_pad{n}d" for x in ("reflection", "replication") for n in (1, 2, 3)))
def own_pad(c: Context, x: Value, amounts: _Ints) -> Value:
    """Padding may repeat what is cropped from the other end. Then the crop comes last."""
    mode, first, last = "reflect" if "reflection" in c.op else "edge", [], []
    for extent, (before, after) in zip(x.shape, _widths(x, amounts), strict=True):
        crop = (min(before, 0), min(after, 0)) if abs(before - after) >= extent else (0, 0)
        first.append((before - crop[0], after - crop[1]))
        last.append(crop)
    return pad(padded_with_itself(x, first, mode), last, c.promoted(0))


@operator("slice_scatter")
def slice_scatter(
    c: Context,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    axis, part = axis_of(x, dim), c.promoted(part)
    if not (chosen := range(x.shape[axis])[start:end:step]):
        return x
    before, after = (x.along(axis, y) for y in (slice(chosen[0]), slice(chosen[-1] + 1, None)))
    if step > 1:
        old, part = x.along(axis, slice(chosen[0], chosen[-1] + 1)), spaced(part, axis, step)
        part = f.where(constant(iota(old.shape, axis).array % step == 0), part, old)
    return concatenate([before, part, after], axis)


@operator("select_scatter")
def select_scatter(c: Context, x: Value, part: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return slice_scatter(c, x, part[None].move(0, dim), dim, start, start + 1)
