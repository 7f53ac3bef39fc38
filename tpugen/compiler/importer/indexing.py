"""Operators that pick elements by index."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tpugen.compiler import functions as f
from tpugen.compiler.checker import require
from tpugen.compiler.importer.registry import Context, axis_of, only_floats, operator
from tpugen.compiler.ir import Unsupported
from tpugen.compiler.structure import concatenate, take
from tpugen.compiler.value import Value, constant


def _from_zero(ids: Value, extent: int) -> Value:
    return f.where(ids < 0, ids + extent, ids)


def _flat(ids: Sequence[Value], shape: Sequence[int]) -> Value:
    """Places in row-major order. One that is outside on any axis is -1, which a gather refuses."""
    total, inside = constant(0, "int32"), constant(True)
    for given, extent in zip(ids, shape, strict=True):
        index = _from_zero(given.astype("int32"), extent)
        total, inside = total * extent + index, inside & (index >= 0) & (index < extent)
    return f.where(inside, total, -1)


def _positions(shape: Sequence[int]) -> list[Value]:
    return [constant(x, "int32") for x in np.indices(shape, sparse=True)]


@operator("Gather")
def gather(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    return take(x, _from_zero(ids, x.shape[axis_of(x, axis)]), axis)


@operator("GatherElements")
def gather_elements(c: Context, x: Value, ids: Value, axis: int = 0) -> Value:
    places = _positions(ids.shape)
    places[axis_of(x, axis)] = ids
    return take(x.reshape(x.size), _flat(places, x.shape), 0)


@operator("GatherND")
def gather_nd(c: Context, x: Value, ids: Value, batch_dims: int = 0) -> Value:
    depth = batch_dims + ids.shape[-1]
    places = _positions(ids.shape[:-1])[:batch_dims] + [ids[..., n] for n in range(ids.shape[-1])]
    return take(
        x.reshape(prod(x.shape[:depth]), *x.shape[depth:]), _flat(places, x.shape[:depth]), 0
    )


@operator("ScatterND")
def scatter_nd(c: Context, x: Value, ids: Value, updates: Value, reduction: str = "none") -> Value:
    if reduction != "none" or not ids.is_constant:
        raise Unsupported("with a reduction, or with indices that are not constant")
    outer, inner = x.shape[: ids.shape[-1]], x.shape[ids.shape[-1] :]
    sources, count = np.arange(prod(outer)).reshape(outer), prod(ids.shape[:-1])
    sources[tuple(ids.array.reshape(count, -1).T)] = sources.size + np.arange(count)
    both = concatenate([x.reshape(sources.size, *inner), updates.reshape(count, *inner)], 0)
    return take(both, sources, 0)


@operator("OneHot")
def one_hot(c: Context, ids: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    count = int(c.static(depth).item())
    hot = _from_zero(ids.astype("int32"), count)[..., None].equals(_positions([count])[0])
    return f.where(hot, values[1], values[0]).move(-1, axis_of(ids, axis, 1))


# Where each output pixel lies in the input, from its place, the scale, and the two lengths.
_SOURCES: dict[str, Callable[[np.ndarray, float, int, int], np.ndarray]] = {
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "half_pixel_symmetric": lambda x, scale, old, new: (x + 0.5 - new / 2) / scale + old / 2 - 0.5,
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, old, new: x / scale,
}
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(d: np.ndarray, a: float) -> np.ndarray:
    return np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a)


@operator("Resize")
def resize(
    c: Context,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("with antialiasing, or a kept aspect ratio")
    if coordinate_transformation_mode not in _SOURCES:
        raise Unsupported(f"in the mode {coordinate_transformation_mode}")
    require(given := sizes if sizes and sizes.size else scales, "it has neither sizes nor scales")
    assert given
    for axis, number in zip(axes or range(x.rank), c.static(given).tolist(), strict=True):
        old = x.shape[axis]
        scale, new = (number / old, number) if given is sizes else (number, int(old * number))
        if scale == 1:
            continue
        if coordinate_transformation_mode == "align_corners" and abs(old * scale - new) > 1e-3:
            raise Unsupported("aligned corners with a length that is not whole")
        places = _SOURCES[coordinate_transformation_mode](np.arange(new), scale, old, new)
        if mode == "nearest":
            x = take(x, _NEAREST[nearest_mode](places.round(9)).clip(0, old - 1), axis)
            continue
        taps = np.floor(places) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
        distances = np.abs(taps - places)
        weights = 1 - distances if mode == "linear" else _cubic(distances, cubic_coeff_a)
        weights = weights * ((taps >= 0) & (taps < old) if exclude_outside else 1)
        weights = (weights / weights.sum(0)).reshape(
            len(taps), new, *[1] * (x.rank - axis % x.rank - 1)
        )
        terms = [
            take(only_floats(x), tap.clip(0, old - 1), axis) * constant(weight, x.dtype)
            for tap, weight in zip(taps, weights, strict=True)
        ]
        x = sum(terms[1:], terms[0])
    return x
