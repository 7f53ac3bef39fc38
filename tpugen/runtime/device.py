"""A simulated chip that runs one program after another."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tpugen.arch.board import check_board
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.errors import InputError
from tpugen.arch.files import check_writable
from tpugen.compiler.interface import Compiled
from tpugen.flow.c_kernels import open_program
from tpugen.kernels.lang.sparse import update_rate
from tpugen.kernels.ops.products import check_matmul_size, matmul_program
from tpugen.kernels.program import Program
from tpugen.runtime.arrays import DeviceArray, as_held
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.kinds import BOARDS, NO_LIMIT, backend_name, check_traceable, limit_for
from tpugen.runtime.embeddings import Embedding, as_table, maxima
from tpugen.runtime.executable import Executable
from tpugen.runtime.fit import check_program, footprint
from tpugen.runtime.host.bundles import open_bundle
from tpugen.runtime.launch import Launch
from tpugen.runtime.operands import DtypeSpec, as_array, input_bytes, matmul_types
from tpugen.runtime.residents import Residents
from tpugen.runtime.session import Session, Setup
from tpugen.runtime.stats import Stats
from tpugen.runtime.timeline import Timeline

if TYPE_CHECKING:
    from tpugen.compiler.frontends.onnx.files import ModelSpec
    from tpugen.runtime.models import Models


class Device:
    """A chip, with its HBM, on a simulator that is built when it is first needed.

    ``chip``, ``size`` and ``overrides`` are as for :func:`load_chip`. ``backend`` is ``fast``,
    ``verilator``, ``icarus``, ``model``, ``serial`` for a board at ``port`` or else
    ``TPUGEN_PORT``, or ``pynq``, whose port is a bitstream.
    ``waves`` names an FST file, which is complete once the device is closed.
    ``stats`` describes the last call. With ``trace``, :func:`save_trace` and :func:`save_report`
    can describe it too.
    """

    def __init__(
        self,
        chip: ChipSpec,
        size: int | None = None,
        backend: str | None = None,
        overrides: Mapping[str, object] | None = None,
        *,
        hbm: SimulatedHbm | None = None,
        waves: str | os.PathLike[str] | None = None,
        port: str | None = None,
        trace: bool = False,
    ) -> None:
        self.chip = load_chip(chip, size, overrides)
        self.backend = backend_name(backend)
        self.stats = Stats()
        traced, self._timelines = check_traceable(self.backend, trace), list[Timeline]()
        self._hbm = hbm = hbm or SimulatedHbm()
        hbm.check(self.chip)
        waves = None if waves is None else Path(waves).absolute()
        if waves and self.backend in ("model", *BOARDS):
            what = "the model has" if self.backend == "model" else "a board shows"
            raise InputError(f"{what} no signals; take waves from fast, verilator or icarus")
        if self.backend in BOARDS:
            port = _board_port(self.chip, self.backend, hbm, port)
        elif port is not None:
            raise InputError(f"a port goes with the serial back end or pynq, not {self.backend}")
        if waves:
            check_writable(waves)
        self._setup = Setup(self.chip, self.backend, hbm, waves, port, traced)
        self._residents: Residents | None = None
        self._models: Models | None = None

    def matmul(self, a: Any, b: Any, dtype: DtypeSpec = None) -> np.ndarray:
        """``a @ b`` on the chip: int32 for integers and float32 for floats, through bf16 or FP8.

        ``dtype`` names the operands' type, or a type for each.
        """
        a, b = as_array("a", a), as_array("b", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InputError(
                f"cannot multiply shapes {a.shape} and {b.shape}; they must be (M, K) and (K, N)"
            )
        (m, k), n = a.shape, b.shape[1]
        # At a byte per element first, so that no huge array is scanned for its range.
        check_matmul_size(self.chip, m, k, n, element_bytes=1)
        program = matmul_program(self.chip, m, k, n, *matmul_types(self.chip, a, b, dtype))
        return self.execute(program, {"a": a, "b": b}, max_cycles=NO_LIMIT)["c"]

    def embedding_bag(
        self,
        table: Any,
        ids: Any,
        offsets: Any,
        mode: str = "sum",
        weights: Any = None,
        *,
        pinned: int = 0,
    ) -> np.ndarray:
        """The "sum", "mean" or "max" of each bag of ``table``'s rows, on the SparseCores.

        ``offsets`` has each bag's start among the ``ids``, as in PyTorch. ``weights`` scale the
        rows of a sum. The first ``pinned`` rows go to SPMEM. A bf16 table stays bf16, and the
        result is float32.
        """
        if str(mode).strip().lower() == "max":
            compiled, inputs = maxima(self.chip, as_table(table), ids, offsets, weights)
            return self._launch(compiled, inputs)["maxima"]
        table, work = as_table(table), Embedding(self.chip, ids, offsets, mode, weights)
        outputs = self.execute(work.lookup(table, pinned), work.inputs, max_cycles=NO_LIMIT)
        return outputs["sums"][:, : table.shape[1]].copy()

    def embedding_update(
        self,
        table: Any,
        ids: Any,
        offsets: Any,
        gradients: Any,
        mode: str = "sum",
        weights: Any = None,
        *,
        optimizer: str = "sgd",
        learning_rate: float | None = None,
        squares: Any = None,
    ) -> Any:
        """``table`` after one step, from the ``gradients`` of :meth:`embedding_bag`'s result.

        ``optimizer`` is "sgd", "add" (a scatter-add) or "adagrad", which takes ``squares``, and
        returns the new table and the new squares. The caller's arrays are left alone.
        """
        optimizer = str(optimizer).strip().lower()
        rate = update_rate(optimizer, learning_rate, has_squares=squares is not None)
        table, work = as_table(table), Embedding(self.chip, ids, offsets, mode, weights)
        program = work.update(table, gradients, rate, squares)
        outputs = self.execute(program, work.inputs, max_cycles=NO_LIMIT)
        results = tuple(np.ascontiguousarray(x[:, : table.shape[1]]) for x in outputs.values())
        return results[0] if squares is None else results

    def run(
        self,
        model: "ModelSpec",
        inputs: Mapping[str, Any] | None = None,
        *,
        dtype: str | None = None,
        precision: str | None = None,
        keep: Collection[str] = (),
        donate: Collection[str] = (),
        max_cycles: int | None = None,
    ) -> dict[str, Any]:
        """:meth:`compile` and :meth:`Executable.run` in one. It reuses what it compiled lately."""
        from tpugen.runtime.models import Models  # ONNX is slow to import

        self._models = self._models or Models(self.chip)
        compiled = self._models.compiled(model, {} if inputs is None else inputs, dtype, precision)
        return self._launch(compiled, inputs, keep, donate, max_cycles)

    def compile(
        self,
        model: "ModelSpec",
        inputs: Mapping[str, Any] | None = None,
        *,
        dtype: str | None = None,
        precision: str | None = None,
    ) -> Executable:
        """Compiles a model, in ONNX or StableHLO, for inputs of these shapes.

        Floats are multiplied in bf16, or with ``dtype="fp8_e4m3"`` in FP8. With
        ``precision="highest"``, each product takes six passes and keeps all of fp32.
        """
        from tpugen.runtime.models import compile_model, examples  # ONNX is slow to import

        arrays = examples({} if inputs is None else inputs)
        compiled = compile_model(self.chip, model, arrays, dtype=dtype, precision=precision)
        example = {name: x.copy() for name, x in compiled.example.items()}
        return self._executable(replace(compiled, example=example))

    def load(self, bundle: str | os.PathLike[str]) -> Executable:
        """Opens a bundle, or its folder, from :meth:`Executable.save` or ``tpugen compile``."""
        return self._executable(open_bundle(Path(bundle)))

    def put(self, array: Any) -> DeviceArray:
        """Copies an array to HBM. As in a model, float64 becomes float32, and int64 has 32 bits."""
        stored, port = as_held(array)
        with self._call() as residents:
            block = residents.allocate(stored.nbytes)
            residents.session.driver.write_hbm(block.offset, stored.tobytes())
        return DeviceArray(residents.session, block, stored.dtype, port)

    def execute(
        self,
        program: Program | str | os.PathLike[str],
        inputs: Mapping[str, Any] | None = None,
        *,
        max_cycles: int | None = None,
    ) -> dict[str, np.ndarray]:
        """Runs a program, or an ELF, assembly or C file, and returns its outputs by name.

        Raises :class:`ChipFault` if it faults, or runs past ``max_cycles`` (instructions, on the
        model). The device then takes the next program as usual.
        """
        program = open_program(self.chip, program)
        check_program(self.chip, program)
        contents = input_bytes(program, inputs or {})
        limits = self._setup.limits(max_cycles)
        with self._call() as residents:
            residents.evict(self._models or ())  # it may use all HBM that the user does not hold
            driver = residents.session.driver
            driver.open_window(0, residents.bottom(footprint(program)))
            driver.place(program, contents)
            residents.session.run(program, limits)
            return driver.collect(program)

    def close(self) -> None:
        """Ends the simulator, and with it the contents of HBM. A later call starts another."""
        session, self._residents, self._models = self._session, None, None
        if session:
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _session(self) -> Session | None:
        return self._residents and self._residents.session

    def _open(self) -> Residents:
        if not (self._residents and self._residents.session.is_open):
            self._residents = Residents(Session(self._setup))
        return self._residents

    @contextmanager
    def _call(self) -> Iterator[Residents]:
        self.stats, self._timelines = Stats(), []
        session = (residents := self._open()).session
        with session.call():
            yield residents
        self.stats, self._timelines = session.stats, session.timelines

    def _executable(self, compiled: Compiled) -> Executable:
        check_program(self.chip, compiled.program)
        return Executable(self.chip, compiled, self._launch)

    def _launch(
        self,
        compiled: Compiled,
        inputs: Mapping[str, Any] | None,
        keep: Collection[str] = (),
        donate: Collection[str] = (),
        max_cycles: int | None = None,
    ) -> dict[str, Any]:
        check_program(self.chip, compiled.program)
        launch = Launch(compiled, self._session, {} if inputs is None else inputs, keep, donate)
        limits = self._setup.limits(limit_for(compiled.interface, max_cycles))
        with compiled.interface.explaining_faults(), self._call() as residents:
            window = launch.prepare(residents)
            residents.session.run(compiled.program, limits, window.images)
            outputs, buffers = launch.collect(residents, window)
        compiled.interface.report_overflows(buffers)
        return outputs


def _board_port(chip: Chip, backend: str, hbm: SimulatedHbm, port: str | None) -> str:
    if backend == "serial":
        check_board(chip)
    if hbm != SimulatedHbm():
        raise InputError("a board's HBM is real, and takes no simulated settings")
    if not (port := port or os.environ.get("TPUGEN_PORT")):
        raise InputError(f"the {backend} back end needs {BOARDS[backend]}, or TPUGEN_PORT")
    return os.fspath(port)
