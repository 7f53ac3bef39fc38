"""A device or a pod, as the partitions of a module see it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.topology import LONE_CHIP, in_mesh_order
from tpugen.compiler.interface import Compiled
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod

# By partition. Under MPI, a process has only those of its own chips.
Parts = Mapping[int, DeviceArray]


class Target:
    """``chips`` has the chip of each partition."""

    def __init__(self, machine: Device | Pod) -> None:
        if not isinstance(machine, Device | Pod):
            raise InputError(f"give a tpugen.Device or a tpugen.Pod, not {machine!r:.80}")
        self.machine, self.chip = machine, machine.chip
        self.topology = machine.topology if isinstance(machine, Pod) else LONE_CHIP
        self.shape = machine._shape if isinstance(machine, Pod) else ()
        self.chips = in_mesh_order(self.shape)

    def launch(
        self,
        compiled: Compiled,
        inputs: Sequence[Mapping[str, Any]],
        donate: Collection[str],
        max_cycles: int | None,
    ) -> dict[str, Parts]:
        """``inputs`` has those of each partition."""
        names = list(compiled.interface.outputs)
        if isinstance(self.machine, Device):
            found = {0: self.machine._launch(compiled, inputs[0], names, donate, max_cycles)}
        else:
            by_chip = [inputs[n] for n in np.argsort(self.chips)]
            found = self.machine._launch(compiled, by_chip, donate, max_cycles)
        own = [(n, chip) for n, chip in enumerate(self.chips) if chip in found]
        return {name: {n: found[chip][name] for n, chip in own} for name in names}

    def read(self, parts: Parts, wanted: Collection[int]) -> dict[int, np.ndarray]:
        if isinstance(self.machine, Device):
            return {0: np.asarray(parts[0])}
        order = sorted(wanted, key=self.chips.__getitem__)
        by_chip = {self.chips[n]: x for n, x in parts.items()}
        arrays = self.machine._read(by_chip, [self.chips[n] for n in order])
        return dict(zip(order, arrays, strict=True))
