"""Primitives that only move elements about, and those that count them."""

from typing import Any

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas import tiles
from tpugen.compiler.frontends.pallas.syntax import Equation
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import as_matrix
from tpugen.kernels import lang as tl
from tpugen.kernels.lang.arrays import lift


@rule("copy stop_gradient pvary optimization_barrier")
def unchanged(t: Tracer, e: Equation, *values: Any) -> list[Any]:
    return list(values)


@rule("iota")
def iota(t: Tracer, e: Equation) -> Tile:
    shape, axis = e.results[0].shape, e.settings["dimension"]
    across = axis == len(shape) - 1
    counts = tl.iota(shape[axis], int(across)) if shape[axis] > 1 else lift(0)
    if start := e.settings.get("start"):  # of a band of rows
        counts += start
    counts = counts.astype(e.results[0].dtype)
    if across or as_matrix(shape)[0] == shape[axis]:
        return Tile(counts, shape)
    return tiles.broadcast(Tile(counts, (shape[axis], 1)), shape, (axis, len(shape) - 1))


@rule("broadcast_in_dim")
def broadcast_in_dim(t: Tracer, e: Equation, x: Any) -> Any:
    shape, axes = e.results[0].shape, e.settings["broadcast_dimensions"]
    return tiles.broadcast(t.tile(x, e.operands[0]), shape, axes) if shape else x


@rule("broadcast_to")
def broadcast_to(t: Tracer, e: Equation, x: Any) -> Tile:
    return tiles.broadcast(t.tile(x, e.operands[0]), e.results[0].shape)


@rule("reshape squeeze")
def reshape(t: Tracer, e: Equation, x: Any) -> Tile:
    x, order = t.tile(x, e.operands[0]), e.name == "reshape" and e.settings["dimensions"]
    return tiles.reshaped(tiles.transposed(x, order) if order else x, e.results[0].shape)


@rule("transpose")
def transpose(t: Tracer, e: Equation, x: Tile) -> Tile:
    return tiles.transposed(x, e.settings["permutation"])


@rule("slice")
def slice_(t: Tracer, e: Equation, x: Tile) -> Tile:
    strides = e.settings["strides"] or [1] * len(x.shape)
    return tiles.sliced(x, e.settings["start_indices"], e.results[0].shape, strides)


def _span(x: Tile, axis: int, start: int, stop: int) -> Tile:
    starts = [start * (n == axis) for n in range(len(x.shape))]
    shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
    return tiles.sliced(x, starts, shape, [1] * len(shape))


@rule("split")
def split(t: Tracer, e: Equation, x: Tile) -> list[Tile]:
    axis, sizes = e.settings["axis"], [int(n) for n in e.settings["sizes"]]
    return [_span(x, axis, sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))]


@rule("concatenate")
def concatenate(t: Tracer, e: Equation, *parts: Tile) -> Tile:
    return tiles.joined(parts, e.settings["dimension"], e.results[0].dtype)


@rule("stack")
def stack(t: Tracer, e: Equation, *parts: Any) -> Tile:
    axis, (result,) = e.settings["axis"], e.results
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    each = [tiles.reshaped(x, shape) for x in map(t.tile, parts, e.operands)]
    return tiles.joined(each, axis, result.dtype)


@rule("tile")
def tile(t: Tracer, e: Equation, x: Tile) -> Tile:
    for axis, count in enumerate(e.settings["reps"]):
        x = tiles.joined([x] * count, axis, e.results[0].dtype)
    return x


@rule("pad")
def pad(t: Tracer, e: Equation, x: Tile, filler: Any) -> Tile:
    fill = t.tile(filler, e.operands[1])
    for axis, (before, after, between) in enumerate(e.settings["padding_config"]):
        if between:
            raise InputError("it takes no padding between elements")
        x = _span(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        first, last = (
            [tiles.broadcast(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :]))] if n > 0 else []
            for n in (before, after)
        )
        x = tiles.joined([*first, x, *last], axis, e.results[0].dtype)
    return x


@rule("roll")
def roll(t: Tracer, e: Equation, x: Tile, shift: Any) -> Tile:
    if not isinstance(shift, int) or e.settings["stride"] is not None:
        raise InputError("it takes only a constant shift, with no stride")
    axis = e.settings["axis"]
    cut = -shift % (extent := x.shape[axis])
    parts = [_span(x, axis, cut, extent), _span(x, axis, 0, cut)] if cut else [x]
    return tiles.joined(parts, axis, e.results[0].dtype)
