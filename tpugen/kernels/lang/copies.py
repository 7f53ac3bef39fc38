"""DMA that a kernel's body starts, and waits for, by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

from tpugen.arch.commands import Queue
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Word
from tpugen.kernels.lang.body import current
from tpugen.kernels.lang.refs import Ref
from tpugen.kernels.lang.tensors import Tensor, dense_tensor
from tpugen.kernels.lang.transfers import Part, move


@dataclass(frozen=True)
class Semaphores:
    """Each has the ticket of the last copy that was started on it. Indexing picks one."""

    _words: Tensor

    def __getitem__(self, key: Any) -> Self:
        return replace(self, _words=self._words[key])


def semaphores(*shape: int) -> Semaphores:
    """They last from step to step. With no shape, there is one."""
    if not all(isinstance(extent, int) and extent > 0 for extent in shape):
        raise KernelError(f"semaphores() takes positive extents, and not {shape}")
    address = current().emitter.smem(4 * prod(shape), zeroed=True)
    return Semaphores(dense_tensor(address, "int32", shape))


class Copy:
    """Between a view of an :class:`Unmoved` tensor and a block, in either direction.

    It starts after all earlier work on the block. Nothing later waits for it until :meth:`wait`.
    """

    def __init__(self, source: Tensor | Ref, target: Tensor | Ref, semaphore: Semaphores) -> None:
        self._lowering = lowering = current()
        match source, target:
            case Tensor() as tensor, Ref() as ref:
                self._queue, declared = Queue.LOAD, [*lowering.unmoved, *lowering.writable]
            case Ref() as ref, Tensor() as tensor:
                self._queue, declared = Queue.STORE, lowering.writable
            case _:
                raise KernelError("a copy goes from a tensor to a block, or back")
        self._check(tensor, ref, declared)
        if not isinstance(semaphore, Semaphores) or semaphore._words.shape:
            raise KernelError("a copy takes one semaphore, such as semaphores(2)[0]")
        self._tensor, self._ref, self._word = tensor, ref, semaphore._words

    def start(self) -> None:
        emitter, x = self._lowering.emitter, self._tensor
        emitter.require_within((*x._bounds, *self._word._bounds))
        part = Part(x, x.address, x.shape, x.shape, max(len(x.shape) - 1, 0))
        move(emitter, part, self._ref, inward=self._queue is Queue.LOAD, awaited=False)
        emitter.write_word(self._word.address, emitter.tickets[self._queue])
        self._ref.storage.version += self._queue is Queue.LOAD

    def wait(self) -> None:
        """Holds all later work until the last copy that was started on the semaphore is over."""
        emitter = self._lowering.emitter
        emitter.require_within(self._word._bounds)
        with emitter.scope():
            ticket = emitter.hold(Word(self._word.address))
            for queue in emitter.tickets:
                emitter.wait(queue, self._queue, ticket)

    def _check(self, tensor: Tensor, ref: Ref, declared: Sequence[Tensor]) -> None:
        if ref.lowering is not self._lowering:
            raise KernelError("a block of another kernel is gone; pass it on in a tensor")
        if not any(map(tensor.overlaps, declared)):
            among = "inputs or outputs" if self._queue is Queue.LOAD else "outputs"
            raise KernelError(f"a copy's tensor must be Unmoved() among the kernel's {among}")
        shape = prod(tensor.shape[:-1]), prod(tensor.shape[-1:])
        ragged = any(
            isinstance(x.now, Expression) or x.now < x.most for x in (ref.rows, ref.columns)
        )
        if ragged or (tensor.dtype, shape) != (ref.dtype, ref.shape):
            raise KernelError(
                f"cannot copy between {tensor.dtype}{tensor.shape} and a "
                f"{'ragged ' * ragged}block of {ref.dtype}{ref.shape}"
            )
