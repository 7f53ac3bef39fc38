"""A chip with all that it needs to run on an FPGA, but the clock."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.arch.board import check_board
from tpugen.arch.chip import Chip
from tpugen.rtl.boards.axi_ram import AxiRam
from tpugen.rtl.boards.bridge import Bridge
from tpugen.rtl.chip import Top
from tpugen.rtl.common.library import instance


class Board(wiring.Component):
    """The host reaches the chip's registers and its HBM, in block RAM, over ``rx`` and ``tx``."""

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
        m.submodules.top = top = instance("top", Top(self._chip))
        m.submodules.bridge = bridge = Bridge()
        m.submodules.hbm = hbm = AxiRam(
            capacity=self._chip.hbm, addr_width=axi.addr_width, data_width=axi.data_width
        )
        connect(m, bridge.axil, top.s_axil)
        connect(m, bridge.hbm, hbm.host)
        connect(m, top.m00_axi, hbm.axi)
        m.d.comb += [bridge.rx.eq(self.rx), self.tx.eq(bridge.tx), self.irq.eq(top.irq)]
        return m
