"""The DMA commands that move a part of a tensor."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import NamedTuple

from tpugen.arch.commands import Queue
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.refs import Ref
from tpugen.kernels.lang.tensors import Tensor


class Part(NamedTuple):
    """It starts at ``address``, and has ``counts`` of a block of ``shape`` along each axis.

    It lies within ``tensor``. The axes from ``split`` on make the block's columns.
    """

    tensor: Tensor
    address: Value
    counts: Sequence[Value]
    shape: Sequence[int]
    split: int


class End(NamedTuple):
    """Of a copy."""

    address: Value
    strides: Sequence[int]
    region: Region


def packed_strides(shape: Sequence[int], split: int, pitch: int, itemsize: int) -> list[int]:
    """Those of a block in VMEM."""
    sides = (pitch, shape[:split]), (itemsize, shape[split:])
    return [unit * prod(side[axis + 1 :]) for unit, side in sides for axis in range(len(side))]


def move(emitter: Emitter, part: Part, ref: Ref, *, inward: bool, awaited: bool = True) -> None:
    """To the block or from it. Unless it is ``awaited``, later commands wait only if told to."""
    packed = packed_strides(part.shape, part.split, ref.pitch, ref.itemsize)
    near = End(ref.address, packed, ref.storage)
    far = End(part.address, part.tensor.strides, Region(part.tensor._span))
    queue = Queue.LOAD if inward or part.tensor._in_vmem else Queue.STORE
    ends = (far, near) if inward else (near, far)
    own = [Use(queue, ref.storage, writes=inward)] * awaited
    issue_copy(emitter, queue, part.counts, ref.itemsize, *ends, own)


def copy_to_vmem(emitter: Emitter, source: Tensor, target: Tensor) -> None:
    """A whole tensor, with no block on the way."""
    ends = (End(x.address, x.strides, Region(x._span)) for x in (source, target))
    issue_copy(emitter, Queue.LOAD, target.shape, target.itemsize, *ends, uses=[])


def copy_operands(
    counts: Sequence[Value], itemsize: int, source: End, target: End
) -> tuple[dict[str, Value], list[tuple[Value, int, int]]]:
    """With the loops that are more than the engine has: a count, and a stride for each end."""
    loops: list[tuple[Value, int, int]] = [(itemsize, 1, 1)]  # of bytes, and the others inner first
    for count, *steps in reversed(list(zip(counts, source.strides, target.strides, strict=True))):
        below, src, dst = loops[-1]
        if isinstance(below, int) and steps == [below * src, below * dst]:
            loops[-1] = count * below, src, dst
        elif isinstance(count, Expression) or count > 1:
            loops.append((count, steps[0], steps[1]))

    operands = {"src": source.address, "dst": target.address, "length": loops[0][0]}
    for n, (count, src, dst) in enumerate(loops[1:4]):
        operands |= {f"count{n}": count, f"src_stride{n}": src, f"dst_stride{n}": dst}
    return operands, loops[4:]


def issue_copy(
    emitter: Emitter,
    queue: Queue,
    counts: Sequence[Value],
    itemsize: int,
    source: End,
    target: End,
    uses: Sequence[Use],
) -> None:
    operands, loops = copy_operands(counts, itemsize, source, target)
    emitter.order([Use(queue, source.region, writes=False), Use(queue, target.region, writes=True)])
    with ExitStack() as stack:
        for count, src, dst in loops:
            i = stack.enter_context(emitter.loop(0, count))
            operands |= {"src": operands["src"] + i * src, "dst": operands["dst"] + i * dst}
        emitter.command(queue.name.lower(), uses, ordered=True, **operands)
