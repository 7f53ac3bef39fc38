"""Turns the types that the lanes lack into those that hold them.

Integers then wrap, and floats round, by a few more operations.
"""

import warnings
from dataclasses import replace

import ml_dtypes
import numpy as np

from tpugen.compiler.ir.functions import maximum, minimum, where
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    PICKING,
    Bitcast,
    Call,
    Cast,
    Combine,
    Constant,
    Final,
    Input,
    Op,
    Reduce,
    Scatter,
)
from tpugen.compiler.ir.ranges import range_of
from tpugen.compiler.ir.rewrite import rebuild, remade
from tpugen.compiler.ir.types import (
    HELD_AS,
    INFINITY_BITS,
    SIGN_BIT,
    Unsupported,
    as_held,
    kind_of,
    limits_of,
    numpy_type,
)
from tpugen.compiler.ir.value import Node, Value, apply, constant, filled, make

# Their results may not fit the type of their operands.
_LEAVING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.SHL, Op.RECIPROCAL, Op.RSQRT)


def _held(dtype: str) -> str:
    """A constant of 64 bits stays so until it is stored, where one that does not fit is refused."""
    return "int64" if dtype == "uint64" else HELD_AS.get(dtype, dtype)


def _rounded(x: Value, dtype: str, *, saturate: bool) -> Value:
    """Adding a power of two whose last bit is the step of ``dtype`` rounds to nearest even."""
    info, size, bits = ml_dtypes.finfo(numpy_type(dtype)), abs(x), x.bitcast("int32")
    least, most = ((127 + exponent) << 23 for exponent in (info.minexp, info.maxexp))
    exponent = minimum(maximum(bits & INFINITY_BITS, least), most)
    large = (exponent + (23 - info.nmant << 23)).bitcast("float32")
    size, largest = size + large - large, float(info.max)
    with np.errstate(all="ignore"):
        specials = np.array([np.inf, np.nan, -0.0], np.float32)
        beyond, nan, zero = specials.astype(info.dtype).astype(np.float32)
    size = where(size > largest, largest if saturate else abs(beyond), size)
    signed = (size.bitcast("int32") | bits & SIGN_BIT).bitcast("float32")
    signed = signed if np.signbit(zero) else where(size.equals(0), 0, signed)
    return signed if np.isnan(nan) else where(x.equals(x), signed, 0)


def _narrowed(x: Value, dtype: str, *, saturate: bool = False) -> Value:
    """As ``dtype`` would have it, in the type that holds that."""
    if dtype.endswith(("64", "32")) or dtype not in HELD_AS:
        return apply(Cast(_held(dtype), saturate), x) if x.dtype != _held(dtype) else x
    if kind_of(dtype) == "f":
        return _rounded(x.astype("float32"), dtype, saturate=saturate).astype(_held(dtype))
    x, (low, high) = x.astype("int32"), limits_of(dtype)
    if not low <= (ends := range_of(x))[0] <= ends[1] <= high:
        x = (x - low & high - low) + low
    return x.astype(_held(dtype))


def _cast(x: Value, source: str, op: Cast) -> Value:
    if source == "uint32" and kind_of(op.dtype) == "f":  # only the sum of the halves rounds
        high, low = ((x >> 16) & 0xFFFF).astype("float32"), (x & 0xFFFF)
        x = high * 65536 + low.astype("float32")
    elif op.dtype == "uint32" and kind_of(source) == "f":
        x = x.astype("float32")
        x = where(x < 2.0**31, x.astype("int32"), (x - 2.0**31).astype("int32") ^ SIGN_BIT)
    elif HELD_AS.get(op.dtype) == "int8" and kind_of(source) == "f":  # as ml_dtypes has it
        x, (low, high) = x.astype("float32"), limits_of(op.dtype)
        x = where((x >= low) & (x <= high), x, 0)
    return _narrowed(x, op.dtype, saturate=op.saturate)


def _unsigned(node: Node, operands: tuple[Value, ...]) -> Value | None:
    """Where uint32 differs from int32. With the top bit flipped, they have the same order."""
    x, y, op = operands[0], operands[-1], node.op
    if op is Op.LT or op is Op.LE:
        return apply(op, x ^ SIGN_BIT, y ^ SIGN_BIT)
    if op is Op.MIN or op is Op.MAX:
        return apply(op, x ^ SIGN_BIT, y ^ SIGN_BIT) ^ SIGN_BIT
    if op is Op.SHR:
        return apply(op, x, y) & ~(apply(op, SIGN_BIT, y) << 1)
    if isinstance(op, Reduce) and op.how in PICKING:
        return make(op, [(x ^ SIGN_BIT).broadcast(x.shape)]) ^ SIGN_BIT
    if isinstance(op, Scatter) and op.how in PICKING:
        return make(op, [(x ^ SIGN_BIT).dense(), operands[1], (y ^ SIGN_BIT).dense()]) ^ SIGN_BIT
    return x if op is Op.ABS else None


def _past_the_range(node: Node, operands: tuple[Value, ...]) -> Value | None:
    """A bound that no int32 reaches, as exporters write where there is none."""
    if node.op not in (Op.MIN, Op.MAX, Op.LT, Op.LE, Op.EQ):
        return None
    for side, (bound, other) in enumerate((operands, operands[::-1])):
        if bound.number is not None and not SIGN_BIT <= bound.number < -SIGN_BIT:
            above = bound.number > 0
            if node.op in (Op.MIN, Op.MAX):
                return other if above == (node.op is Op.MIN) else None
            return filled(node.op is not Op.EQ and above == side, "bool", node.shape)
    return None


def _build(node: Node, operands: tuple[Value, ...]) -> Value:
    op, source = node.op, node.operands[0].dtype if operands else node.dtype
    if source.endswith("int64") and (simple := _past_the_range(node, operands)):
        return simple
    if node.dtype not in HELD_AS and source not in HELD_AS:
        return remade(node, operands)
    if source == "uint32" and operands and (result := _unsigned(node, operands)):
        return result
    match op:
        case Constant(array) if node.dtype == "uint64":
            return constant(np.minimum(array, np.iinfo(np.int64).max), "int64")
        case Constant(array):
            return constant(as_held(array))
        case Input() | Final():
            return make(replace(op, dtype=_held(node.dtype)), operands)
        case Cast():
            return _cast(operands[0], source, op)
        case Bitcast(dtype) if kind_of(dtype) == kind_of(source) == "i":
            return _narrowed(operands[0], dtype)
        case Bitcast(dtype) if {dtype, source} == {"uint32", "float32"}:
            return make(Bitcast(_held(dtype)), operands)
        case Bitcast(dtype):
            raise Unsupported(f"{node.layer} reads {source} as {dtype}, which the chip cannot")
    combines = isinstance(op, Reduce | Scatter) and op.how in (Combine.SUM, Combine.PRODUCT)
    result = make(op, operands)
    leaves = combines or op in _LEAVING or isinstance(op, Call)
    return _narrowed(result, node.dtype) if leaves else result


def in_held_types(graph: Graph) -> Graph:
    doubles = (
        x.layer for x in graph.nodes if x.dtype == "float64" and not isinstance(x.op, Constant)
    )
    if (layer := next(doubles, None)) is not None:
        warnings.warn(f"float64 runs as float32, as in {layer!r}", RuntimeWarning, stacklevel=2)
    wanted = any(x.dtype in HELD_AS or x.dtype == "int64" for x in graph.nodes)
    return rebuild(graph, _build) if wanted else graph
