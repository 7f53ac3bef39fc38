"""What an ONNX model comes to, from the kernels that the compiler makes of it."""

from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np

from tpugen.analysis.work import Attention, Item, Matmul, Phase, Stream
from tpugen.arch.chip import Chip
from tpugen.arch.formats import BF16, DTYPES
from tpugen.compiler.backend.fusion import Kernel, is_along_rows, slots
from tpugen.compiler.backend.memory import stored_bytes
from tpugen.compiler.ir import operations
from tpugen.compiler.ir.operations import Bitcast, Contract, Gather, Scatter
from tpugen.compiler.ir.types import STORED_AS, numpy_type
from tpugen.compiler.ir.value import Node, Value
from tpugen.compiler.pipeline import emit_model, schedule_model
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES

_CHAINED = 0.75  # the share of a library function's operations that follow one another
_GATHER_CYCLES = 25  # of the scalar unit, for each index


def _bytes(x: Value) -> int:
    return x.compact().size * numpy_type(STORED_AS[x.dtype]).itemsize


def _steps(kernel: Kernel, size: int) -> float:
    """The longest chain of operations. The lanes' totals of a row meet in a few steps more."""
    chains: dict[Node, float] = {}
    for node in kernel.nodes:
        own = (
            node is not kernel.product
            and not isinstance(node.op, Bitcast)
            and node.shape == kernel.shape
        )
        own *= max(slots(node) * _CHAINED, 1)
        if is_along_rows(node):
            own = 1 + size.bit_length() * min(size / kernel.shape[-1], 1)
        chains[node] = own + max(chains.get(x.node, 0) for x in node.operands)
    return max(chains[kernel.root], not kernel.product)


def _items(kernel: Kernel, size: int) -> Iterator[Item]:
    root, written = kernel.root, stored_bytes(kernel.root)
    if product := kernel.product:
        assert isinstance(product.op, Contract)
        (a, b), batch, rows = product.operands, product.op.batch, product.op.rows
        count, m, k = (prod(part) for part in np.split(a.shape, [batch, batch + rows]))
        passes = 6 if a.dtype == "float32" else 1
        format, steps = DTYPES[a.dtype].format if passes == 1 else BF16, _steps(kernel, size)
        shape = int(m), int(k) * passes, b.shape[batch]
        yield Matmul(*shape, format, int(count), b.strides[-1] == 1, steps)
        if kernel.reductions:  # the last block's overlap nothing
            yield Stream(min(shape[0], 2 * size), shape[2], steps, 0, 0)
    elif isinstance(root.op, operations.Attention):
        q, k = root.operands[:2]
        yield Attention(prod(q.shape[:-2]), q.shape[-2], k.shape[-2], q.shape[-1], BF16)
    elif isinstance(root.op, Gather | Scatter):  # which load, and only then store
        count, moved = root.operands[1].size, stored_bytes(root)
        moved = moved * count // root.shape[1]
        yield Stream(count, 1, _GATHER_CYCLES + 2 * moved / count / (4 * size), moved, moved)
    else:
        read = sum(map(_bytes, kernel.leaves or root.operands))
        length = kernel.shape[-1] if kernel.reductions or kernel.folds else prod(kernel.shape)
        yield Stream(prod(kernel.shape) // length, length, _steps(kernel, size), read, written)


def read_graph(
    chip: Chip, path: Path, inputs: Mapping[str, np.ndarray], dtype: str | None
) -> Phase:
    schedule = schedule_model(chip, path, inputs, dtype=dtype)
    items = [(item, 1.0) for kernel in schedule.kernels for item in _items(kernel, chip.size)]
    items = items or [(Stream(1, 1, 1, 1, 1), 1.0)]
    # To replay a larger one, the host would have to hold all of its weights twice.
    small = schedule.hbm_bytes <= MAX_TENSOR_BYTES
    program = (lambda: emit_model(chip, schedule).program) if small else None
    return Phase("the model", items, schedule.hbm_bytes, None, program)
