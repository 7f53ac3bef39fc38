"""Copies the slices of a tensor that indices pick, by DMA. It needs no SparseCore."""

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Queue
from tpugen.kernels.lang import ProgramBuilder, Tensor


def take(p: ProgramBuilder, table: Tensor, ids: Tensor, out: Tensor) -> None:
    """``out = table[:, ids, :]``, for dense tensors that lie apart and ``ids`` of int32.

    An id outside the table stops the chip at a breakpoint.
    """
    (outer, entries, inner), (count,), chip = table.shape, ids.shape, p.chip
    run = inner * table.itemsize
    width = min(run, chip.vmem)
    height = min(outer, chip.vmem // width)
    batch = min(count, chip.smem // 8, chip.vmem // (height * width))
    listed = Space.SMEM.base + chip.smem // 2  # the words that programs remember lie below

    with p._by_hand("gather", [table, ids], [out]) as k:
        loaded, stored = k.tickets[Queue.LOAD], k.tickets[Queue.STORE]
        staging = k.vmem(height * batch * width)
        with k.spans(count, count, batch) as (first, taken):
            k.issue(
                "load", ticket=loaded, src=ids.address + first * 4, dst=listed, length=taken * 4
            )
            k.sync(Queue.LOAD, loaded)
            with k.spans(outer, outer, height) as (top, rows), k.spans(run, run, width) as (at, n):
                with k.loop(0, taken) as slot:
                    entry = k.read_word(slot * 4 + listed)
                    k.require(entry >= 0)
                    k.require(entry < entries)
                    k.issue(
                        "load",
                        ticket=loaded,
                        src=(top * entries + entry) * run + at + table.address,
                        dst=slot * width + staging,
                        length=n,
                        count0=rows,
                        src_stride0=entries * run,
                        dst_stride0=batch * width,
                    )
                k.wait(Queue.STORE, Queue.LOAD, loaded)
                k.issue(
                    "store",
                    ticket=stored,
                    src=staging,
                    dst=(top * count + first) * run + at + out.address,
                    length=n,
                    count0=taken,
                    src_stride0=width,
                    dst_stride0=run,
                    count1=rows,
                    src_stride1=batch * width,
                    dst_stride1=count * run,
                )
                k.wait(Queue.LOAD, Queue.STORE, stored)
