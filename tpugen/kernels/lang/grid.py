"""Traces one kernel: the loops of its grid, the blocks that move at each level, and its body."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import or_

from tpugen.arch.commands import Queue
from tpugen.arch.units import round_up
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang.blocks import Block, Unmoved, Window
from tpugen.kernels.lang.body import CURRENT
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.lang.tensors import Tensor

Operand = Block | Unmoved | Tensor


@dataclass(frozen=True)
class Call:
    """The arguments of :meth:`ProgramBuilder.call`."""

    body: Callable[..., None]
    grid: Sequence[int]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    parallel: Sequence[int]
    buffers: int
    scalars: Sequence[Tensor]
    steps: Callable[..., Sequence[Value]] | None
    ahead: bool

    def __post_init__(self) -> None:
        grid, parallel = self.grid, self.parallel
        if min((*grid, self.buffers)) < 1 or not all(0 <= axis < len(grid) for axis in parallel):
            raise KernelError(
                f"a grid of {tuple(grid)} cannot have {self.buffers} buffers and the "
                f"parallel axes {parallel}"
            )

    @property
    def sources(self) -> list[Tensor]:
        return [*self.scalars, *map(_tensor_of, self.inputs)]

    @property
    def targets(self) -> list[Tensor]:
        return list(map(_tensor_of, self.outputs))


def _tensor_of(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else x.tensor


class Grid:
    """``core`` is this one's place among the ``cores`` that share the kernel."""

    def __init__(
        self, call: Call, emitter: Emitter, core: Value, cores: int, *, pairing: bool
    ) -> None:
        self._call, self._emitter, self._core, self._cores = call, emitter, core, cores
        self._lowering = lowering = Lowering(emitter, pairing=pairing)
        lowering.unmoved, lowering.writable = (
            [x.tensor for x in side if isinstance(x, Unmoved)]
            for side in (call.inputs, call.outputs)
        )
        self._scalars = [Scalars._load(emitter, x) for x in call.scalars]
        if self._scalars:
            emitter.sync(Queue.LOAD, emitter.tickets[Queue.LOAD])
        # Explicit copies may touch any part of those, at any time.
        emitter.order(
            [Use(Queue.LOAD, Region(x._span), False) for x in lowering.unmoved + lowering.writable]
            + [Use(Queue.STORE, Region(x._span), True) for x in lowering.writable]
        )
        inputs = [self._operand(x, output=False) for x in call.inputs]
        outputs = [self._operand(x, output=True) for x in call.outputs]
        self._operands = [*inputs, *outputs]
        self._reads, self._writes = (
            [x for x in side if isinstance(x, Window)] for side in (inputs, outputs)
        )
        for window in self._writes:
            self._check_output(window)
        # The cores take turns along the axis that leaves them idle least, or else the outermost.
        self._shared = max(
            call.parallel,
            key=lambda axis: (call.grid[axis] / round_up(call.grid[axis], cores), -axis),
            default=None,
        )
        self._steps = self._steps_to_take()

    def trace(self) -> None:
        """A kernel that cannot be shared takes turns at the cores, to run beside the one before."""
        mine = True
        if self._shared is None or self._call.grid[self._shared] == 1:
            mine = self._core == self._emitter.second % self._cores
            self._core, self._shared = 0, None
        with self._emitter.when(mine):
            self._level(0)
            for window in self._writes:
                window.flush()

    def _operand(self, x: Operand, *, output: bool) -> Window | Tensor:
        if isinstance(x, Unmoved):
            return x.tensor
        call, block = self._call, x if isinstance(x, Block) else Block(x)
        in_place = not any(map(block.tensor.overlaps, call.sources if output else call.targets))
        arguments = call.grid, self._lowering, call.buffers, self._scalars
        return Window(block, *arguments, output=output, in_place=in_place)

    def _check_output(self, window: Window) -> None:
        window.check_output()
        grid, parallel = self._call.grid, self._call.parallel
        due = {axis for axis in (*range(window.level), *parallel) if grid[axis] > 1}
        if due - set(window.axes):
            raise KernelError(
                f"an output ignores axis {min(due - set(window.axes))} of the grid, so "
                "that axis must not be parallel, and must follow those that it uses"
            )

    def _steps_to_take(self) -> Sequence[Value]:
        grid, emitter = self._call.grid, self._emitter
        steps = self._call.steps(*self._scalars) if self._call.steps else grid
        if not isinstance(steps, Sequence) or len(steps) != len(grid):
            raise KernelError(f"steps must give a count for each of the grid's {len(grid)} axes")
        for axis, (count, most) in enumerate(zip(steps, grid, strict=True)):
            # A block that is stored after this axis's loop must have been written inside it.
            least = int(any(window.level <= axis for window in self._writes))
            if isinstance(count, Expression):
                emitter.require_within([(count - least, most + 1 - least)])
            elif not 1 <= count <= most:
                raise KernelError(f"axis {axis} of the grid cannot take {count} of {most} steps")
        return steps

    def _level(self, level: int) -> None:
        grid, emitter, lowering = self._call.grid, self._emitter, self._lowering
        here = [window for window in (*self._reads, *self._writes) if window.level == level]
        ids = lowering.program_ids + [0] * (len(grid) - level)
        for window in here:
            window.enter(ids)
        if level == len(grid):
            moved = [i - self._core if n == self._shared else i for n, i in enumerate(ids)]
            lowering.steps_taken = reduce(or_, moved or [0])
            self._body()
        else:
            start, step = (self._core, self._cores) if level == self._shared else (0, 1)
            stop = self._steps[level]
            least = 0 if isinstance(stop, Expression) else stop // step
            for window in self._reads if self._call.ahead and least else ():
                # What the kernel also writes must be loaded in its turn, after the earlier stores.
                if window.level == level + 1 and not window.overlaps(self._call.targets):
                    window.run_ahead([*ids[:level], start, *ids[level + 1 :]], stop, step)
            with emitter.loop(start, stop, step, least=least) as index:
                lowering.program_ids = [*ids[:level], index if grid[level] > 1 else 0]
                self._level(level + 1)
        for window in here:
            if window in self._writes:
                self._await_loads_of(window)
                window.store()
        for window in here:
            window.advance()
        if level == len(grid):
            emitter.end_step(prod(grid))

    def _await_loads_of(self, output: Window) -> None:
        """For work in place. No wait links a matmul to its drain, so none would link the load of
        an operand to the store that replaces it."""
        lowering, emitter = self._lowering, self._emitter
        if (lowering.multiplying or lowering.accumulating) and output.overlaps(self._call.sources):
            emitter.wait(Queue.STORE, Queue.LOAD, emitter.tickets[Queue.LOAD])

    def _body(self) -> None:
        token = CURRENT.set(self._lowering)
        try:
            operands = (x.ref if isinstance(x, Window) else x for x in self._operands)
            self._call.body(*self._scalars, *operands)
        finally:
            CURRENT.reset(token)
        if not all(window.ref.storage.version for window in self._writes):
            raise KernelError(
                "the body does not write one of its outputs; write `out[...] = value`"
            )
