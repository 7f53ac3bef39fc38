"""Parts of refs, in any memory, and the DMA between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas.scalars import times
from tpugen.compiler.frontends.pallas.syntax import Memory
from tpugen.compiler.ir.strides import Shape, Strided
from tpugen.kernels.ir.expressions import Value, known_remainder
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang.emitter import Emitter, Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.refs import Ref, alignment
from tpugen.kernels.lang.tensors import Tensor, dense_strides
from tpugen.kernels.lang.transfers import End, issue_copy, packed_strides
from tpugen.kernels.program import BUFFER_DTYPES


def as_matrix(shape: Shape) -> tuple[int, int]:
    """The rows and the columns that it has in VMEM."""
    return prod(shape[:-1]), prod(shape[-1:])


@dataclass(frozen=True, eq=False)
class View:
    """``strides`` are in bytes. In VMEM the ``offset`` is within a ``storage``."""

    memory: Memory
    dtype: str
    shape: Shape
    strides: tuple[int, ...]
    offset: Value
    storage: Storage | None = None

    @classmethod
    def of_block(cls, block: Ref, shape: Shape, *, upright: bool = False) -> "View":
        """All of its axes make the rows if it is ``upright``, and otherwise all but the last."""
        split = len(shape) if upright else max(len(shape) - 1, 0)
        strides = packed_strides(shape, split, block.pitch, block.itemsize)
        return cls(Memory.VMEM, block.dtype, shape, tuple(strides), block.offset, block.storage)

    @classmethod
    def of_tensor(cls, x: Tensor) -> "View":
        return cls(Memory.HBM, x.dtype, x.shape, x.strides, x.address)

    @classmethod
    def in_smem(cls, k: Emitter, shape: Shape, *, zeroed: bool = False) -> "View":
        """New words. Every type is held in one."""
        address = k.smem(4 * prod(shape), zeroed=zeroed)
        return cls(Memory.SMEM, "int32", shape, dense_strides(shape, "int32"), address)

    @classmethod
    def packed(cls, k: Emitter, dtype: str, shape: Shape) -> "View":
        """New VMEM, with no gaps between its rows."""
        storage = k.storage(prod(shape) * BUFFER_DTYPES[dtype].itemsize)
        return cls(Memory.VMEM, dtype, shape, dense_strides(shape, dtype), 0, storage)

    @property
    def address(self) -> Value:
        return self.storage.address + self.offset if self.storage else self.offset

    @property
    def itemsize(self) -> int:
        return BUFFER_DTYPES[self.dtype].itemsize

    @property
    def end(self) -> End:
        return End(self.address, self.strides, self.storage or Region(range(0)))

    def part(self, axis: int, start: Value, size: int, stride: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * stride
        offset = times(start, self.strides[axis]) + self.offset
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def along(self, axes: Sequence[int]) -> "View":
        """With those of its axes, in that order. Any others must have an extent of 1."""
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> "View | None":
        same = Strided(self.shape, self.strides, 0).restride(shape)
        return same and replace(self, shape=shape, strides=same.strides)

    def block(self, lowering: Lowering) -> Ref | None:
        """As the engines take it, if it lies so. One whose columns are all alike has only one."""
        rows, columns = as_matrix(self.shape)
        columns = columns if self.strides[-1:] != (0,) else 1
        unit = alignment(lowering.chip, self.dtype)
        wide = [x for x in zip(self.shape[:-1], self.strides, strict=False) if x[0] > 1]
        pitch = wide[-1][1] if wide else unit
        if (
            self.storage is None
            or (columns > 1 and self.strides[-1] != self.itemsize)
            or any(outer != extent * inner for (_, outer), (extent, inner) in pairwise(wide))
            or not pitch
            or pitch % unit
            or known_remainder(self.offset, unit) != 0
        ):
            return None
        extents = Extent.of(rows), Extent.of(columns)
        return Ref(self.dtype, *extents, pitch, self.storage, lowering, self.offset)


def copy(
    k: Emitter,
    source: View,
    target: View,
    counts: Sequence[Value] | None = None,
    *,
    awaited: bool = True,
    after: Region | None = None,
) -> Queue:
    """Of ``counts`` along each axis, or all. Unless it is ``awaited``, later commands do not wait.

    It comes after any earlier copy with the same ``after``. The scalar unit waits for one of SMEM.
    """
    if (source.shape, source.itemsize) != (target.shape, target.itemsize):
        raise InputError(f"cannot copy {_described(source)} to {_described(target)}")
    to_hbm = target.memory is Memory.HBM
    if source.memory is Memory.HBM and to_hbm:
        copy(k, source, staged := View.packed(k, source.dtype, source.shape), counts)
        copy(k, staged, target, counts)
        return Queue.STORE
    if source.memory is Memory.SMEM and not to_hbm:
        raise InputError("the chip copies from SMEM only to HBM")
    queue = Queue.STORE if to_hbm else Queue.LOAD
    sides = [x for x in (source, target) if x.storage and awaited]
    uses = [Use(queue, x.storage, writes=x is target) for x in sides if x.storage]
    if after:
        k.order(own := [Use(queue, after, writes=True)])
        uses += own
    issue_copy(k, queue, counts or source.shape, source.itemsize, source.end, target.end, uses)
    if target.storage:
        target.storage.version += 1
    if Memory.SMEM in (source.memory, target.memory):
        k.sync(queue, k.tickets[queue])
    return queue


def _described(x: View) -> str:
    return f"{x.dtype}{list(x.shape)}"
