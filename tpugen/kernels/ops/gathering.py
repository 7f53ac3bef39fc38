"""Copies the slices of a tensor that indices pick, out or in, by DMA. It needs no SparseCore.

All tensors lie apart, and the ids are int32. All are dense but the table, whose last axis is. An id
outside the table stops the chip at a breakpoint.
"""

from tpugen.arch.commands import Queue
from tpugen.arch.units import round_up
from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import ProgramBuilder, Tensor
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.ops.folding import COMBINE
from tpugen.kernels.ops.tiling import spans


def take(p: ProgramBuilder, table: Tensor, ids: Tensor, out: Tensor) -> None:
    """``out = table[:, ids, :]``."""
    _move(p, table, ids, out, taking=True)


def put(p: ProgramBuilder, table: Tensor, ids: Tensor, slices: Tensor) -> None:
    """``table[:, ids, :] = slices``, in order."""
    _move(p, table, ids, slices, taking=False)


def combine(p: ProgramBuilder, how: str, table: Tensor, ids: Tensor, slices: Tensor) -> None:
    """Combines each slice into ``table[:, id, :]``. Each waits for the last, as ids may repeat."""
    (outer, _, inner), elements = table.shape, p._room // 4 // table.itemsize
    width = min(inner, elements)
    height = min(outer, max(elements // round_up(width, 4 * p.chip.size), 1))

    def body(listed: Scalars, updates: Tensor, target: Tensor) -> None:
        old, new = (tl.scratch(target.dtype, *target.shape[::2]) for _ in range(2))
        semaphore = tl.semaphores()
        with tl.loop(0, listed.shape[0]) as slot:
            row = target[:, listed[slot]]
            tl.Copy(updates[:, slot], new, semaphore).start()
            (load := tl.Copy(row, old, semaphore)).start()
            load.wait()
            old[...] = COMBINE[how](old[...], new[...])
            (store := tl.Copy(old, row, semaphore)).start()
            store.wait()

    for some in spans(p, ids.size, p.chip.smem // 8):
        for rows in spans(p, outer, height):
            for columns in spans(p, inner, width):
                p.call(
                    body,
                    name="scatter",
                    scalars=[ids[some]],
                    inputs=[tl.Unmoved(slices[rows, some, columns])],
                    outputs=[tl.Unmoved(table[rows, :, columns])],
                )


def _move(p: ProgramBuilder, table: Tensor, ids: Tensor, slices: Tensor, *, taking: bool) -> None:
    """Through VMEM: a command for each slice on the table's side, and one for many on the other."""
    (outer, entries, inner), (count,), chip = table.shape, ids.shape, p.chip
    run = inner * table.itemsize
    width = min(run, p._room)
    height = min(outer, p._room // width)
    batch = min(count, chip.smem // 8, p._room // (height * width))
    name, source, target = ("gather", table, slices) if taking else ("scatter", slices, table)

    with p._by_hand(name, [source, ids], [target]) as k:
        loaded, stored = k.tickets[Queue.LOAD], k.tickets[Queue.STORE]
        listed, staging = k.smem(4 * batch), k.vmem(height * batch * width)

        def copy(
            far: Value, near: Value, length: Value, *loops: tuple[Value, int, int], load: bool
        ) -> None:
            """Each loop has its count, its stride in HBM and its stride in VMEM."""
            operands = {"src": far, "dst": near} if load else {"src": near, "dst": far}
            operands["length"] = length
            for n, (passes, *strides) in enumerate(loops):
                src, dst = strides if load else reversed(strides)
                operands |= {f"count{n}": passes, f"src_stride{n}": src, f"dst_stride{n}": dst}
            k.issue("load" if load else "store", ticket=loaded if load else stored, **operands)

        with k.spans(count, count, batch) as (first, taken):
            copy(ids.address + first * 4, listed, taken * 4, load=True)
            k.sync(Queue.LOAD, loaded)
            with k.spans(outer, outer, height) as (top, rows), k.spans(run, run, width) as (at, n):

                def each() -> None:
                    previous = None if taking or count == 1 else k.variable(-1)
                    with k.loop(0, taken) as slot:
                        entry = k.read_word(slot * 4 + listed)
                        k.require_within([(entry, entries)])
                        if previous is not None:  # only ids that rise are sure to differ
                            with k.when(entry <= previous):
                                k.wait(Queue.STORE, Queue.STORE, stored)
                            k.assign(previous, entry)
                        far = top * table.strides[0] + entry * table.strides[1] + at
                        far, loop = far + table.address, (rows, table.strides[0], batch * width)
                        copy(far, slot * width + staging, n, loop, load=taking)

                def together() -> None:
                    far = (top * count + first) * run + at + slices.address
                    loops = (taken, run, width), (rows, count * run, batch * width)
                    copy(far, staging, n, *loops, load=not taking)

                loads, stores = (each, together) if taking else (together, each)
                loads()
                k.wait(Queue.STORE, Queue.LOAD, loaded)
                stores()
                k.wait(Queue.LOAD, Queue.STORE, stored)
