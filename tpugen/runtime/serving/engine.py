"""A model's two programs and its weights, on a chip or a pod."""

from collections.abc import Mapping
from functools import partial
from math import ceil

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.progress import working
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.arch.topology import LONE_CHIP
from tpugen.compiler.frontends.hub.checkpoints import Checkpoint
from tpugen.compiler.frontends.hub.decoder import import_step, stack_name, step_inputs
from tpugen.compiler.frontends.hub.shares import Share
from tpugen.compiler.pipeline import compile_graph
from tpugen.kernels.errors import VmemError
from tpugen.runtime.device import Device
from tpugen.runtime.fit import check_program, footprint
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.serving.limits import MORE_VMEM, check_fit, chunk_for
from tpugen.runtime.serving.workspace import Workspace

_LAYER_LATENCIES = 80  # times the array's side: about the cycles in which a layer reads no weights


class Engine:
    """One program takes a ``chunk`` of a prompt, and one a token each of ``batch`` sequences."""

    def __init__(self, machine: Device | Pod, share: Share, batch: int) -> None:
        self._machine, self._share, chip = machine, share, machine.chip
        check_fit(share)
        self.chunk = chunk_for(share)
        self._shapes = {True: (1, self.chunk), False: (batch, 1)}
        topology = machine.topology if isinstance(machine, Pod) else LONE_CHIP
        steps = {x: partial(import_step, share, *shape) for x, shape in self._shapes.items()}
        try:
            with working("compiling the model"):
                self._programs = {
                    x: compile_graph(chip, step, topology=topology) for x, step in steps.items()
                }
        except VmemError:
            remedy = MORE_VMEM + ", or take a smaller batch" * (batch > 1)
            raise InputError(f"a step of the model does not fit VMEM; {remedy}") from None
        for compiled in self._programs.values():
            check_program(chip, compiled.program, topology)
        self._workspace: Workspace | None = None

    def blank_inputs(self, *, prefill: bool) -> dict[str, np.ndarray]:
        return step_inputs(self._share, *self._shapes[prefill])

    def rough_cycles(self, *, prefill: bool) -> int:
        share, chip = self._share, self._share.chip
        weights = share.bytes_read(max(self._shapes[prefill]))
        waiting = _LAYER_LATENCIES * chip.size * share.model.shape.layers
        return ceil(weights / hbm_bytes_per_cycle(chip, throttle=False)) + waiting

    def load(self, checkpoint: Checkpoint) -> None:
        """A layer at a time, so that the host never holds the whole model."""
        share, programs = self._share, [x.program for x in self._programs.values()]
        ends, workspace = checkpoint.ends(), Workspace(self._machine, max(map(footprint, programs)))

        def write(chip: int, name: str, data: bytes, item: int = 0) -> None:
            (offset,) = {program.buffers[name].offset for program in programs}
            workspace.write(chip, offset + item * len(data), data)

        with working("loading the weights"):
            for chip in workspace.chips:
                for name, data in share.of_ends(ends, chip):
                    write(chip, name, data)
            for stack, number in ((x, n) for x in share.stacks for n in x):
                layer = checkpoint.layer(number)
                for chip in workspace.chips:
                    for name, data in share.of_layer(layer, chip):
                        write(chip, stack_name(name, stack), data, number - stack.start)
        self._workspace = workspace

    def run(self, inputs: Mapping[str, np.ndarray], output: str, *, prefill: bool) -> np.ndarray:
        assert self._workspace
        self._workspace.run(compiled := self._programs[prefill], inputs)
        return self._workspace.read(compiled.program.buffers[output])
