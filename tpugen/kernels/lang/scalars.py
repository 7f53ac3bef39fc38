"""Small tensors of integers in SMEM, where the scalar unit can read them."""

from dataclasses import dataclass, replace
from typing import Any, Self

from tpugen.arch.commands import Queue
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Word
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.tensors import Tensor


@dataclass(frozen=True)
class Scalars:
    """``scalars[i, j]`` is an integer that only the chip knows, as a program id is."""

    _words: Tensor
    _emitter: Emitter | None

    @classmethod
    def _load(cls, emitter: Emitter, x: Tensor) -> Self:
        if not (isinstance(x, Tensor) and x.dtype == "int32" and x.is_dense and x.size):
            raise KernelError("scalars come from a dense tensor of int32")
        address = emitter.smem(4 * x.size)
        emitter.order([Use(Queue.LOAD, Region(x._span), writes=False)])
        emitter.command("load", [], ordered=True, src=x.address, dst=address, length=4 * x.size)
        return cls(Tensor(address, x.dtype, x.shape, x.strides, address), emitter)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._words.shape

    def __getitem__(self, key: Any) -> Expression:
        if (word := self._words[key]).shape:
            raise KernelError(f"scalars of {self.shape} take an integer for each axis")
        if self._emitter:
            self._emitter.require_within(word._bounds)
        return Word(word.address)

    def _unchecked(self) -> Self:
        """For finding what an index function depends on, which must add no code."""
        return replace(self, _emitter=None)
