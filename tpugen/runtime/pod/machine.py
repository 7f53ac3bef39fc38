"""The simulated chips of a pod, and the host's steps in running a program on all of them."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, HazardError
from tpugen.arch.faults import Cause
from tpugen.arch.planner import Plan
from tpugen.arch.topology import UNPLUGGED
from tpugen.compiler.interface import Compiled
from tpugen.kernels.program import Program
from tpugen.models.pod import PodModel
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.backends.base import Limits, SimulatedHbm
from tpugen.runtime.backends.model import ModelBackend
from tpugen.runtime.driver import Driver, Images, wait
from tpugen.runtime.fit import footprint
from tpugen.runtime.launch import Launch
from tpugen.runtime.pod.ranks import Ranks
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.runtime.residents import Residents, Window
from tpugen.runtime.session import Session, Setup
from tpugen.runtime.stats import PodStats, Stats, combine, measure
from tpugen.runtime.timeline import Recorder, Timeline

if TYPE_CHECKING:
    from tpugen.runtime.backends.verilator import Simulator


class Machine:
    """This rank's chips, with their routes loaded. The model is never spread over ranks.

    A caller may bring a ``simulator`` of its own, and the file that each chip is to write.
    """

    def __init__(
        self,
        chip: Chip,
        plan: Plan,
        hbm: SimulatedHbm,
        backend: str,
        *,
        traced: bool = False,
        simulator: "Simulator | None" = None,
        output: Callable[[int], Path | None] = lambda number: None,
    ) -> None:
        self._hbm, self._simulator, self._output = hbm, simulator, output
        self._chip, self._plan, self._timed = chip, plan, backend != "model"
        self._traced, self.timelines = traced, list[Timeline]()
        self._ranks, self.backends = Ranks(spread=self._timed), list[Any]()
        self._numbers = self._ranks.share(plan.topology.chips)
        self.residents: dict[int, Residents] = {}
        with self._ranks.together():
            self._build_seconds = max(self._ranks.gather([self._open(backend)]))

    def run(
        self,
        program: Program,
        contents: Sequence[Mapping[str, bytes]],
        wires: SimulatedWires,
        limits: Limits,
        watchdog: int,
    ) -> tuple[list[dict[str, np.ndarray]], PodStats]:
        """Every chip's outputs. If chips fault, it raises the fault that is nearest the cause."""
        with self._ranks.together():
            self._place(program, contents)
            stats = self._run(program, {}, wires, limits, watchdog)
            outputs = self._each(lambda number, driver: _collect(number, driver, program))
            return outputs, self._with_traffic(stats)

    def launch(
        self,
        compiled: Compiled,
        inputs: Sequence[Mapping[str, Any]],
        donate: Collection[str],
        wires: SimulatedWires,
        limits: Limits,
    ) -> tuple[dict[int, dict[str, DeviceArray]], PodStats]:
        """The outputs of this rank's chips, which stay in HBM. It uses only their inputs."""
        keep, windows = compiled.interface.outputs, dict[int, Window]()
        with self._ranks.together():
            launches = {
                number: Launch(compiled, residents.session, inputs[number], keep, donate)
                for number, residents in self.residents.items()
            }
            for number, residents in self.residents.items():
                residents.session.begin()
                windows[number] = launches[number].prepare(residents)
                residents.session.driver.command("unlink")  # which any copy has started
            images = {number: window.images for number, window in windows.items()}
            stats = self._run(compiled.program, images, wires, limits, watchdog=0)
            found = {n: launches[n].collect(x, windows[n]) for n, x in self.residents.items()}
            buffers, stats = self._each(lambda n, _: found[n][1]), self._with_traffic(stats)
        for own in buffers:
            compiled.interface.report_overflows(own)
        return {number: outputs for number, (outputs, _) in found.items()}, stats

    def run_placed(
        self, program: Program, place: Callable[[], None], wires: SimulatedWires, limits: Limits
    ) -> PodStats:
        """``place`` opens a window on each of this rank's chips, and fills it."""
        with self._ranks.together():
            for residents in self.residents.values():
                residents.session.begin()
            place()
            return self._with_traffic(self._run(program, {}, wires, limits, watchdog=0))

    def read(self, arrays: Mapping[int, DeviceArray], chips: Collection[int]) -> list[np.ndarray]:
        """The arrays of those ``chips``, in the order of their numbers, on every rank."""
        with self._ranks.together():
            own = [np.asarray(arrays[number]) for number in self._numbers if number in chips]
            return self._ranks.gather(own)

    @property
    def _drivers(self) -> list[Driver]:
        return [residents.session.driver for residents in self.residents.values()]

    def _place(self, program: Program, contents: Sequence[Mapping[str, bytes]]) -> None:
        for number, residents in self.residents.items():
            residents.session.begin()
            residents.session.driver.open_window(0, residents.bottom(footprint(program)))
            residents.session.driver.place(program, contents[number])

    def _with_traffic(self, stats: Sequence[Stats]) -> PodStats:
        chips = self._each(lambda n, _: self.residents[n].session.with_traffic(stats[n]))
        seconds, self._build_seconds = self._build_seconds, 0.0
        return combine(chips, build=seconds, sim=stats[0].sim_seconds)

    def _run(
        self,
        program: Program,
        images: Mapping[int, Images],
        wires: SimulatedWires,
        limits: Limits,
        watchdog: int,
    ) -> list[Stats]:
        unit, run = "cycles" if self._timed else "instructions", self._joined(wires)
        began = time.monotonic()
        recorders, self.timelines = dict[int, Recorder](), []
        with ExitStack() as stack:
            for number, backend in zip(self._numbers, self.backends * self._timed, strict=False):
                settings = {"throttle": self._hbm.throttle, "detailed": self._traced}
                recorders[number] = Recorder(self._chip, program.labels, **settings)
                stack.enter_context(backend.telling(recorders[number]))
            self._each(lambda n, x: self._start(x, program, wires, watchdog, images.get(n)))
            wait(run, limits.cycles, unit)
            self._each(lambda _, driver: driver.command("unlink"))
            faults = self._each(lambda _, driver: driver.finish(program, limits, unit))
        seconds = time.monotonic() - began
        if found := [(fault, chip) for chip, fault in enumerate(faults) if fault]:
            fault, chip = min(found, key=lambda pair: pair[0].cause is Cause.HOST_ABORT)
            raise ChipFault(fault.cause, fault.unit, fault.pc, fault.core, fault.note, chip)
        figures = {"timed": self._timed, "sim": seconds, "links": self._chip.links}
        chips = self._each(lambda _, driver: measure(driver, **figures))
        if not self._timed:
            return chips
        timelines = self._each(lambda n, _: recorders[n].finish(chips[n].cycles))
        self.timelines = timelines * self._traced
        return [timeline.explained(x) for timeline, x in zip(timelines, chips, strict=True)]

    def cut_short(
        self,
        program: Program,
        contents: Sequence[Mapping[str, bytes]],
        wires: SimulatedWires,
        cycles: int,
    ) -> None:
        """Starts ``program`` on the RTL, and resets every chip after ``cycles``."""
        self._place(program, contents)
        self._each(lambda _, driver: self._start(driver, program, wires, watchdog=0))
        self._joined(wires)(cycles)
        for backend in self.backends:
            backend.reset()
        self._connect()

    def close(self) -> None:
        for residents in self.residents.values():
            residents.session.close()
        self.backends.clear()

    def _open(self, kind: str) -> float:
        chip, hbm, seconds = self._chip, self._hbm, 0.0
        if self._timed:
            # Imported late: the model needs no Amaranth.
            from tpugen.runtime.backends.verilator import Simulator, VerilatorBackend

            built = self._simulator or Simulator(chip, fast=kind == "fast")
            seconds = built.build_seconds
            for number in self._numbers:  # each with stalls of its own
                own = replace(hbm, seed=(hbm.seed + number) % (1 << 30))
                self.backends.append(VerilatorBackend(chip, own, self._output(number), built))
        else:
            self.backends += [ModelBackend(chip, hbm, None) for _ in self._numbers]
        for number, backend in zip(self._numbers, self.backends, strict=True):
            self.residents[number] = Residents(Session(Setup(chip, kind, hbm), backend))
        self._connect()
        return seconds

    def _connect(self) -> None:
        for number, driver in zip(self._numbers, self._drivers, strict=True):
            driver.forget_window()
            links = np.flatnonzero(self._plan.neighbours[number] != UNPLUGGED).tolist()
            if self._chip.links:
                driver.join(number, self._plan.tables[number], plugged=sum(1 << n for n in links))

    def _joined(self, wires: SimulatedWires) -> Callable[[int], bool]:
        neighbours = wires.working(self._plan)
        if not self._timed:
            return PodModel(self.backends, neighbours).run
        from tpugen.runtime.pod.fabric import Fabric

        return Fabric(self._chip, self.backends, neighbours, wires, self._ranks).run

    def _start(
        self,
        driver: Driver,
        program: Program,
        wires: SimulatedWires,
        watchdog: int,
        images: Images | None = None,
    ) -> None:
        """The model needs no watchdog: it sees at once when all chips wait for each other."""
        if self._chip.links:
            driver.write("link_timeout", wires.timeout)
        driver.start(program, watchdog * self._timed, images)

    def _each(self, step: Callable[[int, Driver], Any]) -> list[Any]:
        return self._ranks.gather(list(map(step, self._numbers, self._drivers)))


def _collect(chip: int, driver: Driver, program: Program) -> dict[str, np.ndarray]:
    try:
        return driver.collect(program)
    except HazardError as error:
        raise HazardError(
            f"on chip {chip}, {error}; if only some chips write it, make it a state"
        ) from None
