"""The whole chip."""

from typing import Any

from amaranth import Cat, ClockDomain, ClockSignal, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.chip import CMEM_BANKS, Chip
from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError
from tpugen.arch.registers import REGISTER_ADDRESS_BITS
from tpugen.rtl.common.library import instance
from tpugen.rtl.common.logic import all_of, assign, delayed
from tpugen.rtl.core import Core
from tpugen.rtl.host.controller import Controller
from tpugen.rtl.memory.axi import axi4, axi4_lite
from tpugen.rtl.memory.axi_adapter import AxiAdapter
from tpugen.rtl.memory.bursts import AxiShape
from tpugen.rtl.memory.vmem import Vmem


def axi_shape(chip: Chip) -> AxiShape:
    return AxiShape(row_bytes=chip.row_bytes, **chip.axi.model_dump())


def controller(chip: Chip) -> Controller:
    return Controller(
        cores=chip.cores, queues=chip.queues, formats=chip.rates, config_hash=chip.config_hash
    )


def shared_memory(chip: Chip) -> Vmem:
    """CMEM is built as VMEM is, with a read port and a write port for each core."""
    if not chip.cmem:
        raise InputError(f"chip {chip.name} has no CMEM; pick v4, or set cmem")
    rows, cores = chip.cmem // chip.row_bytes, chip.cores
    return Vmem(row_bytes=chip.row_bytes, rows=rows, banks=CMEM_BANKS, readers=cores, writers=cores)


class Top(wiring.Component):
    """The cores, each with its AXI masters, their CMEM, and the host's controller.

    ``aresetn`` is synchronous. Core *c* owns the ``axi.ports`` masters from *c* * ``axi.ports`` on.
    """

    aclk: Signal
    aresetn: Signal
    irq: Signal
    s_axil: Any

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        master = axi4(addr_width=chip.axi.addr_width, data_width=chip.axi.data_width)
        super().__init__(
            {
                "aclk": In(1),
                "aresetn": In(1),
                "irq": Out(1),
                "s_axil": In(axi4_lite(addr_width=REGISTER_ADDRESS_BITS)),
                **{name: Out(master) for name in chip.axi_masters},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip = self._chip
        m.domains.sync = ClockDomain()
        m.d.comb += [ClockSignal().eq(self.aclk), ResetSignal().eq(~self.aresetn)]

        m.submodules.controller = host = instance("controller", controller(chip))
        connect(m, flipped(self.s_axil), host.s_axil)
        m.d.comb += self.irq.eq(host.irq)

        core_block, adapter_block = Core(chip), AxiAdapter(axi_shape(chip))
        masters, cores, idle = iter(chip.axi_masters), [], []
        for index in range(chip.cores):
            core = instance("core", core_block, clear=~host.running)
            adapter = instance("axi_adapter", adapter_block, clear=~host.busy)
            m.submodules[f"core{index}"], m.submodules[f"axi_adapter{index}"] = core, adapter
            m.d.comb += assign(core, launch=host.launch, core_id=index, hbm_limit=host.hbm_limit)
            m.d.comb += [host.status[index].eq(core.status), host.events[index].eq(core.events)]
            m.d.comb += assign(adapter, base=host.hbm_base, stop=~host.running)
            connect(m, core.hbm_read, adapter.read)
            connect(m, core.hbm_write, adapter.write)
            for port in adapter.axi:
                connect(m, port, flipped(getattr(self, next(masters))))
            cores.append(core)
            idle.append(adapter.idle)
        m.d.comb += host.bus_idle.eq(all_of(idle))

        if Queue.SIGNAL in chip.queues:
            signals = delayed(m, "signals", Cat(core.signalled for core in cores), reset=True)
            m.d.comb += [core.signals.eq(signals) for core in cores]
        if chip.cmem:
            m.submodules.cmem = cmem = instance("cmem", shared_memory(chip), clear=~host.running)
            for core, read, write in zip(cores, cmem.reads, cmem.writes, strict=True):
                connect(m, core.cmem_read, read)
                connect(m, core.cmem_write, write)
        return m
