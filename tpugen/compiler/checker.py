"""The operations of the graph, and their types. No node is made without passing here.

- ``input`` and ``constant`` have their name and their array as ``detail``.
- The ``ELEMENTWISE`` ones take operands of one rank, and an extent of 1 broadcasts. A cast's detail
  is its type, and that of a function of the maths library its accuracy.
- ``reduce`` has how, and over which axes. Those stay, with an extent of 1.
- ``contract`` takes (batch, M, K) and (batch, N, K). All but N may be several axes, and its detail
  counts those of batch and of M.
- ``mosaic`` takes pieces that cover its result once. It has the shape, and each piece's corner.
- ``gather`` takes a dense (outer, n, inner), and a dense list of indices below n.
- ``lookup`` takes 8-bit integers, and has the entry for each byte.
- ``attention`` takes what the library's ``attend`` does. It has its result's type and axes' order.
"""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.functions import Function
from tpugen.compiler.ir import Graph, kind_of
from tpugen.compiler.strides import Shape

if TYPE_CHECKING:
    from tpugen.compiler.value import Value


class Signature(NamedTuple):
    operands: int
    kinds: str
    result: str | None = None  # if it is not the operands' type


FUNCTIONS = frozenset(map(str, Function))
ELEMENTWISE = {
    **dict.fromkeys(("add", "sub", "mul", "min", "max"), Signature(2, "fi")),
    **dict.fromkeys(("neg", "abs"), Signature(1, "fi")),
    **dict.fromkeys(("lt", "le"), Signature(2, "fi", "bool")),
    **dict.fromkeys(("and", "or", "xor"), Signature(2, "ib")),
    **dict.fromkeys(("shl", "shr"), Signature(2, "i")),
    **dict.fromkeys(("exp2", "log2", "reciprocal", "rsqrt"), Signature(1, "f")),
    **dict.fromkeys(("copy", "cast", "bitcast"), Signature(1, "fib")),
    **{str(x): Signature(x.operands, "f") for x in Function},
    "eq": Signature(2, "fib", "bool"),
    "round": Signature(1, "f", "int32"),
    "requantize": Signature(3, "i"),
    "select": Signature(3, "fib"),
}


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the shapes {listed} do not broadcast") from None


def infer(op: str, operands: Sequence["Value"], detail: Any) -> tuple[str, Shape]:
    """The type and the shape of the result. Raises :class:`InputError` if there is none."""
    for x in operands:
        reach = [(extent - 1) * stride for extent, stride in x.axes]
        low, high = (x.offset + sum(end(r, 0) for r in reach) for end in (min, max))
        require(not x.size or 0 <= low <= high < x.node.size, "a view leaves its array")
    if op in ELEMENTWISE:
        return _elementwise(op, operands, detail)
    first, types = operands[0], {x.dtype for x in operands}
    match op:
        case "reduce":
            return first.dtype, tuple(1 if a in detail[1] else n for a, n in enumerate(first.shape))
        case "contract":
            return _contract(first, operands[1], *detail)
        case "mosaic":
            require(len(types) == 1, f"cannot join {' and '.join(sorted(types))}")
            require(sum(x.size for x in operands) == prod(detail[0]), "the pieces do not match")
            return first.dtype, detail[0]
        case "gather":
            ids = operands[1]
            require(first.is_dense and ids.is_dense, "a gather takes dense operands")
            require(ids.dtype in ("int32", "int64"), f"indices cannot be {ids.dtype}")
            return first.dtype, (first.shape[0], *ids.shape, first.shape[2])
        case "lookup":
            require(first.dtype in ("int8", "uint8"), f"a table cannot take {first.dtype}")
            return detail.dtype.name, first.shape
        case "attention":
            q, k, v = operands[:3]
            require(k.shape == (*v.shape[:-1], q.shape[-1]), "q, k and v do not match")
            shape = (*q.shape[:-1], v.shape[-1])
            return detail[0], tuple(shape[axis] for axis in detail[1])
    raise InputError(f"there is no operation {op}")


def _elementwise(op: str, operands: Sequence["Value"], detail: str | None) -> tuple[str, Shape]:
    count, kinds, result = ELEMENTWISE[op]
    require(len(operands) == count, f"{op} takes {count} operands")
    require(len({x.rank for x in operands}) == 1, f"{op} takes operands of one rank")
    if op == "select":
        require(operands[0].dtype == "bool", f"a condition cannot be {operands[0].dtype}")
    types = sorted({x.dtype for x in operands[op == "select" :]})
    require(len(types) == 1 and kind_of(types[0]) in kinds, f"cannot {op} {' and '.join(types)}")
    return (detail if op in ("cast", "bitcast") else result) or types[0], broadcast_shape(
        *(x.shape for x in operands)
    )


def _contract(a: "Value", b: "Value", batch: int, rows: int) -> tuple[str, Shape]:
    alike = a.shape[:batch] == b.shape[:batch] and a.shape[batch + rows :] == b.shape[batch + 1 :]
    require(alike, f"cannot multiply {list(a.shape)} by the rows of {list(b.shape)}")
    require(kind_of(a.dtype) == kind_of(b.dtype), f"cannot multiply {a.dtype} by {b.dtype}")
    dtype = "float32" if kind_of(a.dtype) == "f" else "int32"
    return dtype, (*a.shape[: batch + rows], b.shape[batch])


def check(graph: Graph, before: Graph) -> None:
    """After a pass, each node must still have its type, and each output its shape."""
    for node in graph.nodes:
        if node.operands:
            assert infer(node.op, node.operands, node.detail) == (node.dtype, node.shape), node.op
    shapes = ({name: x.shape for name, x in g.outputs.items()} for g in (graph, before))
    assert next(shapes) == next(shapes)
