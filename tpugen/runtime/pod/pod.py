"""A pod of simulated chips that runs one program after another."""

import os
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import ml_dtypes
import numpy as np

from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.cost import collective_cycles
from tpugen.arch.errors import InputError
from tpugen.arch.groups import Groups, GroupSpec
from tpugen.arch.planner import Plan, plan_cables
from tpugen.arch.topology import ShapeSpec, Topology, parse_shape
from tpugen.arch.units import ceil_div
from tpugen.compiler.interface import Compiled
from tpugen.flow.c_kernels import open_program
from tpugen.kernels import ops
from tpugen.kernels.lang import ProgramBuilder, Tensor
from tpugen.kernels.program import Program
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.backends.base import Limits, SimulatedHbm
from tpugen.runtime.backends.kinds import (
    BACKENDS,
    BOARDS,
    NO_LIMIT,
    backend_name,
    check_traceable,
    limit_for,
    limits_for,
    warn_of_cost,
)
from tpugen.runtime.fit import check_program
from tpugen.runtime.operands import as_array, input_bytes
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.runtime.session import closed_if_upset
from tpugen.runtime.stats import PodStats
from tpugen.runtime.timeline import Timeline

_Inputs = Mapping[str, Any]


class Pod:
    """Chips in a "torus", a "mesh" or a "twisted" torus of ``shape``, or in a :class:`Plan`.

    The other arguments are as for :class:`Device`, but it runs on neither Icarus nor a board.
    Collectives take and return an array for each chip, and work along the first axis, within any
    ``groups`` of chips. ``wires`` may be replaced between calls. Under ``mpiexec`` the ranks share
    the chips, and each gets every result.
    """

    def __init__(
        self,
        chip: ChipSpec,
        shape: ShapeSpec | Plan,
        size: int | None = None,
        backend: str | None = None,
        overrides: Mapping[str, object] | None = None,
        *,
        topology: str | None = None,
        wires: SimulatedWires | None = None,
        hbm: SimulatedHbm | None = None,
        trace: bool = False,
    ) -> None:
        self.chip, self.backend = load_chip(chip, size, overrides), backend_name(backend)
        if self.backend in ("icarus", *BOARDS):
            raise InputError(
                f"a pod needs a compiled back end or the model, and not {self.backend}"
            )
        if isinstance(shape, Plan) and topology is not None:
            raise InputError("a plan has its topology already; give that to plan_slice")
        self.topology = (
            shape.topology if isinstance(shape, Plan) else Topology(shape, topology or "torus")
        )
        self.chip.check_pod(self.topology)
        self._shape = self.topology.extents if isinstance(shape, Plan) else parse_shape(shape)
        self._plan = shape if isinstance(shape, Plan) else plan_cables(self.topology)
        self.wires, self._hbm = wires or SimulatedWires(), hbm or SimulatedHbm()
        self._check_settings()
        self.stats = PodStats()
        self._traced, self._timelines = check_traceable(self.backend, trace), list[Timeline]()
        self._machine: Machine | None = None
        self._release = lambda: None

    def __len__(self) -> int:
        return self.topology.chips

    def all_reduce(
        self, arrays: Sequence[Any], *, how: str = "sum", groups: GroupSpec = None
    ) -> list[np.ndarray]:
        """The "sum", "max" or "min": in int32 for integers, bf16 for bf16, and else in float32."""
        arrays, among = self._alike(arrays, axes=0), Groups.of(self.topology, groups)
        dtype, shape = _summed_type(arrays[0]), arrays[0].shape
        return self._collective(ops.all_reduce, among, arrays, dtype, shape, how=how)

    def reduce_scatter(
        self, arrays: Sequence[Any], *, how: str = "sum", groups: GroupSpec = None
    ) -> list[np.ndarray]:
        """That, in parts of equal length. Where it runs out, they are shorter, or empty."""
        arrays, among = self._alike(arrays), Groups.of(self.topology, groups)
        (rows, *rest), dtype = arrays[0].shape, _summed_type(arrays[0])
        shape = (ceil_div(rows, among.size), *rest)
        parts = self._collective(ops.reduce_scatter, among, arrays, dtype, shape, how=how)
        return [x[: max(rows - n * shape[0], 0)] for n, x in zip(among.ranks, parts, strict=True)]

    def all_gather(self, arrays: Sequence[Any], *, groups: GroupSpec = None) -> list[np.ndarray]:
        """The arrays one after another, on every chip. Any type of number keeps its bits."""
        arrays, among = self._alike(arrays), Groups.of(self.topology, groups)
        rows, *rest = arrays[0].shape
        return self._move(ops.all_gather, among, arrays, (among.size * rows, *rest))

    def all_to_all(self, arrays: Sequence[Any], *, groups: GroupSpec = None) -> list[np.ndarray]:
        """Chip *j* gets part *j* of each array in turn, cut as by :meth:`reduce_scatter`."""
        arrays, among = self._alike(arrays), Groups.of(self.topology, groups)
        (rows, *rest), chips = arrays[0].shape, among.size
        part = ceil_div(rows, chips)
        padding = np.zeros((part * chips - rows, *rest), arrays[0].dtype)
        padded = [np.concatenate([x, padding]) for x in arrays]
        results = self._move(ops.all_to_all, among, padded, padded[0].shape, arrays[0].nbytes)
        return [
            np.concatenate(x.reshape(chips, part, *rest)[:, : max(rows - rank * part, 0)])
            for rank, x in zip(among.ranks, results, strict=True)
        ]

    def barrier(self) -> None:
        """Runs a program in which the chips only wait for each other."""
        ops.barrier(p := ProgramBuilder(self.chip, self.topology))
        self._run(p.build(), None, NO_LIMIT, longest_wait=0)

    def execute(
        self,
        program: Program | str | os.PathLike[str],
        inputs: Sequence[_Inputs] | _Inputs | None = None,
        *,
        max_cycles: int | None = None,
    ) -> list[dict[str, np.ndarray]]:
        """Runs one program on every chip, and returns each chip's outputs by name.

        ``inputs`` has a mapping for each chip, or is one for all. If a chip faults, or the program
        runs past ``max_cycles``, all stop, and this raises :class:`ChipFault`.
        """
        program = open_program(self.chip, program)
        return self._run(program, inputs, max_cycles, longest_wait=None)

    def close(self) -> None:
        """Ends the simulators, and with them the contents of HBM. A later call starts others."""
        self._machine = None
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(
        self,
        program: Program,
        inputs: Sequence[_Inputs] | _Inputs | None,
        max_cycles: int | None,
        *,
        longest_wait: int | None,
    ) -> list[dict[str, np.ndarray]]:
        """There is a watchdog only if it is known how long one chip may wait for another's work."""
        check_program(self.chip, program, self.topology)
        if inputs is None or isinstance(inputs, Mapping):
            contents = [input_bytes(program, inputs or {})] * len(self)
        else:
            each = enumerate(self._per_chip(inputs, "a mapping of inputs"))
            contents = [_contents(program, chip, own) for chip, own in each]
        limits, watchdog = self._limits(max_cycles), 0
        with self._call() as machine:
            if longest_wait is not None:
                watchdog = longest_wait + 16 * (limits.watchdog + self.wires.timeout)
            watchdog = min(watchdog, (1 << 32) - 1)
            outputs, self.stats = machine.run(program, contents, self.wires, limits, watchdog)
        return outputs

    def _launch(
        self,
        compiled: Compiled,
        inputs: Sequence[_Inputs],
        donate: Collection[str],
        max_cycles: int | None,
    ) -> dict[int, dict[str, DeviceArray]]:
        """The outputs of each chip that this process simulates. They stay in HBM."""
        check_program(self.chip, compiled.program, self.topology)
        limits = self._limits(limit_for(compiled.interface, max_cycles))
        with compiled.interface.explaining_faults(), self._call() as machine:
            outputs, self.stats = machine.launch(compiled, inputs, donate, self.wires, limits)
        return outputs

    def _read(self, arrays: Mapping[int, DeviceArray], chips: Collection[int]) -> list[np.ndarray]:
        """Those of the ``chips``, in the order of their numbers."""
        if self._machine is None:
            raise InputError("the array was in the HBM of a pod that has since been closed")
        return self._machine.read(arrays, chips)

    def _limits(self, max_cycles: int | None) -> Limits:
        if max_cycles is None:
            max_cycles = BACKENDS[self.backend].max_cycles // len(self)
        return limits_for(self.chip, self.backend, self._hbm, max_cycles)

    @contextmanager
    def _call(self) -> Iterator[Machine]:
        self._check_settings()
        self.stats, self._timelines = PodStats(), []
        with closed_if_upset(self.close):
            yield (machine := self._open())
        self._timelines = machine.timelines

    def _check_settings(self) -> None:
        for given, kind in ((self.wires, SimulatedWires), (self._hbm, SimulatedHbm)):
            if not isinstance(given, kind):
                raise InputError(f"expected a {kind.__name__}, not {given!r:.80}")
        self.wires.working(self._plan)
        self._hbm.check(self.chip)

    def _open(self) -> Machine:
        if self._machine is None:
            warn_of_cost(self.chip, self.backend)
            self._machine = Machine(
                self.chip, self._plan, self._hbm, self.backend, traced=self._traced
            )
            self._release = weakref.finalize(self, self._machine.close)
        return self._machine

    def _per_chip(self, items: Any, what: str) -> list[Any]:
        try:
            found = list(items)
        except TypeError:
            raise InputError(f"give {what} for each chip, in a list, not {items!r:.80}") from None
        if len(found) != len(self):
            raise InputError(
                f"a {self.topology} takes {what} for each of {len(self)} chips, not {len(found)}"
            )
        return found

    def _alike(self, values: Sequence[Any], *, axes: int = 1) -> list[np.ndarray]:
        values = self._per_chip(values, "an array")
        arrays = [as_array(f"chip {chip}'s array", x) for chip, x in enumerate(values)]
        first = arrays[0]
        for chip, x in enumerate(arrays):
            if (x.dtype, x.shape) != (first.dtype, first.shape):
                raise InputError(
                    f"the chips' arrays must be alike, but chip 0 has {first.dtype} of shape "
                    f"{first.shape}, and chip {chip} has {x.dtype} of shape {x.shape}"
                )
        if not first.size or first.ndim < axes:
            raise InputError(f"this collective cannot take arrays of shape {first.shape}")
        return arrays

    def _move(
        self,
        collective: Callable[..., Tensor],
        groups: Groups,
        arrays: list[np.ndarray],
        shape: tuple[int, ...],
        useful: int | None = None,
    ) -> list[np.ndarray]:
        """A collective that only copies, and so can treat the arrays as bytes."""
        raw = [np.frombuffer(x.tobytes(), np.uint8).reshape(len(x), -1) for x in arrays]
        results = self._collective(
            collective, groups, raw, "uint8", (shape[0], raw[0].shape[1]), useful
        )
        return [x.view(arrays[0].dtype).reshape(shape) for x in results]

    def _collective(
        self,
        collective: Callable[..., Tensor],
        groups: Groups,
        arrays: list[np.ndarray],
        dtype: str,
        shape: tuple[int, ...],
        useful: int | None = None,
        **options: str,
    ) -> list[np.ndarray]:
        p = ProgramBuilder(self.chip, self.topology)
        p._flights.room = self.chip.vmem  # as nothing runs beside it
        x, y = p.input("x", dtype, arrays[0].shape), p.output("y", dtype, shape)
        collective(p, x, y, groups=groups.members, **options)
        size, name = useful or x.size * x.itemsize, collective.__name__
        least = collective_cycles(self.topology, self.chip.link_width, name, size)
        inputs = [{"x": own} for own in arrays]
        outputs = self._run(
            p.build(), inputs, NO_LIMIT, longest_wait=round(10 * least * len(groups.members))
        )
        if self.stats.cycles and len(groups.members) == 1:
            self.stats = replace(self.stats, link_utilization=least / self.stats.cycles)
        return [own["y"] for own in outputs]


def _summed_type(array: np.ndarray) -> str:
    if array.dtype.kind in "biu":
        return "int32"
    return "bf16" if array.dtype == ml_dtypes.bfloat16 else "float32"


def _contents(program: Program, chip: int, inputs: Any) -> dict[str, bytes]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"chip {chip}'s inputs must be a mapping from names to arrays")
    try:
        return input_bytes(program, inputs)
    except InputError as error:
        raise InputError(f"on chip {chip}, {error}") from None
