"""What a vector lane's ALUs compute, on arrays of raw 32-bit words."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from tpugen.arch.vector import Op
from tpugen.models import transcendental
from tpugen.models.numbers import add, flush, multiply, to_bf16, to_fp8

_Function = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_INT32 = np.iinfo(np.int32)


def _int(words: np.ndarray) -> np.ndarray:
    return words.view(np.int32)


def _float(words: np.ndarray) -> np.ndarray:
    return flush(words.view(np.float32))


def _mask(condition: np.ndarray) -> np.ndarray:
    return -condition.astype(np.int32)


def _random(counter: np.ndarray, seed: np.ndarray, _: np.ndarray) -> np.ndarray:
    x, y = (counter >> 16).astype(np.uint16), counter.astype(np.uint16)
    for turn in range(8):
        x = ((x >> 7 | x << 9) + y) ^ (seed >> 16 * (turn % 2)).astype(np.uint16) ^ turn
        y = (y << 2 | y >> 14) ^ x
    return x.astype(np.uint32) << 16 | y


def _requantize(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    product, shift = _int(a).astype(np.int64) * _int(b), (c % 64).astype(np.int64)
    floor = product >> shift
    twice_rest = (product - (floor << shift)).astype(np.uint64) * 2
    one = np.uint64(1) << shift.astype(np.uint64)
    nearest = floor + ((twice_rest > one) | (twice_rest == one) & (floor % 2 == 1))
    return nearest.clip(_INT32.min, _INT32.max).astype(np.int32)


def _extreme(a: np.ndarray, b: np.ndarray, *, largest: bool) -> np.ndarray:
    """NumPy leaves open which zero wins, so equal operands are settled by their sign bits."""
    x, y = _float(a), _float(b)
    tied = (_int(x) & _int(y) if largest else _int(x) | _int(y)).view(np.float32)
    return flush(np.where(x == y, tied, np.maximum(x, y) if largest else np.minimum(x, y)))


def _to_int(rounded: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rounded.astype(np.float64)).clip(_INT32.min, _INT32.max).astype(np.int32)


def _narrow(dtype: type) -> _Function:
    def convert(a: np.ndarray, b: np.ndarray, _: np.ndarray) -> np.ndarray:
        free, clamped = (to_fp8(_float(a), dtype, saturate=s).view(np.uint8) for s in (False, True))
        return np.where(b != 0, clamped, free).astype(np.uint32)

    return convert


def _widen(dtype: type) -> _Function:
    return lambda a, b, c: flush(a.astype(np.uint8).view(dtype).astype(np.float32))


_FUNCTIONS: dict[Op, _Function] = {
    Op.NONE: lambda a, b, c: np.zeros_like(a),
    Op.ADD: lambda a, b, c: a + b,
    Op.SUB: lambda a, b, c: a - b,
    Op.MIN: lambda a, b, c: np.minimum(_int(a), _int(b)),
    Op.MAX: lambda a, b, c: np.maximum(_int(a), _int(b)),
    Op.LT: lambda a, b, c: _mask(_int(a) < _int(b)),
    Op.EQ: lambda a, b, c: _mask(a == b),
    Op.AND: lambda a, b, c: a & b,
    Op.OR: lambda a, b, c: a | b,
    Op.XOR: lambda a, b, c: a ^ b,
    Op.SELECT: lambda a, b, c: np.where(c != 0, a, b),
    Op.SHL: lambda a, b, c: a << b % 32,
    Op.SHR: lambda a, b, c: a >> b % 32,
    Op.SRA: lambda a, b, c: _int(a) >> _int(b % 32),
    Op.RANDOM: _random,
    Op.MUL: lambda a, b, c: a * b,
    Op.REQUANTIZE: _requantize,
    Op.FADD: lambda a, b, c: add(_float(a), _float(b)),
    Op.FSUB: lambda a, b, c: add(_float(a), -_float(b)),
    Op.FMIN: lambda a, b, c: _extreme(a, b, largest=False),
    Op.FMAX: lambda a, b, c: _extreme(a, b, largest=True),
    Op.FLT: lambda a, b, c: _mask(_float(a) < _float(b)),
    Op.FLE: lambda a, b, c: _mask(_float(a) <= _float(b)),
    Op.FEQ: lambda a, b, c: _mask(_float(a) == _float(b)),
    Op.TO_FLOAT: lambda a, b, c: _int(a).astype(np.float32),
    Op.TRUNCATE: lambda a, b, c: _to_int(np.trunc(_float(a))),
    Op.ROUND: lambda a, b, c: _to_int(np.rint(_float(a))),
    Op.FMUL: lambda a, b, c: multiply(_float(a), _float(b)),
    Op.EXP2: lambda a, b, c: transcendental.exp2(_float(a)),
    Op.LOG2: lambda a, b, c: transcendental.log2(_float(a)),
    Op.RECIPROCAL: lambda a, b, c: transcendental.reciprocal(_float(a)),
    Op.RSQRT: lambda a, b, c: transcendental.rsqrt(_float(a)),
    Op.TO_BF16: lambda a, b, c: to_bf16(_float(a)).astype(np.float32),
    Op.TO_E4M3: _narrow(ml_dtypes.float8_e4m3fn),
    Op.TO_E5M2: _narrow(ml_dtypes.float8_e5m2),
    Op.FROM_E4M3: _widen(ml_dtypes.float8_e4m3fn),
    Op.FROM_E5M2: _widen(ml_dtypes.float8_e5m2),
}


def compute(op: Op, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """All arrays are uint32, of one shape."""
    with np.errstate(all="ignore"):
        return _FUNCTIONS[op](a, b, c).view(np.uint32)
