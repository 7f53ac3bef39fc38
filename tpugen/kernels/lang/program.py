"""Links kernels into one program."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import TypeVar

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.arch.units import format_bytes, round_up
from tpugen.kernels.errors import KernelError, RmemError, located
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang.background import Background
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.lang.emitter import Barrier, Emitter
from tpugen.kernels.lang.exchange import Exchange
from tpugen.kernels.lang.flights import Collective, Flights
from tpugen.kernels.lang.grid import Call, Grid, Operand
from tpugen.kernels.lang.sparse import issue_fence, issue_pin
from tpugen.kernels.lang.tensors import Tensor, dense_tensor
from tpugen.kernels.lang.transfers import copy_to_vmem
from tpugen.kernels.program import BUFFER_DTYPES, Buffer, Program, Role

T = TypeVar("T")

# Kernels keep their offsets in 32-bit registers, which they compare as signed.
MAX_TENSOR_BYTES = (2 << 30) - (1 << 20)


class ProgramBuilder:
    """Tensors in HBM and CMEM, and the kernels that work on them, as if one after another.

    With a pod's ``topology``, every chip of that pod runs the program, on tensors of its own.
    """

    def __init__(self, chip: Chip, topology: Topology = LONE_CHIP) -> None:
        if not isinstance(topology, Topology):
            raise KernelError(f"give a pod's topology, as pod.topology, and not {topology!r}")
        chip.check_pod(topology)
        self.chip, self._topology = chip, topology
        self._knows_its_pod = False
        self._emitter = Emitter(chip)
        self._chip_id: Value = self._emitter.chip_id() if topology.chips > 1 else 0
        self._all_chips = True  # whether every core of every chip comes this way
        # This core's place among those that share each kernel, and their number.
        self._core: Value = self._emitter.core_id() if chip.cores > 1 else 0
        self.cores = chip.cores
        self._before_next: Barrier | None = None
        self._temporaries = self._cmem_used = 0
        self._constants: set[int] = set()
        self.background, self._flights = Background(), Flights(self)

    @property
    def topology(self) -> Topology:
        """A program that has asked for this, or for ``chip_id``, runs on no other pod."""
        self._knows_its_pod = True
        return self._topology

    @property
    def chip_id(self) -> Value:
        return self._chip_id if self.topology.chips > 1 else 0

    def input(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        return self._tensor(name, dtype, shape, "input")

    def output(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        return self._tensor(name, dtype, shape, "output")

    def state(self, name: str, dtype: str, shape: Sequence[int]) -> Tensor:
        """A tensor that the host both gives and gets back."""
        return self._tensor(name, dtype, shape, "state")

    def temporary(self, dtype: str, shape: Sequence[int], *, hbm: bool = False) -> Tensor:
        """A tensor that the host never sees. Unless ``hbm``, it is in CMEM while that has room."""
        shape, address = _extents(shape), Space.CMEM.base + self._cmem_used
        with located():
            size = Buffer(Space.HBM.base, dtype, tuple(shape), "internal").nbytes
        if not hbm and 0 < size <= self.chip.cmem - self._cmem_used:
            self._cmem_used += round_up(size, self.chip.row_bytes)
            return dense_tensor(address, dtype, shape)
        self._temporaries += 1
        return self._tensor(f".temporary{self._temporaries}", dtype, shape, "internal")

    def constant(self, array: np.ndarray) -> Tensor:
        """A tensor that is part of the program."""
        dtype = next((name for name, t in BUFFER_DTYPES.items() if t == array.dtype), None)
        if dtype is None:
            raise KernelError(f"a constant cannot hold {array.dtype}; convert it first")
        address = self._emitter.constant(array.tobytes())
        self._constants.add(address)
        return dense_tensor(address, dtype, array.shape)

    def label(self, name: str) -> None:
        """Names the kernels that follow, for ``stats.layers``."""
        self._emitter.layer = str(name)

    @contextmanager
    def loop(self, count: int) -> Iterator[Value]:
        """Repeats the kernels inside it on the chip. Its index can index a tensor."""
        if not isinstance(count, Integral) or count < 0:
            raise KernelError(f"a loop's count must be a whole number from 0 up, not {count!r}")
        with self._region(self._emitter.loop(0, int(count)), certain=count > 0) as index:
            yield index

    @contextmanager
    def on_chip(self, chip: int) -> Iterator[None]:
        """Only that chip of the pod runs the kernels inside it. The others go straight on."""
        if not isinstance(chip, Integral) or chip not in range(self.topology.chips):
            raise KernelError(f"a {self.topology} has no chip {chip!r}")
        with (
            self._without_collectives(),
            self._region(self._emitter.when(self.chip_id == chip), certain=False),
        ):
            yield

    @contextmanager
    def across_chips(self, writes: Sequence[Tensor]) -> Iterator[Exchange]:
        """A collective, after all the kernels so far."""
        self._before_collective(writes)
        emitter = self._emitter
        with (
            located(),
            emitter.kernel("collective", after=self._before_next),
            emitter.when(self._core == 0),
        ):
            with emitter.without_mxus():
                yield Exchange(emitter, self.topology, self.chip_id)
        self._before_next = self._barrier
        self._refresh_pins(writes)

    def _fly(self, collective: Collective) -> None:
        """A collective, after all the kernels so far. Later ones wait only if they must."""
        self._before_collective([collective.target])
        self._flights.add(collective)

    def _before_collective(self, writes: Sequence[Tensor]) -> None:
        if not self._all_chips:
            raise KernelError("every chip must run a collective; take it out of on_chip or a stage")
        self._check_writable(writes)
        self._flights.land()
        self._join()

    def _make_way(self, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        """Waits for what is still at work on the tensors of the next kernel."""
        self._flights.make_way(reads, writes)
        if self.background.conflicts(reads, writes):
            self._join()

    @contextmanager
    def _by_hand(
        self, name: str, reads: Sequence[Tensor], writes: Sequence[Tensor]
    ) -> Iterator[Emitter]:
        """A kernel on core 0 that issues its own commands and waits, with the emitter's tickets."""
        with located(), self._on_every_core(name, reads, writes) as k, k.when(self._core == 0):
            yield k

    @contextmanager
    def _on_every_core(
        self, name: str, reads: Sequence[Tensor], writes: Sequence[Tensor]
    ) -> Iterator[Emitter]:
        """One that starts once all before it are over."""
        self._make_way(reads, writes)
        with self._emitter.kernel(name, after=self._before_next):
            yield self._emitter
        self._before_next = self._barrier
        self._refresh_pins(writes)

    @contextmanager
    def _without_collectives(self) -> Iterator[None]:
        before, self._all_chips = self._all_chips, False
        try:
            yield
        finally:
            self._all_chips = before

    @contextmanager
    def _region(self, block: AbstractContextManager[T], *, certain: bool) -> Iterator[T]:
        """Kernels that may run again, or not at all unless they are ``certain`` to."""
        self._flights.land()
        self._before_next = self._barrier  # even a lone kernel now follows another
        earlier, pins = self.background.uses, self.background.pins
        with block as value:
            yield value
            self._flights.land()
            if self.background.uses is not earlier:  # the next pass would not know of them
                self._join()
        self._before_next, self.background.uses = self._barrier, earlier
        if not certain:
            self.background.pins = pins

    @contextmanager
    def on_sparsecores(
        self, reads: Sequence[Tensor], writes: Sequence[Tensor]
    ) -> Iterator[KernelBuilder]:
        """Issues sparse commands after the kernels so far. Later ones wait only if they must."""
        self._check_writable(writes)
        self._flights.make_way(reads, writes)
        if self._before_next:
            self._emitter.barrier(self._before_next)
        self._emitter.announce("embedding")
        with self._emitter.when(self._core == 0):
            yield self._emitter
        self._before_next = None
        self.background.add(reads, writes)
        self._refresh_pins(writes)

    def _refresh_pins(self, written: Sequence[Tensor]) -> None:
        for table, pin in self.background.pins:
            if any(map(table.overlaps, written)):
                with self.on_sparsecores([table], []) as k:
                    issue_pin(k, table, pin)

    def _check_writable(self, tensors: Sequence[Tensor]) -> None:
        if any(x.origin in self._constants for x in tensors):
            raise KernelError(
                "a constant cannot be written; use a state, or copy it to a temporary"
            )

    def _join(self) -> None:
        if self.background.uses:
            with self._emitter.when(self._core == 0):
                issue_fence(self._emitter)
            self._before_next, self.background.uses = self._barrier, []

    def side_by_side(self, *stages: Callable[[], object]) -> None:
        """Runs the kernels that each of ``stages`` adds on a core of its own, all at the same time.

        So no stage may read or write what another writes.
        """
        if not all(map(callable, stages)):
            raise KernelError("each stage must be a function, such as `lambda: ops.relu(p, x)`")
        if len(stages) > self.cores:
            raise KernelError(
                f"{len(stages)} stages need as many cores, and there are {self.cores}"
            )
        self._flights.land()
        self._join()
        if self._before_next:
            self._emitter.barrier(self._before_next)
        core, cores, pins = self._core, self.cores, self.background.pins
        made = []  # which no other stage may count on
        try:
            for index, stage in enumerate(stages):
                self._core, self.cores, self._before_next = 0, 1, None
                with self._without_collectives(), self._emitter.when(core == index):
                    stage()
                    self._join()
                made += self.background.pins[len(pins) :]
                self.background.pins = pins
        finally:
            self.background.pins = pins + made
            self._core, self.cores = core, cores
            self._before_next = self._barrier

    @property
    def _barrier(self) -> Barrier:
        return "chip" if self.cores > 1 else "core"

    def call(
        self,
        body: Callable[..., None],
        *,
        grid: Sequence[int] = (),
        inputs: Sequence[Operand] = (),
        outputs: Sequence[Operand],
        parallel: Sequence[int] = (),
        buffers: int = 2,
        name: str | None = None,
        scalars: Sequence[Tensor] = (),
        steps: Callable[..., Sequence[Value]] | None = None,
        ahead: bool = False,
    ) -> None:
        """Runs ``body`` for each step of ``grid``, on the step's blocks: inputs, then outputs.

        The last axis moves fastest. Steps along a ``parallel`` axis must be independent. Each block
        has ``buffers`` copies in VMEM, so that DMA overlaps the work. Traces call it ``name``, or
        else by the body's.

        The body gets any ``scalars`` first, and index functions get them last. From them ``steps``
        may give the steps to take along each axis, of which ``grid`` is then the most.

        A step's loads follow the commands of the step before, which hold them up if they fill a
        queue. With two ``buffers``, ``ahead`` issues them before those, for each input that the
        kernel does not write.
        """
        call = Call(body, grid, inputs, outputs, parallel, buffers, scalars, steps, ahead)
        self._check_writable(call.targets)
        self._make_way(call.sources, call.targets)
        name = str(name or getattr(body, "__name__", "kernel"))
        try:
            self._trace(call, name)
        except KernelError:
            if self._flights.is_idle:
                raise
            self._flights.land()  # whose room may be all that it lacks
            self._trace(call, name)

    def _trace(self, call: Call, name: str) -> None:
        emitter = self._emitter
        for pairing in (True, False):  # which doubles some routines
            with (
                suppress(*[RmemError] * pairing),
                located(),
                emitter.kernel(name, after=self._before_next, declared=True),
            ):
                Grid(call, emitter, self._core, self.cores, pairing=pairing).trace()
                break
        self._before_next = self._barrier
        self._refresh_pins(call.targets)

    def _resident(self, size: int) -> Tensor:
        """The start of VMEM. What :meth:`_reserve` leaves out of it is the kernels' again."""
        assert self.chip.cores == 1
        return dense_tensor(Space.VMEM.base, "uint8", [size])

    def _reserve(self, size: int) -> None:
        """The kernels that follow keep their blocks out of that much of VMEM."""
        self._emitter.reserved = size

    @property
    def _room(self) -> int:
        return self._emitter.room - self._flights.claimed

    def _copy_to_vmem(self, source: Tensor, target: Tensor) -> None:
        """A kernel that is only DMA."""
        self._make_way([source], [target])
        with self._emitter.kernel("copy", after=self._before_next, declared=True):
            copy_to_vmem(self._emitter, source, target)
        self._before_next = self._barrier

    def _site(self, name: str) -> AbstractContextManager[None]:
        return self._emitter.site(name)

    def _listing(self) -> Iterator[str]:
        self._flights.land()
        return self._emitter.listing()

    def build(self) -> Program:
        self._flights.land()
        with located():
            program = self._emitter.build()
        pod = {"pod": str(self._topology)} if self._knows_its_pod else {}
        return replace(program, target={**program.target, **pod})

    def _tensor(self, name: str, dtype: str, shape: Sequence[int], role: Role) -> Tensor:
        shape = _extents(shape)
        with located():
            address = self._emitter.buffer(name, dtype, shape, role)
        size = prod(shape) * BUFFER_DTYPES[dtype].itemsize
        for what, needed, limit in (
            ("one tensor takes", size, MAX_TENSOR_BYTES),
            ("the tensors take", address - Space.HBM.base + size, self.chip.hbm),
        ):
            if needed > limit:
                raise KernelError(
                    f"{what} {needed:,} bytes, and the limit is {format_bytes(limit)}"
                )
        return dense_tensor(address, dtype, shape)


def _extents(shape: Sequence[int]) -> tuple[int, ...]:
    """As Python's integers, which never overflow."""
    if not isinstance(shape, Iterable) or not all(isinstance(x, Integral) for x in shape):
        raise KernelError(f"a shape is a tuple of integers, not {shape!r}")
    return tuple(map(int, shape))
