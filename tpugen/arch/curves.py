"""The tables that define the transcendental functions: a parabola for each of 64 segments.

With ``x`` the position in the segment, as ``OFFSET_BITS`` bits, a function's value is
``c0 + ((c1 + (c2 * x >> OFFSET_BITS)) * x >> OFFSET_BITS)``, in units of ``2**-POINT``.
"""

import math
from collections.abc import Callable

SEGMENT_BITS = 6
OFFSET_BITS = 23 - SEGMENT_BITS
POINT = 26

# Each is a function of a fraction from 0 to 1. The order is that of the tables in the hardware.
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "exp2": lambda f: 2**f,
    "log2": lambda f: math.log2(1 + f),
    "reciprocal": lambda f: 1 / (1 + f),
    "rsqrt_even": lambda f: (1 + f) ** -0.5,
    "rsqrt_odd": lambda f: (2 + 2 * f) ** -0.5,
}


def _parabola(function: Callable[[float], float], segment: int) -> tuple[int, int, int]:
    """Passes through the segment's start, so that powers of two come out exact."""
    near, far = 0.46, 0.93  # with 0, about where three nodes leave the least error
    y0, y1, y2 = (function((segment + x) / (1 << SEGMENT_BITS)) for x in (0, near, far))
    c2 = ((y2 - y0) / far - (y1 - y0) / near) / (far - near)
    c1 = (y1 - y0) / near - c2 * near
    return round(y0 * 2**POINT), round(c1 * 2**POINT), round(c2 * 2**POINT)


CURVES = {
    name: [_parabola(function, segment) for segment in range(1 << SEGMENT_BITS)]
    for name, function in _FUNCTIONS.items()
}
