"""Products of matrices, and convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.formats import INT8
from tpugen.compiler.frontends.stablehlo.registry import Context, operation
from tpugen.compiler.frontends.stablehlo.shapes import padded, widths_of
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.structure import contract
from tpugen.compiler.ir.types import BYTE_INTEGERS, kind_of
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library.products import Arrangement, in_runs, multiply
from tpugen.compiler.library.windows import Window, conv

_Axes = Sequence[int]


def _operands(c: Context, a: Value, b: Value) -> tuple[Value, Value]:
    """Bytes stay so if the MXUs can multiply them."""
    if kind_of(c.dtype) == "f":
        return a.astype("float32"), b.astype("float32")
    if {a.dtype, b.dtype} <= {"int8", "uint8"} and INT8 in c.job.chip.rates:
        return a, b
    wide = c.dtype if c.dtype.endswith("64") else "int32"
    return a.astype(c.dtype).astype(wide), b.astype(c.dtype).astype(wide)


def _multiply(c: Context, plan: Arrangement, x: Value, w: Value) -> Value:
    """A product that asks for more than the default precision gets all of fp32."""
    attributes = c.instruction.attributes
    asked = set(attributes.get("precision_config", ())) - {"DEFAULT"}
    if algorithm := attributes.get("algorithm"):
        asked = algorithm.lhs_precision_type != "bf16" or algorithm.num_primitive_operations > 1
    if x.dtype in BYTE_INTEGERS:
        a, b = plan.left(x, filled(0, x.dtype, ())), plan.right(w)
        return plan.finish(contract(a, b, plan.batch, plan.rows))
    return multiply(replace(plan, exact=bool(asked)), x, w)


def _last_as_read(c: Context) -> int:
    """The axis of the result that comes last, after any transpose by ``einsum`` or ``grad``."""
    x, order = c.result, range(len(c.result.shape))
    while len(x.readers) == 1 and x.readers[0].name in ("all_reduce", "convert"):
        x = x.readers[0].results[x.readers[0].operands.index(x)]
    if len(x.readers) == 1 and x.readers[0].name == "transpose":
        order = x.readers[0].attributes["permutation"]
    return next((axis for axis in reversed(order) if x.shape[axis] > 1), -1)


def _is_better_swapped(c: Context, a: Value, b: Value, rows: range) -> bool:
    """Whether fewer elements need transposing then. The MXUs take weights either way round."""

    def across(x: Value) -> int:
        last = next((stride for extent, stride in reversed(x.axes) if extent > 1), 0)
        return 0 if x.is_constant or last in (0, 1) else x.compact().size

    last, size = _last_as_read(c), c.result.size
    kept, swapped = across(a) + size * (last in rows), across(b) + size * (last >= rows.stop)
    return swapped < kept and not b.is_constant


def _dot(c: Context, a: Value, b: Value, batch: Sequence[_Axes], depth: Sequence[_Axes]) -> Value:
    def arranged(x: Value, side: int) -> Value:
        free = (axis for axis in range(x.rank) if axis not in (*batch[side], *depth[side]))
        return x.transpose(*batch[side], *free, *depth[side])

    (a, b), outer, inner = map(arranged, _operands(c, a, b), (0, 1)), len(batch[0]), len(depth[0])
    if not inner:
        a, b = (x.astype("int32") if x.dtype.endswith("8") else x for x in (a, b))
        return a.insert_axes(-1, b.rank - outer) * b.insert_axes(outer, a.rank - outer)
    if not _is_better_swapped(c, a, b, rows := range(outer, a.rank - inner)):
        return _product(c, a, b, outer, inner)
    y = _product(c, b, a, outer, inner)
    return y.move_axes(range(y.rank - len(rows), y.rank), outer)


def _product(c: Context, a: Value, b: Value, outer: int, inner: int) -> Value:
    """Each has ``outer`` axes of the batch, then its own, and then ``inner`` that are summed."""
    batch, depth = a.shape[:outer], a.shape[a.rank - inner :]
    rows, columns = a.shape[outer:-inner], b.shape[outer:-inner]
    plan = Arrangement(
        lambda x, fill: x.reshape(*batch, *(rows or [1]), prod(depth)),
        lambda w: in_runs(w.reshape(*batch, prod(columns), prod(depth)), 2),
        lambda sums: sums.reshape(*batch, *rows, *columns),
        outer,
        max(len(rows), 1),
    )
    return _multiply(c, plan, a, b)


@operation("dot_general", moves=True)
def dot_general(c: Context, a: Value, b: Value, *, dot_dimension_numbers: Any) -> Value:
    axes = dot_dimension_numbers
    batch = axes.lhs_batching_dimensions, axes.rhs_batching_dimensions
    return _dot(c, a, b, batch, (axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions))


@operation("dot", moves=True)
def dot(c: Context, a: Value, b: Value) -> Value:
    return _dot(c, a, b, ([], []), ([a.rank - 1], [0]))


@operation("convolution", moves=True)
def convolution(
    c: Context,
    x: Value,
    w: Value,
    *,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: _Axes = (),
    padding: np.ndarray | None = None,
    lhs_dilation: _Axes = (),
    rhs_dilation: _Axes = (),
    window_reversal: Sequence[bool] = (),
) -> Value:
    (x, w), axes, ones = _operands(c, x, w), dimension_numbers, [1] * (x.rank - 2)
    x = x.transpose(
        axes.input_batch_dimension, axes.input_feature_dimension, *axes.input_spatial_dimensions
    )
    w = w.transpose(
        axes.kernel_output_feature_dimension,
        axes.kernel_input_feature_dimension,
        *axes.kernel_spatial_dimensions,
    )
    w = w[(..., *(slice(None, None, -1 if turned else 1) for turned in window_reversal))]
    if batch_group_count > 1:  # each group of the batch becomes one of the channels
        count, channels, *sides = x.shape
        x = x.reshape(batch_group_count, count // batch_group_count, channels, *sides).move(0, 1)
        x = x.reshape(count // batch_group_count, batch_group_count * channels, *sides)
    pads = widths_of(padding, len(ones))
    if max(lhs_dilation, default=1) > 1 or np.min(pads, initial=0) < 0:
        steps, zero = [1, *(lhs_dilation or ones), 1], filled(0, x.dtype, ())
        x = padded(x.move(1, -1), zero, [(0, 0), *pads, (0, 0)], steps).move(-1, 1)
        pads = [(0, 0)] * len(ones)
    window = Window.over(
        x.shape[2:], w.shape[2:], window_strides or ones, rhs_dilation or ones, pads
    )
    if (groups := feature_group_count * batch_group_count) > 1 and x.dtype.endswith("8"):
        x, w = x.astype("int32"), w.astype("int32")  # as it may run on the lanes
    order = axes.output_batch_dimension, axes.output_feature_dimension
    y = conv(x, w, window, groups, partial(_multiply, c))
    return y.transpose(*inverse([*order, *axes.output_spatial_dimensions]))
