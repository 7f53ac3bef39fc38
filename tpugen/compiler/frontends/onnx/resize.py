"""Resize and GridSample.

Lengths and places are worked out in float32, as in ONNX Runtime and PyTorch.
ONNX's own reference uses float64, in which a scale such as 0.7 is a little less.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tpugen.compiler.frontends.onnx.registry import Context, axis_of, only_floats, operator
from tpugen.compiler.ir.functions import where
from tpugen.compiler.ir.structure import take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, positions
from tpugen.compiler.library.sampling import grid_sample, interpolated

# Where each output pixel lies in the input, from its place, the scale, and the two lengths.
_SOURCES: dict[str, Callable[[np.ndarray, np.float32, int, int], np.ndarray]] = {
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "half_pixel_symmetric": lambda x, scale, old, new: (
        old / 2 * (1 - new / (scale * old)) + (x.astype(float) + 0.5) / scale - 0.5
    ),
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, old, new: x / scale,
    "tf_half_pixel_for_nn": lambda x, scale, old, new: (x + 0.5) / scale,
}
_TIE = 1e-6  # so near to half way counts as half way
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _scales(old: np.ndarray, given: np.ndarray, policy: str) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the new length of each axis, from either."""
    if given.dtype.kind == "f":
        require((given > 0).all(), f"it cannot scale by {given.tolist()}")
        scales = given.astype(np.float32)
        return scales, (scales * old.astype(np.float32)).astype(int)
    scales = given.astype(np.float32) / old.astype(np.float32)
    if policy == "stretch":
        return scales, given
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return scales, (scales * old + 0.5).astype(int)


def _cropped(first: float, last: float, old: int, new: int) -> np.ndarray:
    parts = positions(new) / (new - 1) if new > 1 else np.full(new, 0.5)
    return (first + parts * (last - first)) * (old - 1)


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
    if c.opset < 11:
        return upsample(c, x, roi, mode=mode)
    if (transform := coordinate_transformation_mode) not in (*_SOURCES, "tf_crop_and_resize"):
        raise Unsupported(f"in the mode {transform}")
    require(given := sizes if sizes and sizes.size else scales, "it has neither sizes nor scales")
    assert given
    chosen = [axis_of(x, axis) for axis in axes or range(x.rank)]
    olds, outside = np.array([x.shape[axis] for axis in chosen]), constant(False)
    each = _scales(olds, c.static(given), keep_aspect_ratio_policy)
    for number, (axis, scale, new) in enumerate(zip(chosen, *each, strict=True)):
        old, new = x.shape[axis], int(new)
        if transform == "tf_crop_and_resize" and roi:
            places = _cropped(*c.static(roi)[number :: len(chosen)].tolist(), old, new)
            beyond = constant((places < -_TIE) | (places > old - 1 + _TIE))
            outside |= (
                beyond.reshape(new, *[1] * (x.rank - axis - 1)) if beyond.array.any() else False
            )
        elif scale == 1:
            continue
        else:
            places = _SOURCES[transform](positions(new).astype(np.float32), scale, old, new)
        # Frameworks align the corners of the whole length, and ONNX's reference those of the exact
        # one. Scales that a framework has not written into the file could mean either.
        if transform == "align_corners" and abs(old * scale - new) > 1e-3 and not given.is_constant:
            raise Unsupported("aligned corners, with an input's scale and no whole length")
        places = places.astype(np.float32).astype(np.float64)
        if mode == "nearest":
            x = take(x, _NEAREST[nearest_mode](places).clip(0, old - 1), axis)
            continue
        x = interpolated(
            only_floats(x),
            axis,
            places,
            cubic=None if mode == "linear" else cubic_coeff_a,
            spread=max(1 / float(scale), 1) if antialias else 1,
            exclude_outside=bool(exclude_outside),
        )
    return x if outside.number is False else where(outside, extrapolation_value, x)


@operator("Upsample")
def upsample(
    c: Context, x: Value, scales: Value | list[float] | None = None, mode: str = "nearest"
) -> Value:
    """It is Resize too, at opset 10, where the nearest pixel is the next one up as it shrinks."""
    factors = c.static(scales).tolist() if isinstance(scales, Value) else scales or []
    for axis, scale in enumerate(factors):
        x = resize(
            replace(c, opset=11),
            x,
            scales=constant([scale], "float32"),
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode=mode.removeprefix("bi"),
            nearest_mode="floor" if scale > 1 else "ceil",
        )
    return x


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample_(
    c: Context,
    x: Value,
    grid: Value,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")
    require(mode in ("nearest", "linear", "cubic"), f"there is no mode {mode!r}")
    require(padding_mode in ("zeros", "border", "reflection"), f"there is no {padding_mode!r}")
    return grid_sample(only_floats(x), grid, mode, padding_mode, align_corners=bool(align_corners))
