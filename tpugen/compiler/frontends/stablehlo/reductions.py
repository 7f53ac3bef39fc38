"""Reductions over axes and over windows, and sorts."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tpugen.compiler.frontends.stablehlo.reducers import combining, picking
from tpugen.compiler.frontends.stablehlo.registry import Body, Context, operation
from tpugen.compiler.frontends.stablehlo.shapes import padded, widths_of
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import concatenate, identity_of, reduce
from tpugen.compiler.ir.types import Unsupported, widened
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library import sorting
from tpugen.compiler.library.axes import cumulative, without
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.windows import Window

_Ints = Sequence[int]


def _applied(body: Body, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    results = zip(body(*left, *right), right, strict=True)
    return [x.astype(like.dtype).broadcast(like.shape) for x, like in results]


def _in_pairs(body: Body, arrays: Sequence[Value], axes: _Ints) -> list[Value]:
    """Any region, between neighbours, until one item is left. So earlier items stay on the left."""
    for axis in sorted(axes, reverse=True):
        while (length := arrays[0].shape[axis]) > 1:
            halves = ([x.along(axis, slice(n, length & ~1, 2)) for x in arrays] for n in (0, 1))
            odd = [x.along(axis, slice(length & ~1, None)) for x in arrays]
            paired = _applied(body, *halves)
            arrays = [concatenate(pieces, axis) for pieces in zip(paired, odd, strict=True)]
    return [without(x, axes) for x in arrays]


def _reduced(
    c: Context, arrays: Sequence[Value], starts: Sequence[Value], axes: _Ints
) -> list[Value]:
    (region,), (body,) = c.instruction.regions, c.bodies
    types = [widened(x.dtype) for x in region.results]
    arrays, starts = (
        [x.astype(t) for x, t in zip(y, types, strict=True)] for y in (arrays, starts)
    )
    if not arrays[0].size:
        return [x.broadcast(c.result.shape) for x in starts]
    if how := combining(region):
        totals = [without(reduce(how, arrays[0], axes), axes)]
        if starts[0].number == identity_of(how, types[0]):
            return totals
    elif len(axes) == 1 and (how := picking(region, body)) and _counts(arrays[1], axes[0]):
        found = reduce(how, arrays[0], axes), sorting.place_of(how, arrays[0], axes[0])
        totals = [without(x, axes).astype(t) for x, t in zip(found, types, strict=True)]
        if starts[0].number == identity_of(how, types[0]) and starts[1].number == 0:
            return totals
    else:
        totals = _in_pairs(body, arrays, axes)
    return _applied(body, starts, totals)


def _counts(x: Value, axis: int) -> bool:
    """Whether it is each element's place along the axis."""
    if not x.is_constant or (places := x.compact()).size != x.shape[axis]:
        return False
    return np.array_equal(places.array.ravel(), np.arange(places.shape[axis]))


@operation("reduce")
def reduce_(c: Context, *operands: Value, dimensions: _Ints) -> list[Value]:
    count = len(operands) // 2
    return _reduced(c, operands[:count], operands[count:], dimensions)


def _patches(x: Value, window: Window, fill: Value) -> Value:
    """With an axis for each of the windows' places, and then one for each of their taps."""
    return window.patches(x[None, ..., None], fill)[0, ..., 0]


def _running(how: Combine, x: Value, window: Window) -> Value | None:
    """If each window is all of one axis, up to its place or from there on."""
    for axis, side in enumerate(window.sides):
        whole = side > 1 and prod(window.taps) == window.taps[axis] == side
        if whole and list(window.counts) == list(window.sides) and window.dilations[axis] == 1:
            step = {(side - 1, 0): 1, (0, side - 1): -1}.get(window.pads[axis])
            if step and max(window.strides) == 1 and np.abs(window.pads).sum() == side - 1:
                turn = slice(None, None, step)
                return cumulative(how, x.along(axis, turn), axis).along(axis, turn)
    return None


@operation("reduce_window")
def reduce_window(
    c: Context,
    *operands: Value,
    window_dimensions: _Ints,
    window_strides: _Ints = (),
    base_dilations: _Ints = (),
    window_dilations: _Ints = (),
    padding: np.ndarray | None = None,
) -> list[Value]:
    count, rank = len(operands) // 2, len(window_dimensions)
    starts, ones = operands[count:], [1] * rank
    arrays = [
        padded(x, start, [(0, 0)] * rank, base_dilations)
        for x, start in zip(operands[:count], starts, strict=True)
    ]
    steps, gaps, pads = window_strides or ones, window_dilations or ones, widths_of(padding, rank)
    window = Window.over(arrays[0].shape, window_dimensions, steps, gaps, pads)
    how = combining(c.instruction.regions[0]) if c.dtype == arrays[0].dtype != "bool" else None
    plain = how and starts[0].number == identity_of(how, c.dtype)
    if how and plain and (totals := _running(how, arrays[0], window)):
        return [totals]
    patches = [_patches(x, window, start) for x, start in zip(arrays, starts, strict=True)]
    return _reduced(c, patches, starts, range(rank, 2 * rank))


@operation("select_and_scatter")
def select_and_scatter(
    c: Context,
    x: Value,
    source: Value,
    start: Value,
    *,
    window_dimensions: _Ints,
    window_strides: _Ints = (),
    padding: np.ndarray | None = None,
) -> Value:
    """Each window adds its item of ``source`` where it selects. It never selects padding."""
    rank, ones = x.rank, [1] * x.rank
    adding = Combine.MAX if x.dtype == "bool" else Combine.SUM
    if combining(c.instruction.regions[1]) is not adding:
        raise Unsupported("unless it adds")
    window = Window.over(
        x.shape, window_dimensions, window_strides or ones, ones, widths_of(padding, rank)
    )
    sides = zip(window.sides, window.taps, window.pads, strict=True)
    inside = filled(True, "bool", [n if tap > 1 or any(pad) else 1 for n, tap, pad in sides])
    taps = iota([prod(window.taps)], 0).reshape(*window.taps)
    if np.any(window.pads):
        reach = Window.over(inside.shape, window.taps, window.strides, ones, window.pads)
        taps = f.where(_patches(inside, reach, filled(False, "bool", ())), taps, -1)

    def selected(a: Value, tap: Value, b: Value, other: Value) -> list[Value]:
        keeps = (other < 0) | (tap >= 0) & c.bodies[0](a, b)[0]
        return [f.where(keeps, a, b), f.where(keeps, tap, other)]

    patches = _patches(x, window, filled(0, x.dtype, ()))
    _, chosen = _in_pairs(selected, [patches, taps.broadcast(patches.shape)], range(rank, 2 * rank))
    source = source.astype("int32") if x.dtype == "bool" else source
    terms = f.where(chosen.insert_axes(-1, rank).equals(taps), source.insert_axes(-1, rank), 0)
    sums = window.overlap_add(terms[None, ..., None])[0, ..., 0]
    return c.bodies[1](sums.astype(x.dtype), start)[0]


@operation("sort")
def sort(c: Context, *arrays: Value, dimension: int = -1) -> list[Value]:
    def is_less(left: Sequence[Value], right: Sequence[Value]) -> Value:
        return c.bodies[0](*(x for pair in zip(left, right, strict=True) for x in pair))[0]

    return sorting.sort_by(is_less, arrays, dimension)


@operation("top_k topk")
def top_k(c: Context, x: Value, *, k: int, largest: bool = True) -> list[Value]:
    return list(sorting.sort(x, -1, descending=largest, count=k, total=x.dtype == "float32"))
