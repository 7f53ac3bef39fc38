"""What a model comes to, from the kernels that the compiler makes of it."""

import warnings
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np

from tpugen.analysis.work import Attention, Item, Matmul, Phase, Stream
from tpugen.arch.chip import Chip
from tpugen.arch.formats import BF16, DTYPES
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.memory import stored_bytes
from tpugen.compiler.frontends.sources import open_model
from tpugen.compiler.ir import operations
from tpugen.compiler.ir.operations import Contract, Indexing, Loop, Repeat
from tpugen.compiler.ir.types import STORED_AS, numpy_type
from tpugen.compiler.ir.value import Value
from tpugen.compiler.pipeline import emit_model, schedule_model
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES

_GATHER_CYCLES = 25  # of the scalar unit, for each index


def _bytes(x: Value) -> int:
    return x.compact().size * numpy_type(STORED_AS[x.dtype]).itemsize


def _items(kernel: Kernel, size: int) -> Iterator[Item]:
    root, written = kernel.root, stored_bytes(kernel.root)
    if product := kernel.product:
        assert isinstance(product.op, Contract)
        (a, b), batch, rows = product.operands, product.op.batch, product.op.rows
        count, m, k = (prod(part) for part in np.split(a.shape, [batch, batch + rows]))
        passes = 6 if a.dtype == "float32" else 1
        format = DTYPES[a.dtype].format if passes == 1 else BF16
        steps = kernel.bundles(size) * (len(kernel.members) > 1)
        shape = int(m), int(k) * passes, b.shape[batch]
        yield Matmul(*shape, format, int(count), b.strides[-1] == 1, steps)
        if kernel.reductions:  # the last block's overlap nothing
            yield Stream(min(shape[0], 2 * size), shape[2], steps, 0, 0)
    elif isinstance(root.op, operations.Attention):
        q, k = root.operands[:2]
        yield Attention(prod(q.shape[:-2]), q.shape[-2], k.shape[-2], q.shape[-1], BF16)
    elif isinstance(root.op, Indexing):  # which load, and only then store
        table, count = root.operands[0], root.operands[1].size
        moved = stored_bytes(root) * count // root.shape[table.rank - 2]
        yield Stream(count, 1, _GATHER_CYCLES + 2 * moved / count / (4 * size), moved, moved)
    else:
        read = sum(map(_bytes, kernel.leaves or root.operands))
        length = kernel.shape[-1] if kernel.reductions or kernel.folds else prod(kernel.shape)
        yield Stream(prod(kernel.shape) // length, length, kernel.bundles(size), read, written)


def read_graph(
    chip: Chip, path: Path, inputs: Mapping[str, np.ndarray], dtype: str | None
) -> Phase:
    source = open_model(path, chip)
    schedule = schedule_model(chip, source, source.with_zeros(inputs), dtype=dtype)
    items = [
        (item, float(prod(loop.most or 1 for loop in kernel.root.loops)))
        for kernel in schedule.kernels
        for item in _items(kernel, chip.size)
    ]
    edges = (
        x.operands[isinstance(x.op, Repeat)]
        for x in schedule.graph.nodes
        if isinstance(x.op, Loop | Repeat)
    )
    if open_ended := any(x.number is None for x in edges):
        message = "the data steers the model; every branch counts, and a loop with no bound once"
        warnings.warn(message, stacklevel=2)
    items = items or [(Stream(1, 1, 1, 1, 1), 1.0)]
    # To replay a larger one, the host would have to hold all of its weights twice.
    small = schedule.hbm_bytes <= MAX_TENSOR_BYTES
    program = (lambda: emit_model(chip, schedule).program) if small and not open_ended else None
    return Phase("the model", items, schedule.hbm_bytes, None, program)
