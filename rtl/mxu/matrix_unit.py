"""A core's MXUs, with the three engines that serve them."""

from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.rtl.common.library import instance
from tpugen.rtl.engine import engine_port
from tpugen.rtl.memory.port import read_port, write_port
from tpugen.rtl.mxu.commands import drain_command, tiles_command
from tpugen.rtl.mxu.drainer import Drainer
from tpugen.rtl.mxu.feeders import WORK, ActivationFeeder, WeightFeeder
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.mxu import Mxu


class MatrixUnit(wiring.Component):
    """Runs ``mxus`` MXUs side by side: they share the activations and split the columns.

    So VMEM supplies one activation vector per cycle, however many MXUs there are. The caller sends
    ``weights`` and ``matmul`` commands in matching pairs, and keeps a matmul and a drain of the
    same accumulator bank from overlapping.
    """

    weights: Any
    matmul: Any
    drain: Any
    read_weights: Any
    read_activations: Any
    write_sums: Any
    work: Any

    def __init__(self, geometry: Geometry, *, mxus: int, vmem_rows: int) -> None:
        self._geometry, self._mxus, self._vmem_rows = geometry, mxus, vmem_rows
        row_bytes, tiles = 4 * geometry.size, engine_port(tiles_command(geometry, mxus))
        super().__init__(
            {
                "weights": In(tiles),
                "matmul": In(tiles),
                "drain": In(engine_port(drain_command(geometry, mxus))),
                "read_weights": Out(read_port(row_bytes)),
                "read_activations": Out(read_port(row_bytes)),
                "write_sums": Out(write_port(row_bytes)),
                "work": Out(WORK),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, sizes = self._geometry, {"mxus": self._mxus, "vmem_rows": self._vmem_rows}
        m.submodules.weight_feeder = weights = WeightFeeder(g, **sizes)
        m.submodules.activation_feeder = activations = ActivationFeeder(g, **sizes)
        m.submodules.drainer = drainer = Drainer(g, **sizes)
        for engine, queue, vmem in (
            (weights, self.weights, self.read_weights),
            (activations, self.matmul, self.read_activations),
            (drainer, self.drain, self.write_sums),
        ):
            connect(m, flipped(queue), engine.engine)
            connect(m, engine.vmem, flipped(vmem))
        m.d.comb += self.work.eq(activations.work)

        block = Mxu(g)
        for index in range(self._mxus):
            m.submodules[f"mxu{index}"] = mxu = instance("mxu", block)
            connect(m, weights.mxus[index], mxu.weights)
            connect(m, activations.mxus[index], mxu.activations)
            connect(m, drainer.drains[index], mxu.drains)
            connect(m, mxu.rows, drainer.rows[index])
            m.d.comb += activations.written[index].eq(mxu.done)
        return m
