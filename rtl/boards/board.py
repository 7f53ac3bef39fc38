"""A chip with all that it needs to run on an FPGA, but the clock."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.arch.board import check_board
from tpugen.arch.chip import Chip
from tpugen.rtl.boards.axi_ram import AxiRam
from tpugen.rtl.boards.bridge import Bridge
from tpugen.rtl.chip import Top
from tpugen.rtl.common.sharing import Shared


class Board(wiring.Component):
    """The host reaches the chip's registers and its HBM, in block RAM, over ``rx`` and ``tx``.

    Ports:
        rx: The serial line from the host.
        tx: The serial line to the host.
        irq: The chip's interrupt, for a lamp.
    """

    rx: In(1)
    tx: Out(1)
    irq: Out(1)

    def __init__(self, chip: Chip) -> None:
        check_board(chip)
        self._chip = chip
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi = self._chip.axi
        top = Top(self._chip)
        m.submodules.top = Shared("top", top)
        m.submodules.bridge = bridge = Bridge()
        m.submodules.hbm = hbm = AxiRam(
            capacity=self._chip.hbm, addr_width=axi.addr_width, data_width=axi.data_width
        )
        connect(m, bridge.axil, top.s_axil)
        connect(m, bridge.hbm, hbm.host)
        connect(m, getattr(top, self._chip.axi_masters[0]), hbm.axi)
        m.d.comb += [bridge.rx.eq(self.rx), self.tx.eq(bridge.tx), self.irq.eq(top.irq)]
        return m
