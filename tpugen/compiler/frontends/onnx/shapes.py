"""Operators that make constants, or arrange elements in a way that is known beforehand."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.onnx.registry import Context, axis_of, dtype_of, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir import structure
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.types import Unsupported, numpy_type, require
from tpugen.compiler.ir.value import Value, constant, filled, positions
from tpugen.compiler.library.axes import reshaped, split_along, tiled
from tpugen.compiler.library.distances import distance
from tpugen.compiler.library.indexing import padded_with_itself

_List = Value | Sequence[int] | None


@operator("Constant")
def constant_(
    c: Context,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    plain = {"float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    given = [constant(x, dtype) for dtype, pair in plain.items() for x in pair if x is not None]
    return value or given[0]


@operator("ConstantOfShape")
def constant_of_shape(c: Context, shape: Value, value: Value | None = None) -> Value:
    require(min(extents := c.integers(shape), default=0) >= 0, f"{extents} is no shape")
    return (value or constant(0, "float32")).reshape().broadcast(extents)


@operator("Shape")
def shape_(c: Context, x: Value, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], "int64")


@operator("Size")
def size(c: Context, x: Value) -> Value:
    return constant(x.size, "int64")


@operator("Range")
def range_(c: Context, *bounds: Value, stash_type: int = 1) -> Value:
    first, last, step = bounds
    if not c.knows(first, last) and (length := distance(first, last)) is not None:
        return first + range_(c, *(constant(x, step.dtype) for x in (0, length)), step)
    start, limit, delta = (c.static(x).item() for x in bounds)
    steps = positions(max(-int((start - limit) // delta), 0)).astype(np.int64)
    return constant(start + steps * delta, bounds[0].dtype)


@operator("EyeLike")
def eye_like(c: Context, x: Value, dtype: int | None = None, k: int = 0) -> Value:
    check_constant(x.shape, name := dtype_of(dtype) if dtype else x.dtype)
    return constant(np.eye(x.shape[0], x.shape[1], k, numpy_type(name)))


@operator("Reshape")
def reshape(c: Context, x: Value, shape: Value, allowzero: int = 0) -> Value:
    extents = [n if n or allowzero else x.shape[i] for i, n in enumerate(c.integers(shape))]
    return reshaped(x, extents)


@operator("Flatten")
def flatten(c: Context, x: Value, axis: int = 1) -> Value:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(c: Context, x: Value, axes: _List = None) -> Value:
    gone = {axis_of(x, axis) for axis in c.integers(axes)}
    return x.reshape(*(n for i, n in enumerate(x.shape) if (i not in gone if gone else n != 1)))


@operator("Unsqueeze")
def unsqueeze(c: Context, x: Value, axes: _List) -> Value:
    new, shape = c.integers(axes), list(x.shape)
    for axis in sorted(axis_of(x, axis, len(new)) for axis in new):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@operator("Transpose")
def transpose(c: Context, x: Value, perm: list[int] | None = None) -> Value:
    return x.transpose(*(perm or range(x.rank)[::-1]))


@operator("Expand")
def expand(c: Context, x: Value, shape: Value) -> Value:
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(c.integers(shape))))


@operator("Tile")
def tile(c: Context, x: Value, repeats: Value) -> Value:
    return tiled(x, c.integers(repeats))


@operator("Slice")
def slice_(
    c: Context, x: Value, starts: _List, ends: _List, axes: _List = None, steps: _List = None
) -> Value:
    first, last = (y if isinstance(y, Value) else constant(y, "int64") for y in (starts, ends))
    each = (c.integers(axes) or range(first.size), c.integers(steps) or [1] * first.size)
    for number, axis, step in zip(range(last.size), *each, strict=True):
        start = first.reshape(first.size)[number]
        end = last.reshape(last.size)[number]
        axis = axis_of(x, axis)
        if not c.knows(start, end) and step > 0 and (length := distance(start, end)) is not None:
            x = _sliding(x, start, length, axis).along(axis, slice(None, None, step))
            continue
        low = max(c.static(start).item(), -x.shape[axis])  # going down, Python would make it empty
        x = x.along(axis, slice(low, c.static(end).item(), step))
    return x


def _sliding(x: Value, start: Value, length: int, axis: int) -> Value:
    """Where ONNX would cut the slice short at an end of the axis, the start is out of range."""
    start, length = start.astype("int32"), max(length, 0)
    start = f.where(start < 0, f.where(start + length < 0, start + x.shape[axis], -1), start)
    return structure.window(x, start, length, axis)


@operator("Split")
def split_(
    c: Context, x: Value, split: _List = None, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    count, extent = num_outputs or c.outputs, x.shape[axis_of(x, axis)]
    sizes = c.integers(split)
    require(not sizes or sum(sizes) == extent, f"{sizes} do not add up to {extent}")
    return split_along(x, axis, sizes or [ceil_div(extent, count)] * count)


@operator("Concat")
def concat(c: Context, *pieces: Value, axis: int) -> Value:
    return structure.concatenate(pieces, axis_of(pieces[0], axis))


@operator("Pad")
def pad(
    c: Context,
    x: Value,
    pads: _List,
    fill: Value | None = None,
    axes: _List = None,
    mode: str = "constant",
    value: float = 0.0,
) -> Value:
    amounts, widths = c.integers(pads), [(0, 0)] * x.rank
    for number, axis in enumerate(c.integers(axes) or range(x.rank)):
        widths[axis] = amounts[number], amounts[number + len(amounts) // 2]
    fill = fill if fill and fill.size else filled(value, x.dtype, ())
    if mode == "constant":
        return structure.pad(x, widths, fill)
    if mode not in ("edge", "reflect", "wrap"):
        raise Unsupported(f"the mode {mode}")
    return padded_with_itself(x, widths, mode)


@operator("Trilu")
def trilu(c: Context, x: Value, k: Value | None = None, upper: int = 1) -> Value:
    check_constant(x.shape[-2:], "bool")
    (rows, columns), diagonal = x.shape[-2:], c.static(k).item() if k else 0
    diagonal = min(max(diagonal, -rows), columns)
    below = np.tri(rows, columns, diagonal - 1 if upper else diagonal, bool)
    return f.where(constant(~below if upper else below), x, 0)


@operator("DepthToSpace")
def depth_to_space(c: Context, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (n, channels, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, channels // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, channels // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, channels // b**2, h * b, w * b)


@operator("SpaceToDepth")
def space_to_depth(c: Context, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (n, channels, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    x = x.reshape(n, channels, h // b, b, w // b, b).transpose(*order)
    return x.reshape(n, channels * b**2, h // b, w // b)
