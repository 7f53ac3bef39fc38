"""The best embedding lookup that we know for TensorCores alone, to set beside the SparseCores.

The scalar unit sets the pace, as it must issue a DMA for the rows. So the vector unit works out
their addresses first, and each command moves two rows, with the distance between them as a stride.
The kernel language has no gather, so the body reaches for the machinery underneath it.
"""

from tpugen import Queue, ops
from tpugen import lang as tl
from tpugen.kernels.ir.expressions import Word
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.body import CURRENT
from tpugen.kernels.lang.extents import Extent

_CHUNK = 2048  # addresses in SMEM
_STEP_WORDS = 512  # of results


def sum_bags(p: tl.ProgramBuilder, table: tl.Tensor, ids: tl.Tensor, out: tl.Tensor) -> None:
    """``ids`` has a row for each bag. The shapes must divide evenly."""
    (bags, size), row_bytes = ids.shape, table.strides[0]
    addresses = ops.elementwise(p, lambda id: id * row_bytes + (table.address - (1 << 32)), ids)
    at_once = _STEP_WORDS // table.shape[1]
    grid = (bags * size // _CHUNK, _CHUNK // size // at_once)

    def body(addresses: tl.Tensor, table: tl.Tensor, sums: tl.Ref) -> None:
        lowering = CURRENT.get()
        k, (chunk, step) = lowering.emitter, lowering.program_ids
        listed = k.smem(4 * _CHUNK)
        with k.when(step == 0):
            source = addresses.address + chunk * (4 * _CHUNK)
            k.command("load", [], src=source, dst=listed, length=4 * _CHUNK)
            k.sync(Queue.LOAD, k.tickets[Queue.LOAD])

        rows = lowering.block("float32", Extent.of(size), Extent.of(_STEP_WORDS), slots=2)
        k.order(uses := [Use(Queue.LOAD, rows.storage, writes=True)])
        pointer = k.variable(listed + step * (4 * size * at_once))
        first, second = k.variable(), k.variable()
        pitch, two_rows = k.variable(rows.pitch), k.variable(2 * rows.pitch)
        with k.loop(0, at_once) as bag:
            target = k.variable(rows.address + bag * row_bytes)
            for index in range(0, size, 2):
                k.assign(first, Word(pointer + 4 * index))
                k.assign(second, Word(pointer + 4 * index + 4))
                source = {"src": first, "src_stride0": second - first, "length": row_bytes}
                k.command(
                    "load", uses, ordered=True, count0=2, dst=target, dst_stride0=pitch, **source
                )
                k.assign(target, target + two_rows)
            k.assign(pointer, pointer + 4 * size)
        sums[...] = rows[...].sum(axis=0)
        k.advance(rows.storage)

    results = tl.Block(out.reshape(*grid, _STEP_WORDS), (1, 1, _STEP_WORDS), lambda i, j: (i, j, 0))
    p.call(
        body,
        grid=grid,
        inputs=[tl.Unmoved(addresses), tl.Unmoved(table)],
        outputs=[results],
        parallel=[0],
    )
