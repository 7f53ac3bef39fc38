"""Links kernels into one program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.units import format_bytes
from tpugen.kernels.expressions import Value
from tpugen.kernels.lang.blocks import Block, Window
from tpugen.kernels.lang.body import CURRENT
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.errors import KernelError, located
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.tensors import Tensor, dense_strides
from tpugen.kernels.program import BUFFER_DTYPES, Program, Role

# Kernels keep their pointers in 32-bit registers, and HBM starts half way up their range.
MAX_TENSOR_BYTES = (2 << 30) - (1 << 20)


class ProgramBuilder:
    """Tensors in HBM, and the kernels that work on them, one after another."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self._emitter = Emitter(chip)
        self._core, self._cores = self._emitter.share_out() if chip.cores > 1 else (0, 1)
        self._calls = self._temporaries = 0

    def input(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        return self._tensor(name, dtype, shape, "input")

    def output(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        return self._tensor(name, dtype, shape, "output")

    def state(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        """A tensor that the host both gives and gets back."""
        return self._tensor(name, dtype, shape, "state")

    def temporary(self, dtype: str, shape: Sequence[int]) -> Tensor:
        self._temporaries += 1
        return self._tensor(f".temporary{self._temporaries}", dtype, shape, "internal")

    def constant(self, array: np.ndarray) -> Tensor:
        """A tensor that is part of the program."""
        dtype = next((name for name, t in BUFFER_DTYPES.items() if t == array.dtype), None)
        if dtype is None:
            raise KernelError(f"a constant cannot hold {array.dtype}; convert it first")
        address = self._emitter.constant(array.tobytes())
        return Tensor(address, dtype, array.shape, dense_strides(array.shape, dtype), address)

    @contextmanager
    def loop(self, count: int) -> Iterator[Value]:
        """Repeats the kernels inside it on the chip. Its index can index a tensor."""
        self._calls += 1  # even a lone kernel now follows another
        with self._emitter.loop(0, count) as index:
            yield index

    def call(
        self,
        body: Callable[..., None],
        *,
        grid: Sequence[int] = (),
        inputs: Sequence[Block | Tensor] = (),
        outputs: Sequence[Block | Tensor],
        parallel: Sequence[int] = (),
        buffers: int = 2,
    ) -> None:
        """Runs ``body`` for each step of ``grid``, on the step's blocks: inputs, then outputs.

        The last axis moves fastest. Steps along a ``parallel`` axis must be independent. Each block
        has ``buffers`` copies in VMEM, so that DMA overlaps the work.
        """
        if min((*grid, buffers)) < 1 or not all(0 <= axis < len(grid) for axis in parallel):
            raise KernelError(
                f"a grid of {tuple(grid)} cannot have {buffers} buffers and the "
                f"parallel axes {parallel}"
            )
        emitter, lowering = self._emitter, Lowering(self._emitter)
        shared = max(parallel, key=lambda axis: grid[axis], default=None)
        with located(), emitter.kernel(after_another=self._calls > 0):
            reads, writes = (
                [
                    Window(b if isinstance(b, Block) else Block(b), grid, lowering, buffers)
                    for b in blocks
                ]
                for blocks in (inputs, outputs)
            )
            for window in writes:
                window.check_output()
                due = {axis for axis in (*range(window.level), *parallel) if grid[axis] > 1}
                if due - set(window.axes):
                    raise KernelError(
                        f"an output ignores axis {min(due - set(window.axes))} of the grid, so "
                        "that axis must not be parallel, and must follow those that it uses"
                    )

            def run(level: int) -> None:
                here = [window for window in (*reads, *writes) if window.level == level]
                ids = lowering.program_ids + [0] * (len(grid) - level)
                for window in here:
                    window.enter(ids)
                    if window in reads:
                        window.move("load")
                if level == len(grid):
                    self._run_body(body, lowering, reads, writes)
                else:
                    start, step = (self._core, self._cores) if level == shared else (0, 1)
                    with emitter.loop(start, grid[level], step) as index:
                        lowering.program_ids = [*ids[:level], index if grid[level] > 1 else 0]
                        run(level + 1)
                for window in here:
                    if window in writes:
                        window.move("store")
                for window in here:
                    emitter.advance(window.ref.storage)

            with emitter.when(self._core == 0 if shared is None or grid[shared] == 1 else True):
                run(0)
        self._calls += 1

    def build(self) -> Program:
        """Cores cannot wait for each other, so only a program of one kernel uses more than one."""
        return self._emitter.build_for(self.chip.cores if self._calls == 1 else 1)

    def _run_body(
        self,
        body: Callable[..., None],
        lowering: Lowering,
        reads: list[Window],
        writes: list[Window],
    ) -> None:
        token = CURRENT.set(lowering)
        try:
            body(*(window.ref for window in (*reads, *writes)))
        finally:
            CURRENT.reset(token)
        if not all(window.ref.storage.version for window in writes):
            raise KernelError(
                "the body does not write one of its outputs; write `out[...] = value`"
            )

    def _tensor(self, name: str, dtype: str, shape: Sequence[int], role: Role) -> Tensor:
        with located():
            address = self._emitter.buffer(name, dtype, shape, role)
        end = address - Space.HBM.base + prod(shape) * BUFFER_DTYPES[dtype].itemsize
        if end > (limit := min(MAX_TENSOR_BYTES, self.chip.hbm)):
            raise KernelError(
                f"the tensors take {end:,} bytes, and the limit is {format_bytes(limit)}"
            )
        return Tensor(address, dtype, tuple(shape), dense_strides(shape, dtype), address)
