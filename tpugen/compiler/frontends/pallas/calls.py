"""Adds one kernel to a program: its refs, the loops of its grid, and its body."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod

from tpugen.arch.errors import InputError
from tpugen.arch.units import format_bytes, round_up
from tpugen.compiler.frontends.pallas.products import Accumulators, Summed
from tpugen.compiler.frontends.pallas.refs import TooNarrow, allocate
from tpugen.compiler.frontends.pallas.remote import Links
from tpugen.compiler.frontends.pallas.syntax import Kernel, Memory, Name
from tpugen.compiler.frontends.pallas.temporaries import Temporaries
from tpugen.compiler.frontends.pallas.tracing import Tracer
from tpugen.compiler.frontends.pallas.views import View, copy
from tpugen.compiler.frontends.pallas.windows import Window, axes_of, is_covered
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.kernels import ops
from tpugen.kernels.errors import KernelError, RmemError, VmemError
from tpugen.kernels.ir.expressions import Value, Word
from tpugen.kernels.lang import ProgramBuilder, Tensor
from tpugen.kernels.lang.body import CURRENT
from tpugen.kernels.ops.pointwise import copy_tensor


@dataclass(frozen=True)
class _Attempt:
    """The first is the quickest. Each later one gives up what has just proved impossible."""

    narrow: frozenset[Name]
    pairing: bool = True
    thrifty: bool = False


@dataclass(frozen=True, eq=False)
class Call:
    """It takes the kernel's arguments, and then this chip's partition.

    ``chips`` has the pod's number for each of those.
    """

    kernel: Kernel
    chips: Sequence[int]
    exact: bool

    def __call__(
        self, p: ProgramBuilder, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        kernel, inputs = self.kernel, list(inputs)
        for number, (x, out) in enumerate(zip(kernel.outputs, outputs, strict=True)):
            if (at := kernel.aliases.get(number)) is not None:
                source, inputs[at] = inputs[at], out
                copy_tensor(p, source.reshape(-1), out=out.reshape(-1))
            elif not is_covered(x, kernel.grid):
                ops.elementwise(p, lambda: 0, out=out.reshape(-1))
        wide = (x for x in kernel.scratch if x.memory is Memory.VMEM and prod(x.shape[-1:]) > 1)
        attempt = _Attempt(frozenset(wide) - kernel.copied)
        while True:
            try:
                with p._on_every_core(kernel.name, inputs, outputs):
                    _Trace(self, p, attempt).add(inputs, outputs)
                return
            except TooNarrow as error:
                attempt = replace(attempt, narrow=attempt.narrow - {error.ref})
            except InputError as error:
                attempt = self._after(error, attempt)

    def _after(self, error: InputError, attempt: _Attempt) -> _Attempt:
        cause = error if isinstance(error, KernelError) else error.__cause__
        if isinstance(cause, RmemError) and attempt.pairing:
            return replace(attempt, pairing=False)
        if isinstance(cause, VmemError) and not attempt.thrifty:
            return replace(attempt, thrifty=True)
        reason = error.reason if isinstance(error, KernelError) else str(error)
        if isinstance(cause, VmemError):
            reason += f". Beside its values, it has {', '.join(_sizes(self.kernel))}"
        raise InputError(f"in {self.kernel.name} at {self.kernel.place}, {reason}") from None


def _sizes(kernel: Kernel) -> list[str]:
    """Of the refs in VMEM, the largest first."""
    moving = {x.ref for x in kernel.operands if axes_of(x.index, kernel.grid)}
    refs = [*(x.ref for x in kernel.operands), *kernel.scratch]
    sizes = {x: prod(x.shape) * stored_itemsize(x.dtype) for x in refs if x.memory is Memory.VMEM}
    order = sorted(sizes, key=lambda x: -sizes[x] * (1 + (x in moving)))
    return [f"{x.label}: {'2 x ' * (x in moving)}{format_bytes(sizes[x])}" for x in order]


class _Trace:
    def __init__(self, call: Call, p: ProgramBuilder, attempt: _Attempt) -> None:
        self._call, self._kernel, self._narrow = call, (kernel := call.kernel), attempt.narrow
        lowering = Temporaries(
            p._emitter, kernel.name, pairing=attempt.pairing, thrifty=attempt.thrifty
        )
        self._t = Tracer(lowering, kernel, exact=call.exact)
        self._core, self._cores, self._windows = p._core, p.cores, list[Window]()
        # The cores take turns along the parallel axis that leaves them idle least.
        counts = {axis: kernel.grid[axis] or 1 for axis in kernel.parallel if not kernel.is_remote}
        self._shared = max(
            (axis for axis, count in counts.items() if count > 1 < p.cores),
            key=lambda axis: counts[axis] / round_up(counts[axis], p.cores),
            default=None,
        )

    def add(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        t, token = self._t, CURRENT.set(self._t.lowering)
        try:
            t.lowering.tag("")
            with t.k.when(self._core == 0 if self._shared is None else True):
                self._make_refs(inputs, outputs)
                self._level([])
                for window in self._windows:
                    self._on_its_core(window, window.flush)
        finally:
            CURRENT.reset(token)

    def _scalars(self, x: Tensor) -> View:
        view = View.in_smem(self._t.k, x.shape)
        copy(self._t.k, View.of_tensor(x), view)
        return view

    def _make_refs(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        t, kernel, given = self._t, self._kernel, iter(inputs)
        t.extents = [
            Word(self._scalars(next(given)).address) if n is None else n for n in kernel.grid
        ]
        t.bind(kernel.scalars, [self._scalars(next(given)) for _ in kernel.scalars])
        if kernel.mesh:
            t.partition = Word(self._scalars(inputs[-1]).address)
        if kernel.is_remote:
            t.links = Links(t, self._call.chips)
        arrays = [
            *zip(kernel.inputs, given, strict=False),
            *zip(kernel.outputs, outputs, strict=True),
        ]
        for number, (x, array) in enumerate(arrays):
            if x.ref.memory is Memory.HBM:
                t.values[x.ref] = View.of_tensor(array)
                continue
            window = Window(t, x, array, kernel.grid, output=number >= len(kernel.inputs))
            self._windows.append(window)
            t.values[x.ref] = window.view
        summed = Summed.find(kernel, t.chip)
        for ref in kernel.scratch:
            if summed and ref is summed.ref:
                t.instead = Accumulators(t, summed).rules()
            else:
                t.values[ref] = allocate(t, ref, narrow=ref in self._narrow)

    def _on_its_core(self, window: Window, action: Callable[[], None]) -> None:
        """An output that every core has, as scratch, is stored by the first alone."""
        alone = window.output and self._shared is not None and self._shared not in window.axes
        with self._t.k.when(self._core == 0 if alone else True):
            action()

    def _level(self, ids: list[Value]) -> None:
        t, level, depth = self._t, len(ids), len(self._kernel.grid)
        here = [x for x in self._windows if x.level == level]
        for window in here:
            window.enter(ids + [0] * (depth - level))
        with ExitStack() as stack:
            if not level and t.links:
                stack.enter_context(t.links.open())
            if level == depth:
                t.ids = ids
                with t.frame():
                    t.run(self._kernel.body)
            else:
                start, step = (self._core, self._cores) if level == self._shared else (0, 1)
                stop = t.extents[level]
                least = stop // step if isinstance(stop, int) else 0
                with t.k.loop(start, stop, step, least=least) as index:
                    self._level([*ids, index])
        for window in here:
            self._on_its_core(window, window.store)
            window.leave()
