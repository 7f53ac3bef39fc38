"""What Vivado needs beside the Verilog: attributes on the top's ports, and two Tcl scripts."""

import re
from importlib import resources
from string import Template

from tpugen.arch.chip import Chip
from tpugen.flow.generated import heading

_HP_PORTS = 4


def with_interfaces(top: str, chip: Chip) -> str:
    """The top module's text, with the interface that each port belongs to."""
    buses = ["s_axil", *chip.axi_masters]
    signals = {
        "aclk": (
            "clock:1.0 aclk CLK",
            f"ASSOCIATED_BUSIF {':'.join(buses)}, ASSOCIATED_RESET aresetn",
        ),
        "aresetn": ("reset:1.0 aresetn RST", "POLARITY ACTIVE_LOW"),
        "irq": ("interrupt:1.0 irq INTERRUPT", "SENSITIVITY LEVEL_HIGH"),
    }
    attributes = {name: (f"signal:{info}", values) for name, (info, values) in signals.items()}
    master = f"PROTOCOL AXI4, MAX_BURST_LENGTH {chip.axi.max_burst}, SUPPORTS_NARROW_BURST 0"
    master += ", NUM_READ_OUTSTANDING 16, NUM_WRITE_OUTSTANDING 16"
    for bus in buses:
        for signal in re.findall(rf"(?m)^    (?:in|out)put .*\b{bus}_(\w+)", top):
            values = ("PROTOCOL AXI4LITE" if bus == "s_axil" else master) * (signal == "awaddr")
            attributes[f"{bus}_{signal}"] = f"interface:aximm:1.0 {bus} {signal.upper()}", values

    def declared(port: re.Match[str]) -> str:
        info, values = attributes.get(port[1], ("", ""))
        lines = [f'    (* X_INTERFACE_INFO = "xilinx.com:{info}" *)'] * bool(info)
        lines += [f'    (* X_INTERFACE_PARAMETER = "{values}" *)'] * bool(values)
        return "\n".join([*lines, port[0]])

    return re.sub(r"(?m)^    (?:in|out)put .* (\w+),?$", declared, top)


class _Script(Template):
    delimiter = "@"


def scripts(chip: Chip, prefix: str) -> dict[str, str]:
    """By file name. There is a block design if a Zynq-7000 has an HP port for each master."""
    suits_zynq = len(chip.axi_masters) <= _HP_PORTS and not chip.links and chip.axi.addr_width >= 30
    values = {"prefix": prefix, "masters": " ".join(chip.axi_masters)}
    files = {}
    for name in ("package.tcl", "zynq.tcl")[: 1 + suits_zynq]:
        script = _Script(resources.files("tpugen.flow").joinpath(name).read_text())
        files[f"{prefix}_{name}"] = heading("#") + script.substitute(values)
    return files
