"""Writes a kernel's nodes in the kernel language."""

import operator
from collections.abc import Callable, Mapping

import numpy as np

from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.ir.operations import Bitcast, Call, Cast, Op, Reduce
from tpugen.compiler.ir.ranges import fits
from tpugen.compiler.ir.types import STORED_AS, Unsupported, kind_of
from tpugen.compiler.ir.value import Node, Value
from tpugen.kernels import lang as tl
from tpugen.kernels.lang import maths
from tpugen.kernels.lang.arrays import lift

_OPERATIONS: dict[Op, Callable[..., tl.Array]] = {
    **{x: getattr(operator, x) for x in (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.XOR)},
    **{x: getattr(operator, x) for x in (Op.LT, Op.LE, Op.EQ)},
    **{x: getattr(tl, x) for x in (Op.RECIPROCAL, Op.RSQRT, Op.REQUANTIZE)},
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.SHL: operator.lshift,
    Op.SHR: operator.rshift,
    Op.MIN: tl.minimum,
    Op.MAX: tl.maximum,
    Op.RANDOM: tl.random_bits,
    Op.ROUND: tl.rint,
    Op.SELECT: tl.where,
    Op.COPY: lambda x: x,
}
_OVERFLOWING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.SHL)


def as_stored(array: np.ndarray, dtype: str) -> np.ndarray:
    """A constant as the chip holds it."""
    if dtype == "int64" and (outside := array[array != array.astype(np.int32)]).size:
        raise Unsupported(f"the chip's integers have 32 bits, too few for {outside[0]}")
    if dtype not in STORED_AS:
        raise Unsupported(f"the chip has no {dtype}")
    return array.astype(STORED_AS[dtype]) if dtype in ("int64", "bool") else array


def _number(x: Value) -> tl.Array:
    if kind_of(x.dtype) == "f":
        return lift(float(x.number))
    return lift(x.number if x.dtype == "bool" else as_stored(np.array(x.number), "int64").item())


def _compute(node: Node, operands: list[tl.Array]) -> tl.Array:
    x, stored = operands[0], STORED_AS[node.dtype]
    match node.op:
        case Cast(dtype) if fits(node.operands[0], dtype):
            return x
        case Cast(dtype, saturate):
            return x != 0 if dtype == "bool" else x.astype(stored, saturate=saturate)
        case Bitcast():
            return x.bitcast(stored) if stored.endswith("32") else x.astype("int32").astype(stored)
        case Call(function, accuracy):
            return maths.formula(function, accuracy, *operands)
        case op:
            assert isinstance(op, Op)
            result = _OPERATIONS[op](*operands)
            return result.astype(stored) if op in _OVERFLOWING else result


def write_formula(
    kernel: Kernel,
    blocks: Mapping[Value, tl.Array],
    *,
    over: Callable[[str, tl.Array], tl.Array] | None = None,
) -> tl.Array:
    """The last node, or what it folds. ``blocks`` has the leaves, and the product's sums.

    ``over`` reduces along rows.
    """
    arrays = {x: block != 0 if x.dtype == "bool" else block for x, block in blocks.items()}
    passes: dict[Node, int] = {}  # the reductions that lie before each node
    kept: dict[Node, None] = dict.fromkeys(filter(None, [kernel.midpoint]))
    for node in kernel.nodes:
        if node is kernel.product:
            continue
        operands = [arrays[x] if x in arrays else _number(x) for x in node.operands]
        if node is kernel.root and kernel.folds:
            return operands[0]
        inside = [x.node for x in node.operands if x.node in passes]
        passes[node] = max((passes[x] for x in inside), default=0)
        # What a later pass needs again is stored by the first.
        kept |= {x: None for x in inside if passes[x] < passes[node] and x.shape == kernel.shape}
        if over and isinstance(node.op, Reduce):
            passes[node] += 1
            result = over(node.op.how, operands[0])
        else:
            result = _compute(node, operands)
        arrays[Value.of(node)] = result
    for node in sorted(kept, key=lambda node: node.serial):
        tl.keep(arrays[Value.of(node)])
    return arrays[Value.of(kernel.root)]
