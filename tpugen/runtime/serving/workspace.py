"""A stretch of HBM in which several programs take turns, and share their first buffers."""

from collections.abc import Mapping

import numpy as np

from tpugen.compiler.interface import Compiled
from tpugen.kernels.program import Buffer
from tpugen.runtime.backends.kinds import NO_LIMIT
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod


class Workspace:
    """It has ``size`` bytes on each chip. ``chips`` has those that this process simulates."""

    def __init__(self, machine: Device | Pod, size: int) -> None:
        self._machine = machine
        residents = (
            {0: machine._open()} if isinstance(machine, Device) else machine._open().residents
        )
        self._places = {n: (x.session, x.allocate(size)) for n, x in residents.items()}
        self.chips = list(residents)

    def write(self, chip: int, offset: int, data: bytes) -> None:
        session, block = self._places[chip]
        with session.guarded():
            session.driver.write_hbm(block.offset + offset, data)

    def read(self, buffer: Buffer) -> np.ndarray:
        """An output that is the same on every chip."""
        session, block = self._places[self.chips[0]]
        with session.guarded():
            data = session.driver.read_hbm(block.offset + buffer.offset, buffer.nbytes)
        return np.frombuffer(data, buffer.numpy).reshape(buffer.shape)

    def run(self, compiled: Compiled, inputs: Mapping[str, np.ndarray]) -> None:
        """The machine's ``stats`` describe it. Its other inputs are as they were left."""
        machine, program = self._machine, compiled.program
        contents = {name: x.tobytes() for name, x in inputs.items() if name in program.buffers}
        drivers = [(session.driver, block) for session, block in self._places.values()]

        def place() -> None:
            for driver, block in drivers:
                driver.open_window(block.offset, block.size)
                driver.place(program, contents)

        if isinstance(machine, Device):
            with machine._call() as residents:
                place()
                residents.session.run(program, machine._setup.limits(NO_LIMIT))
        else:
            with machine._call() as chips:
                machine.stats = chips.run_placed(
                    program, place, machine.wires, machine._limits(NO_LIMIT)
                )
