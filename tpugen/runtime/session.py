"""A back end from its start until it is closed, and the programs that run on it meanwhile."""

import importlib
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, InputError
from tpugen.kernels.ops.copying import copy_program, last_stretch
from tpugen.kernels.program import Program
from tpugen.runtime.backends.base import Backend, Limits, SimulatedHbm
from tpugen.runtime.backends.kinds import BACKENDS, NO_LIMIT, limits_for, warn_of_cost
from tpugen.runtime.driver import Driver, Images
from tpugen.runtime.stats import Stats, measure
from tpugen.runtime.timeline import Recorder, Timeline


@dataclass(frozen=True)
class Setup:
    """``port`` is a board's."""

    chip: Chip
    backend: str
    hbm: SimulatedHbm
    waves: Path | None = None
    port: str | None = None
    traced: bool = False

    def limits(self, max_cycles: int | None) -> Limits:
        return limits_for(self.chip, self.backend, self.hbm, max_cycles)

    def start(self) -> Backend:
        warn_of_cost(self.chip, self.backend)
        # Imported late: the model needs neither Amaranth nor cocotb.
        module = importlib.import_module(f"tpugen.runtime.backends.{self.backend}")
        factory = getattr(module, BACKENDS[self.backend].factory)
        boards = {"serial": (self.port,), "pynq": (self.chip, self.port)}
        return factory(*boards.get(self.backend, (self.chip, self.hbm, self.waves)))


@contextmanager
def closed_if_upset(close: Callable[[], None]) -> Iterator[None]:
    """A fault or a refusal leaves a chip ready. Anything else may leave it in mid-run."""
    try:
        yield
    except (ChipFault, InputError):
        raise
    except BaseException:
        close()
        raise


class Session:
    """``stats`` and ``timelines`` describe the last call. The back end ends with the session."""

    def __init__(self, setup: Setup, backend: Backend | None = None) -> None:
        chip, self._setup, self._timed = setup.chip, setup, setup.backend != "model"
        backend = backend or setup.start()
        self._release = weakref.finalize(self, backend.close)
        base = getattr(backend, "hbm_base", setup.hbm.base)
        self._driver: Driver | None = Driver(backend, chip, hbm_base=base)
        self._build_seconds, self._copy_cycles = backend.build_seconds, 0
        self.stats, self.timelines = Stats(), list[Timeline]()

    @property
    def is_open(self) -> bool:
        return self._driver is not None

    @property
    def driver(self) -> Driver:
        if self._driver is None:
            raise InputError("the device has been closed, and the contents of its HBM are gone")
        return self._driver

    def close(self) -> None:
        self._driver = None
        self._release()

    def guarded(self) -> AbstractContextManager[None]:
        return closed_if_upset(self.close)

    @contextmanager
    def call(self) -> Iterator[None]:
        """All that the host and the chip do meanwhile goes into ``stats``."""
        self.begin()
        with self.guarded():
            yield
        self.stats = replace(self.with_traffic(self.stats), build_seconds=self._build_seconds)
        self._build_seconds = 0.0

    def begin(self) -> None:
        """Starts the figures of a call."""
        self.driver.host_bytes = self._copy_cycles = 0
        self.stats, self.timelines = Stats(), []

    def with_traffic(self, stats: Stats) -> Stats:
        """With what the host has moved since then, and what the chip has copied."""
        copying = self._copy_cycles if self._timed else None
        return replace(stats, host_bytes=self.driver.host_bytes, copy_cycles=copying)

    def run(self, program: Program, limits: Limits, images: Images | None = None) -> None:
        """In the driver's window, whose buffers are filled."""
        driver, traced = self.driver, self._setup.traced
        telling, throttle = getattr(driver.backend, "telling", None), self._setup.hbm.throttle
        recorder = Recorder(driver.chip, program.labels, throttle=throttle, detailed=traced)
        began = time.monotonic()
        with telling(recorder) if telling else nullcontext():
            self._run(program, limits, images)
        self.stats = measure(driver, timed=self._timed, sim=time.monotonic() - began)
        if telling:
            timeline = recorder.finish(self.stats.cycles or 0)
            self.stats = timeline.explained(self.stats)
            self.timelines = [timeline] * traced

    def copy(self, source: int, target: int, count: int) -> None:
        """Has the chip copy within HBM, by a program in HBM's first page."""
        driver = self.driver
        driver.open_window(0, driver.chip.hbm)
        while length := last_stretch(source, target, count):
            count -= length
            program = copy_program(driver.chip, source + count, target + count, length)
            self._run(program, self._setup.limits(NO_LIMIT), driver.load(program, PAGE_BYTES))
            self._copy_cycles += driver.read("cycles") if self._timed else 0

    def _run(self, program: Program, limits: Limits, images: Images | None) -> None:
        unit = "cycles" if self._timed else "instructions"
        self.driver.run(program, limits, unit=unit, images=images)
