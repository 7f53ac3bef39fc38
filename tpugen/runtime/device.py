"""A simulated chip that runs one program after another."""

import importlib
import os
import time
import weakref
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tpugen.arch.board import check_board
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.errors import ChipFault, InputError
from tpugen.arch.files import check_writable
from tpugen.flow.c_kernels import open_program
from tpugen.kernels.lang.sparse import update_rate
from tpugen.kernels.ops.products import check_matmul_size, matmul_program
from tpugen.kernels.program import Program
from tpugen.runtime.backends.base import Backend, SimulatedHbm
from tpugen.runtime.backends.kinds import (
    BACKENDS,
    NO_LIMIT,
    backend_name,
    check_traceable,
    limits_for,
    warn_of_cost,
)
from tpugen.runtime.driver import Driver, Limits, check_program
from tpugen.runtime.embeddings import Embedding, as_table
from tpugen.runtime.operands import DtypeSpec, as_array, input_bytes, matmul_types
from tpugen.runtime.stats import Stats, measure
from tpugen.runtime.timeline import Recorder, Timeline

if TYPE_CHECKING:
    from tpugen.compiler.frontends.onnx.files import ModelSpec
    from tpugen.compiler.pipeline import Compiled


class Device:
    """A chip, with its HBM, on a simulator that is built when it is first needed.

    ``chip``, ``size`` and ``overrides`` are as for :func:`load_chip`. ``backend`` is ``fast``,
    ``verilator``, ``icarus``, ``model``, or ``serial`` for a board at ``port`` or else
    ``TPUGEN_PORT``. ``waves`` names an FST file, which is complete once the device is closed.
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
        self._traced, self._timelines = check_traceable(self.backend, trace), list[Timeline]()
        self._hbm = hbm or SimulatedHbm()
        self._hbm.check(self.chip)
        self._waves = None if waves is None else Path(waves).absolute()
        if self._waves and self.backend in ("model", "serial"):
            what = "the model has" if self.backend == "model" else "a board shows"
            raise InputError(f"{what} no signals; take waves from fast, verilator or icarus")
        self._port = _serial_port(self.chip, self._hbm, port) if self.backend == "serial" else None
        if port is not None and not self._port:
            raise InputError(f"a port goes with the serial back end, not {self.backend}")
        if self._waves:
            check_writable(self._waves)
        self._driver: Driver | None = None
        self._release = lambda: None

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
        """The "sum" or the "mean" of each bag of ``table``'s rows, in float32, on the SparseCores.

        ``offsets`` has each bag's start among the ``ids``, as in PyTorch. ``weights`` scale the
        rows of a sum. The first ``pinned`` rows go to SPMEM. A bf16 table stays bf16.
        """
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
    ) -> dict[str, np.ndarray]:
        """Compiles an ONNX model for these inputs, runs it, and returns its outputs by name.

        Floats are multiplied in bf16, or with ``dtype="fp8_e4m3"`` in FP8. With
        ``precision="highest"``, each product takes six passes and keeps all of fp32.
        """
        from tpugen.compiler.pipeline import compile_model  # ONNX is slow to import

        inputs = {} if inputs is None else inputs
        return self._run_model(
            compile_model(self.chip, model, inputs, dtype=dtype, precision=precision)
        )

    def _run_model(self, compiled: "Compiled") -> dict[str, np.ndarray]:
        with compiled.explaining_faults():
            buffers = self.execute(compiled.program, compiled.inputs, max_cycles=NO_LIMIT)
        return compiled.results(buffers)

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
        program = (
            program if isinstance(program, Program) else open_program(self.chip, Path(program))
        )
        check_program(self.chip, program)
        contents = input_bytes(program, inputs or {})
        limits = limits_for(self.chip, self.backend, self._hbm, max_cycles)
        self.stats, self._timelines = Stats(), []
        try:
            build_seconds = 0.0 if self._driver else self._open().backend.build_seconds
            return self._run(self._open(), program, contents, limits, build_seconds)
        except ChipFault:
            raise
        except BaseException:
            self.close()  # the chip may be in mid-run, so the next call starts a fresh one
            raise

    def close(self) -> None:
        """Ends the simulator, and with it the contents of HBM. A later call starts another."""
        self._driver = None
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> Driver:
        if self._driver is None:
            warn_of_cost(self.chip, self.backend)
            # Imported late: the model needs neither Amaranth nor cocotb.
            module = importlib.import_module(f"tpugen.runtime.backends.{self.backend}")
            factory = getattr(module, BACKENDS[self.backend].factory)
            arguments = (self._port,) if self._port else (self.chip, self._hbm, self._waves)
            backend: Backend = factory(*arguments)
            self._release = weakref.finalize(self, backend.close)
            self._driver = Driver(backend, self.chip, hbm_base=self._hbm.base)
        return self._driver

    def _run(
        self,
        driver: Driver,
        program: Program,
        contents: Mapping[str, bytes],
        limits: Limits,
        build_seconds: float,
    ) -> dict[str, np.ndarray]:
        timed = self.backend != "model"
        driver.place(program, contents)
        layered = any(label.layer for label in program.labels)
        telling = getattr(driver.backend, "telling", None) if layered or self._traced else None
        recorder, began = (
            Recorder(self.chip, program.labels, detailed=self._traced),
            time.monotonic(),
        )
        with telling(recorder) if telling else nullcontext():
            driver.run(program, limits, unit="cycles" if timed else "instructions")
        self.stats = measure(driver, timed=timed, build=build_seconds, sim=time.monotonic() - began)
        if telling:
            timeline = recorder.finish(self.stats.cycles or 0)
            self.stats = replace(self.stats, layers=timeline.layers() if layered else ())
            self._timelines = [timeline] * self._traced
        return driver.collect(program)


def _serial_port(chip: Chip, hbm: SimulatedHbm, port: str | None) -> str:
    check_board(chip)
    if hbm != SimulatedHbm():
        raise InputError("a board's HBM is real, and takes no simulated settings")
    if not (port := port or os.environ.get("TPUGEN_PORT")):
        raise InputError("the serial back end needs a port, such as /dev/ttyUSB0, or TPUGEN_PORT")
    return os.fspath(port)
