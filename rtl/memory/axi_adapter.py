"""Splits or narrows a core's HBM port to AXI4."""

from collections.abc import Sequence

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.logic import assign
from tpugen.rtl.memory.axi import Axi, axi4
from tpugen.rtl.memory.axi_reader import AxiReader
from tpugen.rtl.memory.axi_writer import AxiWriter
from tpugen.rtl.memory.bursts import AxiShape
from tpugen.rtl.memory.port import ReadPort, WritePort, read_port, write_port


class AxiAdapter(wiring.Component):
    """Carries a ``read`` and a ``write`` row port, each a row per cycle if the masters allow.

    Row 0 is at the AXI address ``base``, a multiple of 4 KiB. Bursts are incrementing, use ID 0 and
    stay within a page. To abandon a program, raise ``stop``, wait for ``idle`` and reset the
    adapter: every burst that had begun is then finished.

    Ports:
        read: The rows that its user reads.
        write: The rows that its user writes.
        axi: The AXI4 masters.
        base: The AXI address of row 0.
        stop: Lets no burst begin.
        idle: No burst is open.
    """

    read: ReadPort
    write: WritePort
    axi: Sequence[Axi]
    base: Signal
    stop: Signal
    idle: Signal

    def __init__(self, shape: AxiShape) -> None:
        self._shape = shape
        master = axi4(addr_width=shape.addr_width, data_width=shape.data_width)
        super().__init__(
            {
                "read": In(read_port(shape.row_bytes)),
                "write": In(write_port(shape.row_bytes)),
                "axi": Out(master).array(shape.ports),
                "base": In(shape.addr_width),
                "stop": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.reader = reader = AxiReader(self._shape)
        m.submodules.writer = writer = AxiWriter(self._shape)
        m.d.comb += self.idle.eq(reader.idle & writer.idle)
        for side, port in ((reader, self.read), (writer, self.write)):
            wiring.connect(m, wiring.flipped(port), side.port)
            m.d.comb += assign(side, base=self.base, stop=self.stop)
            for inner, outer in zip(side.axi, self.axi, strict=True):
                for name, member in inner.signature.members.items():
                    source, sink = (inner, outer) if member.flow is Out else (outer, inner)
                    m.d.comb += getattr(sink, name).eq(getattr(source, name))
        return m
