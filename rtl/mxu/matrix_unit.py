"""A core's MXUs, with the three engines that serve them."""

from functools import partial

from amaranth import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.rtl.common.logic import assign, select, wire
from tpugen.rtl.common.ports import ports_of, several
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.types import View
from tpugen.rtl.engine import EnginePort, engine_port
from tpugen.rtl.gang import gang
from tpugen.rtl.memory.port import read_port, write_port
from tpugen.rtl.mxu.commands import drain_command, tiles_command, weights_command
from tpugen.rtl.mxu.drainer import Drainer
from tpugen.rtl.mxu.feeders import WORK, ActivationFeeder, WeightFeeder
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.mxu import mxu_of


class MatrixUnit(wiring.Component):
    """Runs ``mxus`` MXUs side by side: they share the activations and split the columns.

    They form ``ports`` groups, each of which reads its own weights and drains its own sums. A
    command may join those into teams, which have activations of their own.

    The caller sends ``weights`` and ``matmul`` commands in matching pairs, and keeps a matmul and
    a drain of the same accumulator bank from overlapping.

    Ports:
        weights: Where each matmul's weights are.
        matmul: Where each matmul's activations are, and which accumulators take its sums.
        drain: Copies of sums from the accumulators to VMEM.
        read_weights*: Reads weights from VMEM.
        read_activations*: Reads activations from VMEM.
        write_sums*: Writes sums to VMEM.
        work: The useful multiply-accumulates that began in one cycle, and their type.
    """

    weights: EnginePort
    matmul: EnginePort
    drain: EnginePort
    work: View

    def __init__(self, geometry: Geometry, *, mxus: int, ports: int, vmem_rows: int) -> None:
        self._geometry, self._mxus, self._ports, self._vmem_rows = geometry, mxus, ports, vmem_rows
        row_bytes = geometry.port_bytes
        super().__init__(
            {
                "weights": In(engine_port(weights_command(geometry, mxus, ports))),
                "matmul": In(engine_port(tiles_command(geometry, mxus, ports))),
                "drain": In(engine_port(drain_command(geometry, mxus, ports))),
                **several("read_weights", Out(read_port(row_bytes)), ports * geometry.weight_rows),
                **several("read_activations", Out(read_port(row_bytes)), ports),
                **several("write_sums", Out(write_port(row_bytes)), ports),
                "work": Out(WORK),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, ports = self._geometry, range(self._ports)
        sizes = {"mxus": self._mxus, "ports": self._ports, "vmem_rows": self._vmem_rows}
        m.submodules.activation_feeder = activations = ActivationFeeder(g, **sizes)
        feeders = [WeightFeeder(g, **sizes) for _ in ports]
        drainers = [Drainer(g, **sizes) for _ in ports]
        for port in ports:
            m.submodules[f"weight_feeder{port}"] = Shared("weight_feeder", feeders[port])
            m.submodules[f"drainer{port}"] = Shared("drainer", drainers[port])
        connect(m, flipped(self.matmul), activations.engine)
        gang(m, "weights", self.weights, [x.engine for x in feeders], partial(self._weights, m))
        gang(m, "drain", self.drain, [x.engine for x in drainers], partial(self._sums, m))
        for name, users in (
            ("read_activations", activations.vmem),
            ("read_weights", [way for x in feeders for way in x.vmem]),
            ("write_sums", [x.vmem for x in drainers]),
        ):
            for user, outer in zip(users, ports_of(self, name), strict=True):
                connect(m, user, flipped(outer))
        m.d.comb += self.work.eq(activations.work)

        for index in range(self._mxus):
            mxu = mxu_of(g)
            m.submodules[f"mxu{index}"] = Shared("mxu", mxu)
            port, place = divmod(index, self._mxus // self._ports)
            connect(m, feeders[port].mxus[place], mxu.weights)
            connect(m, activations.mxus[index], mxu.activations)
            connect(m, drainers[port].drains[place], mxu.drains)
            connect(m, mxu.rows, drainers[port].rows[place])
            m.d.comb += activations.written[index].eq(mxu.done)
        return m

    def _columns(self, m: Module, command: View, port: int) -> tuple[Value, Value, Value]:
        """A port's team, its first column, and its last from there: below 0 if it has none."""
        width = self._mxus // self._ports * self._geometry.size
        places = [divmod(port, self._ports >> n) for n in range(self._ports.bit_length())]
        team = wire(m, f"team{port}", select(command.teams, [team for team, _ in places]))
        first = select(command.teams, [place * width for _, place in places])
        left = wire(m, f"columns_left{port}", command.last_column - first)
        return team, first, Mux(left < width, left, width - 1)

    def _weights(self, m: Module, command: View, part: View, port: int) -> Value:
        team, first, last = self._columns(m, command, port)
        element_bytes = self._geometry.by_column_bytes(command, lambda each: each)
        across = first * Mux(command.line_per_k, element_bytes, command.stride)
        m.d.comb += part.offset.eq(command.offset + team * command.team_stride + across)
        m.d.comb += assign(part, last_column=last, last_line=last)
        return last >= 0

    def _sums(self, m: Module, command: View, part: View, port: int) -> Value:
        team, first, last = self._columns(m, command, port)
        m.d.comb += part.offset.eq(command.offset + team * command.team_stride + 4 * first)
        m.d.comb += assign(
            part, last_column=last, last_row=command.last_row - team >> command.teams
        )
        return (last >= 0) & (command.last_row >= team)
