"""What a model comes to, from the kernels that the compiler makes of it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from tpugen.analysis.parallelism import part_of
from tpugen.analysis.work import (
    Attention,
    Collective,
    Item,
    Matmul,
    Phase,
    Sample,
    Step,
    Stream,
)
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.formats import BF16, DTYPES
from tpugen.arch.topology import Topology, in_mesh_order
from tpugen.compiler.backend.cycles import read_bytes
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.memory import stored_bytes
from tpugen.compiler.frontends.sources import StableHlo, open_model
from tpugen.compiler.ir import operations
from tpugen.compiler.ir.operations import Constant, Contract, Indexing, Loop, Repeat, Unpack
from tpugen.compiler.pipeline import Schedule, emit_model, schedule_model
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES
from tpugen.kernels.program import Program


def _items(kernel: Kernel, size: int, pod: Topology) -> Iterator[Item]:
    root, written = kernel.root, stored_bytes(kernel.root)
    if product := kernel.product:
        assert isinstance(product.op, Contract)
        (a, b), batch, rows = product.operands, product.op.batch, product.op.rows
        count, m, k = (prod(part) for part in np.split(a.shape, [batch, batch + rows]))
        passes = 6 if a.dtype == "float32" else 1
        format = DTYPES[a.dtype].format if passes == 1 else BF16
        steps = kernel.bundles(size) * (len(kernel.members) > 1)
        shape = int(m), int(k) * passes, b.shape[batch]
        packed = b.node.op.packed if isinstance(b.node.op, Unpack) else None
        yield Matmul(*shape, format, int(count), b.strides[-1] == 1, steps, packed)
        if kernel.reductions:  # the last block's overlap nothing
            yield Stream(min(shape[0], 2 * size), shape[2], steps, 0, 0)
    elif isinstance(root.op, operations.Attention):
        q, k, v = root.operands[:3]
        keys = k.shape[-2] - (q.shape[-2] - 1) // 2 * root.op.causal
        yield Attention(prod(q.shape[:-2]), q.shape[-2], keys, q.shape[-1], v.shape[-1], BF16)
    elif isinstance(root.op, operations.Collective):
        places = pod.coordinates[list(root.op.groups[0])]
        group = part_of(pod, [len(set(axis)) for axis in places.T.tolist()])
        yield Collective(root.op.pattern, stored_bytes(root.operands[0].node), group)
    elif isinstance(root.op, Indexing):
        table, count = root.operands[0], root.operands[1].size
        moved = written * count // root.shape[table.rank - 2]
        yield Stream(0, 0, 0, moved, moved, count)
    else:
        read = sum(map(read_bytes, kernel.leaves or root.operands))
        moved = kernel.bundles(size), read, written
        if kernel.reductions or kernel.folds:
            yield Stream(prod(kernel.shape[:-1]), kernel.shape[-1], *moved)
        else:
            yield Stream.flat(prod(kernel.shape), *moved)


def phase_of(chip: Chip, schedule: Schedule, chips: int) -> Phase:
    """Of a model that is scheduled for ``chip``, and runs on so many."""
    pod = schedule.topology
    steps = [
        Step(kernel.layer, item, prod(loop.most or 1 for loop in kernel.root.loops))
        for kernel in schedule.kernels
        for item in _items(kernel, chip.size, pod)
    ]
    edges = (
        x.operands[isinstance(x.op, Repeat)]
        for x in schedule.graph.nodes
        if isinstance(x.op, Loop | Repeat)
    )
    if open_ended := any(x.number is None for x in edges):
        message = "the data steers the model; every branch counts, and a loop with no bound once"
        warnings.warn(message, stacklevel=2)

    def sample(chip: Chip) -> Sample:
        if open_ended:
            raise InputError("the data steers it")
        return Sample(program_of(chip, schedule), pod)

    steps = steps or [Step("the model", Stream(1, 1, 1, 1, 1))]
    return Phase("the model", steps, schedule.hbm_bytes, None, sample, chips)


def program_of(chip: Chip, schedule: Schedule) -> Program:
    constants = (x for x in schedule.graph.nodes if isinstance(x.op, Constant))
    if sum(map(stored_bytes, constants)) > MAX_TENSOR_BYTES:
        raise InputError("the host would have to hold over 2 GiB of weights twice")
    return emit_model(chip, schedule).program


def read_graph(
    chip: Chip, path: Path, inputs: Mapping[str, np.ndarray], dtype: str | None, pod: Sequence[int]
) -> Phase:
    """A sharded module's partitions lie on the ``pod`` as those of a mesh of its shape would."""
    chips = in_mesh_order(pod)
    source = StableHlo(path, chip, chips) if chips[1:] else open_model(path, chip)
    options = {"dtype": dtype, "topology": Topology(pod)}
    schedule = schedule_model(chip, source, source.with_zeros(inputs), **options)
    return phase_of(chip, schedule, len(chips))
