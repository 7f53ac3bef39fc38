"""Adds a chip to a LiteX SoC. It needs the extra ``litex``."""

from importlib import resources
from pathlib import Path
from typing import Any

from amaranth.lib.wiring import In

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.errors import InputError, ToolError
from tpugen.arch.registers import REGISTER_ADDRESS_BITS
from tpugen.flow.export import export
from tpugen.flow.generated import BANNER, has_banner, write_generated
from tpugen.rtl.memory.axi import axi4, axi4_lite
from tpugen.runtime.host.bundles import driver_files

try:
    from litedram.frontend.axi import LiteDRAMAXI2Native
    from litex.gen import LiteXModule
    from litex.soc.integration.soc import SoCRegion
    from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
    from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
    from migen import ClockSignal, Instance, ResetSignal
except ImportError as error:
    raise ToolError(f"tpugen.litex needs {error.name}; install tpugen[litex]") from None

__all__ = ["Tpu", "add_tpu"]

_GLUE = "tpugen_litex.h"


def add_tpu(soc: Any, chip: ChipSpec) -> "Tpu":
    """Adds ``soc.tpu``, after ``soc.add_sdram``. It runs on the ``sys`` clock.

    Its registers are the uncached region ``tpu_regs``. Each of its AXI masters gets a LiteDRAM
    port of its own, and sees main RAM where the CPU does. LiteX's ``Builder`` puts the C driver
    beside the generated headers.
    """
    chip = load_chip(chip)
    if chip.links:
        raise InputError(f"a SoC has nothing for the ICI links of {chip.name}; set links to 0")
    if not hasattr(soc, "sdram") or "main_ram" not in soc.bus.regions:
        raise InputError("the chip's HBM is the SoC's SDRAM; call add_sdram before add_tpu")
    if hasattr(soc, "tpu"):
        raise InputError("the SoC already has a TPU")
    ram = soc.bus.regions["main_ram"]
    if (bits := (ram.origin + ram.size - 1).bit_length()) > chip.axi.addr_width:
        raise InputError(f"to reach main RAM, axi.addr_width must be {bits} or more")

    soc.tpu = tpu = Tpu(soc, chip)
    region = SoCRegion(size=1 << REGISTER_ADDRESS_BITS, cached=False)
    soc.bus.add_slave("tpu_regs", tpu.registers, region)
    for master in tpu.masters:
        port = soc.sdram.crossbar.get_port(data_width=chip.axi.data_width)
        soc.submodules += LiteDRAMAXI2Native(master, port, base_address=ram.origin)
    if soc.irq.enabled:
        soc.irq.add("tpu", use_loc_if_exists=True)
    return tpu


class Tpu(LiteXModule):
    """The exported Verilog, with LiteX's interfaces: ``registers``, ``masters`` and ``ev``."""

    def __init__(self, soc: Any, chip: Chip) -> None:
        self.chip, self._builder = chip, lambda: getattr(soc, "builder", None)
        design, widths = export(chip), chip.axi.model_dump(include={"addr_width", "data_width"})
        for source in design.sources:
            soc.platform.add_source(str(source))

        self.ev = EventManager()
        self.ev.done = EventSourceLevel(description="A program has ended.")
        self.ev.finalize()
        self.registers = AXILiteInterface()
        self.masters = [
            AXIInterface(chip.axi.data_width, chip.axi.addr_width) for _ in chip.axi_masters
        ]
        ports = _ports("s_axil", axi4_lite(addr_width=REGISTER_ADDRESS_BITS).flip(), self.registers)
        for name, master in zip(chip.axi_masters, self.masters, strict=True):
            ports |= _ports(name, axi4(**widths), master)
        clock = {"i_aclk": ClockSignal(), "i_aresetn": ~ResetSignal()}
        self.top = Instance(design.top, **clock, o_irq=self.ev.done.trigger, **ports)

    def write_driver(self, folder: str | Path) -> None:
        """Writes the C driver, ``tpu.h``, and ``tpugen_litex.h``, which joins them to the SoC."""
        glue = resources.files("tpugen.runtime.host").joinpath(_GLUE).read_text()
        files = driver_files(self.chip) | {_GLUE: f"/* {BANNER} */\n{glue}".encode()}
        write_generated(Path(folder), self.chip, files, has_banner)

    def do_finalize(self) -> None:
        if builder := self._builder():
            self.write_driver(builder.generated_dir)


def _ports(prefix: str, signature: Any, bus: Any) -> dict[str, Any]:
    """An Instance's arguments. LiteX has ``awaddr`` as ``aw.addr``, and AXI4-Lite with no prot."""
    ports = {}
    for name, member in signature.members.items():
        split = 2 if name.startswith("a") else 1
        signal = getattr(getattr(bus, name[:split]), name[split:], None)
        way = "i" if member.flow is In else "o"
        ports[f"{way}_{prefix}_{name}"] = 0 if signal is None else signal[: member.shape]
    return ports
