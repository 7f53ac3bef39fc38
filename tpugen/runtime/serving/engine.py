"""A model's two programs and its weights, on a chip or a pod."""

from collections.abc import Mapping
from functools import partial
from math import ceil

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.progress import working
from tpugen.arch.timing import entry_cycles, hbm_bytes_per_cycle
from tpugen.arch.topology import LONE_CHIP
from tpugen.arch.units import format_bytes
from tpugen.compiler.frontends.hub.checkpoints import Checkpoint
from tpugen.compiler.frontends.hub.decoder import import_step, stack_name, step_inputs
from tpugen.compiler.frontends.hub.shares import Share
from tpugen.compiler.pipeline import compile_graph
from tpugen.runtime.device import Device
from tpugen.runtime.driver import check_program, footprint
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.serving.workspace import Workspace

_LEAST_CHUNK, _MOST_CHUNK = 8, 64
_LAYER_LATENCIES = 80  # times the array's side: about the cycles in which a layer reads no weights


class Engine:
    """One program takes a ``chunk`` of one prompt, and one a token of each of ``batch`` sequences.

    A chunk is as long as the MXUs can take while they wait for their next weights.
    """

    def __init__(self, machine: Device | Pod, share: Share, batch: int) -> None:
        self._machine, self._share, chip = machine, share, machine.chip
        if share.nbytes > chip.hbm:
            raise InputError(
                f"the model is too big: its weights and its cache take {share.nbytes:,} bytes of "
                f"a chip's HBM, and the limit is {format_bytes(chip.hbm)}; take narrower weights, "
                "a pod or fewer pages"
            )
        self.chunk = min(max(entry_cycles(chip), _LEAST_CHUNK), _MOST_CHUNK)
        self._shapes = {True: (1, self.chunk), False: (batch, 1)}
        topology = machine.topology if isinstance(machine, Pod) else LONE_CHIP
        with working("compiling the model"):
            self._programs = {
                prefill: compile_graph(chip, partial(import_step, share, *shape), topology=topology)
                for prefill, shape in self._shapes.items()
            }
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
