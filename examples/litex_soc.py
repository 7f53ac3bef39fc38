"""A LiteX SoC with a VexRiscv, SDRAM and a chip. Its firmware runs a quantised CNN from a bundle.

It runs in LiteX's simulator, or with --ulx3s builds a bitstream for that board.
"""

import argparse
import logging
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import networks
from litedram.init import get_sdram_phy_c_header
from litedram.modules import MT48LC16M16
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import CRG
from litex.build.sim.config import SimConfig
from litex.build.sim.platform import SimFinish, SimPlatform
from litex.soc.integration import export
from litex.soc.integration.common import get_mem_data
from litex.soc.integration.soc_core import SoCCore
from litex_boards.targets.radiona_ulx3s import BaseSoC
from litex_tools import build_firmware, build_on_fpga, build_simulator

import tpugen
from tpugen.litex import add_tpu

CHIP = Path(__file__).parent / "chips" / "ecp5-int8.yaml"
CLOCK_HZ, SDRAM_BITS = 50_000_000, 16  # the ULX3S's
IMAGES = 16
_CORE = {"cpu_type": "vexriscv", "integrated_rom_size": 64 << 10, "integrated_sram_size": 4 << 10}


def simulated_soc() -> Any:
    """The board's SDRAM, as LiteDRAM's model of it."""
    widths = {"valid": 1, "ready": 1, "data": 8}
    serial = [Subsignal(f"{x}_{n}", Pins(w)) for x in ("source", "sink") for n, w in widths.items()]
    platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1)), ("serial", 0, *serial)])
    soc: Any = SoCCore(platform, CLOCK_HZ, uart_name="sim", **_CORE)
    soc.crg, soc.finish = CRG(platform.request("sys_clk")), SimFinish()
    sdram = MT48LC16M16(CLOCK_HZ, "1:1")
    soc.sdrphy = SDRAMPHYModel(sdram, data_width=SDRAM_BITS, clk_freq=CLOCK_HZ)
    soc.add_sdram("sdram", phy=soc.sdrphy, module=sdram, l2_cache_size=0)
    soc.add_config("BIOS_NO_DELAYS")
    return soc


def write_headers(soc: Any, folder: Path) -> None:
    """As LiteX's Builder would, but that also wants a GCC and a C library for its BIOS."""
    memory, origin = soc.sdram.controller.settings, soc.mem_regions["csr"].origin
    soc.tpu.write_driver(folder)
    for name, text in {
        "mem.h": export.get_mem_header(soc.mem_regions),
        "soc.h": export.get_soc_header(soc.constants),
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, origin),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
        "sdram_phy.h": get_sdram_phy_c_header(memory.phy, memory.timing, memory.geom),
    }.items():
        (folder / name).write_text(text)


def simulate(soc: Any, folder: Path) -> int:
    """Prints what the firmware does, and gives the cycles that the chip took."""
    config = SimConfig(default_clk="sys_clk", default_clk_freq=CLOCK_HZ)
    config.add_module("serial2console", "serial")
    soc.build(
        build_dir=str(folder),
        build_name="sim",
        sim_config=config,
        opt_level="O1",
        jobs=2,
        run=False,
    )
    environment = build_simulator(folder)
    # Its console reads the standard input, which must be something that can be waited on.
    with subprocess.Popen(
        ["obj_dir/Vsim"], cwd=folder, env=environment, text=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE,
    ) as simulator:  # fmt: skip
        said = [line for line in simulator.stdout or () if line[0].isalpha()]
    print(text := "".join(said), end="")
    if not (cycles := re.search(r"passed\ncycles +(\d+)", text)):
        raise tpugen.MismatchError("the SoC did not pass its self-test")
    return int(cycles[1])


def throttled_cycles(chip: tpugen.Chip, bundle: Path) -> int:
    """On tpugen's own simulator, whose HBM then moves as many bytes a cycle as the SDRAM can."""
    speed = {"clock_ghz": CLOCK_HZ / 1e9, "hbm_gbps": CLOCK_HZ / 1e9 * SDRAM_BITS / 8}
    with tpugen.Device(chip, overrides=speed, hbm=tpugen.SimulatedHbm(throttle=True)) as device:
        device.load(bundle).run({"images": networks.digit_images(IMAGES)[0]})
    return device.stats.cycles or 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip", nargs="?", default=CHIP, help="a chip file, or a preset")
    parser.add_argument("--ulx3s", action="store_true", help="builds for the board with an 85F")
    parser.add_argument("-o", "--output", type=Path, default=Path("build", "soc"))
    options = parser.parse_args()
    logging.disable(logging.INFO)
    chip, folder = tpugen.load_chip(options.chip), options.output.absolute()

    images, labels = networks.digit_images(IMAGES)
    model = tpugen.Device(chip, backend="model").compile(networks.digit_cnn(), {"images": images})
    model.save(folder / "bundle")
    soc: Any = (
        BaseSoC("LFE5U-85F", sys_clk_freq=CLOCK_HZ, l2_size=0, **_CORE)
        if options.ulx3s
        else simulated_soc()
    )
    add_tpu(soc, chip)
    soc.finalize()
    write_headers(soc, folder / "generated")
    soc.init_rom("rom", get_mem_data(str(build_firmware(folder)), endianness="little"))

    if options.ulx3s:
        soc.build(
            build_dir=str(folder / "ulx3s"),
            build_name="soc",
            run=False,
            nowidelut=True,
            abc9=True,
            timingstrict=True,
        )
        print(f"bitstream   {build_on_fpga(folder / 'ulx3s')}")
    else:
        cycles, ours = simulate(soc, folder / "sim"), throttled_cycles(chip, folder / "bundle")
        print("labels     ", *labels)
        print(
            f"throttled   {ours} cycles on tpugen's simulator; the SoC takes {cycles / ours:.2f}x"
        )


if __name__ == "__main__":
    try:
        main()
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
