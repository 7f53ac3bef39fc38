"""The transcendental functions, bit for bit. Arguments are fp32 with subnormals flushed."""

import numpy as np

from tpugen.arch.curves import CURVES, OFFSET_BITS, POINT
from tpugen.models.numbers import flush

_CURVES = {name: np.array(curve, np.int64).T for name, curve in CURVES.items()}


def _curve(name: str, fraction: np.ndarray) -> np.ndarray:
    segment, x = np.divmod((fraction * 2**23).astype(np.int64), 1 << OFFSET_BITS)
    c0, c1, c2 = _CURVES[name][:, segment]
    return (c0 + ((c1 + (c2 * x >> OFFSET_BITS)) * x >> OFFSET_BITS)) / 2**POINT


def _split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where ``x`` is finite and not zero, and there, its magnitude as (1 + fraction) * 2**power."""
    ordinary = np.isfinite(x) & (x != 0)
    half, power = np.frexp(np.where(ordinary, np.abs(x), 1).astype(np.float64))
    return ordinary, 2 * half - 1, power - 1


def _finish(ordinary: np.ndarray, value: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Cuts ``value`` to 24 bits. Special arguments get what IEEE arithmetic gives them."""
    half, power = np.frexp(value)
    cut = np.ldexp(np.trunc(half * 2**24), power - 24)
    cut = np.where(np.abs(cut) < 2.0**-126, cut * 0, cut)
    return flush(np.where(ordinary, cut, otherwise).astype(np.float32))


def exp2(x: np.ndarray) -> np.ndarray:
    ordinary = np.abs(x) < 128
    fixed = np.trunc(np.where(ordinary, x, 0).astype(np.float64) * 2**23) / 2**23
    whole = np.floor(fixed)
    value = np.ldexp(_curve("exp2", fixed - whole), whole.astype(np.int32))
    return _finish(ordinary, value, np.exp2(x * np.inf))


def log2(x: np.ndarray) -> np.ndarray:
    ordinary, fraction, power = _split(x)
    return _finish(ordinary & (x > 0), power + _curve("log2", fraction), np.log2(x))


def reciprocal(x: np.ndarray) -> np.ndarray:
    ordinary, fraction, power = _split(x)
    return _finish(
        ordinary, np.copysign(np.ldexp(_curve("reciprocal", fraction), -power), x), 1 / x
    )


def rsqrt(x: np.ndarray) -> np.ndarray:
    ordinary, fraction, power = _split(x)
    value = np.where(power % 2, _curve("rsqrt_odd", fraction), _curve("rsqrt_even", fraction))
    return _finish(ordinary & (x > 0), np.ldexp(value, -(power // 2)), 1 / np.sqrt(x))
