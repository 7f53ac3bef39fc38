"""The bits of numbers. The lanes see those of float32 and int32, so all else goes through them."""

import ml_dtypes
import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine, Op
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import INFINITY_BITS, SIGN_BIT, Unsupported, kind_of, numpy_type
from tpugen.compiler.ir.value import Value, apply, constant

_LIKE_IEEE = ("float32", "bf16", "float16", "fp8_e5m2")


def width_of(dtype: str) -> int:
    info = {"f": ml_dtypes.finfo, "i": ml_dtypes.iinfo}.get(kind_of(dtype))
    return info(numpy_type(dtype)).bits if info else 1


def _low(x: Value, count: int) -> Value:
    return x & (1 << count) - 1 if count < 32 else x


def _pattern(x: Value) -> Value:
    """The bits of ``x``, at the low end of an int32."""
    width = width_of(x.dtype)
    if kind_of(x.dtype) != "f":
        return _low(x.astype("int32"), width)
    info, wide = ml_dtypes.finfo(numpy_type(x.dtype)), x.astype("float32")
    word = wide.bitcast("int32")
    if info.nexp == 8:
        return _low(word >> (32 - width), width)
    size, least = word & ~SIGN_BIT, float(info.smallest_normal)
    normal = (size - (126 + info.minexp << 23)) >> (23 - info.nmant)
    tiny = (abs(wide) * (2**info.nmant / least)).astype("int32")
    special = _low(size >> (23 - info.nmant), width - 1)
    body = f.where(size >= INFINITY_BITS, special, f.where(abs(wide) < least, tiny, normal))
    return body | ((word >> 31) & (1 << width - 1))


def _from_pattern(pattern: Value, dtype: str) -> Value:
    if kind_of(dtype) != "f":
        return pattern.astype(dtype)
    info, width = ml_dtypes.finfo(numpy_type(dtype)), width_of(dtype)
    word = pattern << (32 - width)
    if info.nexp < 8:
        body = _low(pattern, width - 1)
        moved, exponent = body << (23 - info.nmant), body >> info.nmant
        tiny = (body.astype("float32") * float(info.smallest_subnormal)).bitcast("int32")
        size = f.where(exponent.equals(0), tiny, moved + (126 + info.minexp << 23))
        size = f.where(exponent.equals((1 << info.nexp) - 1), moved | INFINITY_BITS, size)
        word = size | (word & SIGN_BIT)
    return word.bitcast("float32").astype(dtype)


def reinterpreted(x: Value, dtype: str) -> Value:
    """The same bits. A narrower type gets a last axis, lowest bits first, and a wider takes one."""
    was, now = width_of(x.dtype), width_of(dtype)
    if x.dtype == dtype:
        return x
    if x.is_constant and min(was, now) >= 8:
        array = np.ascontiguousarray(x.array[..., None] if was >= now else x.array)
        new = array.view(numpy_type(dtype))
        return constant(new if was > now else new[..., 0])
    for name in (x.dtype, dtype):
        if width_of(name) > 32 or (kind_of(name) == "f" and name not in _LIKE_IEEE):
            raise Unsupported(f"for {name}")
    pattern, shifts = _pattern(x), constant(np.arange(0, max(was, now), min(was, now)), "int32")
    if was > now:
        pattern = _low(pattern[..., None] >> shifts, now)
    elif was < now:
        pattern = reduce(Combine.SUM, pattern << shifts, [-1])[..., 0]
    return _from_pattern(pattern, dtype)


def _ones_in_word(x: Value) -> Value:
    for shift, mask in ((1, 0x5555_5555), (2, 0x3333_3333), (4, 0x0F0F_0F0F)):
        x = (x & mask) + ((x >> shift) & mask)
    return (x * 0x0101_0101) >> 24


def ones(x: Value) -> Value:
    """How many bits of an integer are set. One of 64 bits has its sign in the upper half."""
    count = _ones_in_word(pattern := _pattern(x))
    return (count + ((pattern >> 31) & 32) if x.dtype == "int64" else count).astype(x.dtype)


def leading_zeros(x: Value) -> Value:
    filled = _pattern(x)
    for shift in (1, 2, 4, 8, 16):
        filled |= filled >> shift
    return f.where(x < 0, 0, (width_of(x.dtype) - _ones_in_word(filled)).astype(x.dtype))


def with_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """A float32, rounded to nearest even. What the exponent cannot reach is zero or infinite."""
    word, dropped = x.bitcast("int32"), 23 - mantissa_bits
    if dropped > 0:
        step = 1 << dropped
        word = (word + ((word >> dropped) & 1) + (step // 2 - 1)) & -step
    if exponent_bits < 8:
        bias, exponent, sign = (1 << exponent_bits - 1) - 1, word & INFINITY_BITS, word & SIGN_BIT
        word = f.where(exponent <= 127 - bias << 23, sign, word)
        word = f.where(exponent > 127 + bias << 23, sign | INFINITY_BITS, word)
    return f.where(x.equals(x), word.bitcast("float32"), x if mantissa_bits else np.inf)


def shifted(op: Op, x: Value, y: Value) -> Value:
    """A shift by the width or more leaves only the sign."""
    if x.dtype.endswith("int64") and not (x.is_constant and y.is_constant) and op is Op.SHL:
        raise Unsupported(f"of {x.dtype}")
    width = 8 * numpy_type(x.dtype).itemsize
    width = width if x.is_constant and y.is_constant else min(width, 32)
    if y.number in range(width):
        return apply(op, x, y)
    emptied = apply(op, apply(op, x, width - 1), 1)
    return f.where((y >= 0) & (y < width), apply(op, x, y), emptied)
