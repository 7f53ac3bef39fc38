"""The whole chip."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.chip import CMEM_BANKS, Chip
from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError
from tpugen.arch.registers import REGISTER_ADDRESS_BITS, identity_of
from tpugen.rtl.common.logic import all_of, assign, delayed
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.core import Core
from tpugen.rtl.host.controller import Controller
from tpugen.rtl.ici.unit import Ici, cable_ports
from tpugen.rtl.memory.axi import Axi, axi4, axi4_lite
from tpugen.rtl.memory.axi_adapter import AxiAdapter
from tpugen.rtl.memory.bursts import AxiShape
from tpugen.rtl.memory.port import ReadPort, WritePort
from tpugen.rtl.memory.vmem import Vmem
from tpugen.rtl.sparsecore.unit import SparseUnit


def axi_shape(chip: Chip) -> AxiShape:
    return AxiShape(row_bytes=chip.port_bytes, **chip.axi.model_dump())


def controller(chip: Chip) -> Controller:
    return Controller(
        cores=chip.cores,
        hbm_channels=chip.hbm_channels,
        queues=chip.queues,
        formats=chip.rates,
        counters=chip.counters,
        sparse=chip.sparse if chip.sparsecores else None,
        ici=chip.ici if chip.links else None,
        identity=identity_of(chip),
    )


def sparse_unit(chip: Chip) -> SparseUnit:
    return SparseUnit(chip.sparse, cores=chip.cores)


def interconnect(chip: Chip) -> Ici:
    return Ici(chip.ici, cores=chip.cores)


def shared_memory(chip: Chip) -> Vmem:
    """CMEM is built as VMEM is, with a read port and a write port for each core."""
    if not chip.cmem:
        raise InputError(f"chip {chip.name} has no CMEM; pick v4, or set cmem")
    rows, cores = chip.cmem // chip.port_bytes, chip.cores
    return Vmem(
        row_bytes=chip.port_bytes, rows=rows, banks=CMEM_BANKS, readers=cores, writers=cores
    )


class Top(wiring.Component):
    """The cores and the SparseCores with their AXI masters, CMEM, ICI, and the host's controller.

    A host loads a program into HBM, starts it through the registers, and waits for ``irq``.

    Ports:
        irq: High from the end of a program until the host acknowledges it.
        s_axil: The host's AXI4-Lite port to the registers.
        m*_axi: An AXI4 master to HBM. Each core in turn has ``axi.ports`` of them, then each
            SparseCore, and then each core's second channel.
        ici*_tx: The wire to the chip beyond this link.
        ici*_rx: The wire from the chip beyond this link.
    """

    irq: Signal
    s_axil: Axi

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        master = axi4(addr_width=chip.axi.addr_width, data_width=chip.axi.data_width)
        super().__init__(
            {
                "irq": Out(1),
                "s_axil": In(axi4_lite(addr_width=REGISTER_ADDRESS_BITS)),
                **{name: Out(master) for name in chip.axi_masters},
                **(cable_ports(chip.ici) if chip.links else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip = self._chip
        host = controller(chip)
        m.submodules.controller = Shared("controller", host)
        connect(m, flipped(self.s_axil), host.s_axil)
        m.d.comb += self.irq.eq(host.irq)

        cores = [Core(chip) for _ in range(chip.cores)]
        for index, core in enumerate(cores):
            m.submodules[f"core{index}"] = Shared("core", core, clear=~host.running)
            m.d.comb += assign(core, launch=host.launch, core_id=index, hbm_limit=host.hbm_limit)
            m.d.comb += [host.status[index].eq(core.status), host.events[index].eq(core.events)]
        ports = [core.hbm_ports[0] for core in cores]
        if chip.sparsecores:
            sparse = sparse_unit(chip)
            m.submodules.sparse_unit = Shared("sparse_unit", sparse, clear=~host.running)
            m.d.comb += assign(host, sparse_events=sparse.events, fault_value=sparse.fault_value)
            m.d.comb += sparse.hbm_limit.eq(host.hbm_limit)
            for core, engine in zip(cores, sparse.engines, strict=True):
                connect(m, core.sparse, engine)
            ports += zip(sparse.hbm_reads, sparse.hbm_writes, strict=True)
        ports += [pair for core in cores for pair in core.hbm_ports[1:]]
        self._reach_hbm(m, host, ports)

        if Queue.SIGNAL in chip.queues:
            signals = delayed(m, "signals", Cat(core.signalled for core in cores), reset=True)
            m.d.comb += [core.signals.eq(signals) for core in cores]
        if chip.cmem:
            cmem = shared_memory(chip)
            m.submodules.cmem = Shared("cmem", cmem, clear=~host.running)
            for core, read, write in zip(cores, cmem.reads, cmem.writes, strict=True):
                connect(m, core.cmem_read, read)
                connect(m, core.cmem_write, write)
        if chip.links:
            self._reach_the_pod(m, host, cores)
        return m

    def _reach_the_pod(self, m: Module, host: Controller, cores: list[Core]) -> None:
        ici = interconnect(self._chip)
        m.submodules.ici = Shared("ici", ici, clear=host.unlinked)
        connect(m, host.ici, ici.control)
        for name in cable_ports(self._chip.ici):
            connect(m, getattr(ici, name), flipped(getattr(self, name)))
        for core, outbound, inbound in zip(cores, ici.outbound, ici.inbound, strict=True):
            m.d.comb += core.pod.eq(host.ici.pod)
            connect(m, core.outbound, outbound)
            connect(m, inbound, core.inbound)

    def _reach_hbm(
        self, m: Module, host: Controller, ports: list[tuple[ReadPort, WritePort]]
    ) -> None:
        masters, idle = iter(self._chip.axi_masters), []
        for index, (read, write) in enumerate(ports):
            adapter = AxiAdapter(axi_shape(self._chip))
            m.submodules[f"axi_adapter{index}"] = Shared("axi_adapter", adapter, clear=~host.busy)
            m.d.comb += assign(adapter, base=host.hbm_base, stop=~host.running)
            connect(m, read, adapter.read)
            connect(m, write, adapter.write)
            for port in adapter.axi:
                connect(m, port, flipped(getattr(self, next(masters))))
            idle.append(adapter.idle)
        m.d.comb += host.bus_idle.eq(all_of(idle))
