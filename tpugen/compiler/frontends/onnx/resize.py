"""Resize. Lengths and places are worked out in float32, as in ONNX Runtime and PyTorch.

ONNX's own reference uses float64, in which a scale such as 0.7 is a little less.
"""

from collections.abc import Callable

import numpy as np

from tpugen.compiler.frontends.onnx.registry import Context, only_floats, operator
from tpugen.compiler.ir.limits import check_constant
from tpugen.compiler.ir.structure import take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant, positions

# Where each output pixel lies in the input, from its place, the scale, and the two lengths.
_SOURCES: dict[str, Callable[[np.ndarray, np.float32, int, int], np.ndarray]] = {
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "half_pixel_symmetric": lambda x, scale, old, new: (
        old / 2 * (1 - new / (scale * old)) + (x.astype(float) + 0.5) / scale - 0.5
    ),
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, old, new: x / scale,
}
_TIE = 1e-6  # so near to half way counts as half way
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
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
        scale = np.float32(number) / old if given is sizes else np.float32(number)
        require(scale > 0 or given is sizes, f"it cannot scale by {number}")
        new = number if given is sizes else int(scale * old)
        if scale == 1:
            continue
        if coordinate_transformation_mode == "align_corners" and abs(old * scale - new) > 1e-3:
            raise Unsupported("aligned corners with a length that is not whole")
        places = _SOURCES[coordinate_transformation_mode](
            positions(new).astype(np.float32), scale, old, new
        )
        places = places.astype(np.float32).astype(np.float64)
        if mode == "nearest":
            x = take(x, _NEAREST[nearest_mode](places).clip(0, old - 1), axis)
            continue
        check_constant([4, new], "int64")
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
