"""Stands in for a design's pins, so that it can be routed alone."""

from amaranth.lib.wiring import In

from tpugen.arch.chip import Chip
from tpugen.flow.verilog.library import as_exported
from tpugen.rtl.blocks import BLOCKS
from tpugen.rtl.common.ports import flat_ports

PACKAGE = "CABGA381"
PINS = "".join(
    f'LOCATE COMP "{port}" SITE "{site}";\n'
    for port, site in {"clk": "G2", "serial_in": "M1", "serial_out": "L4"}.items()
)


def surround(chip: Chip, block: str, module: str) -> tuple[str, str]:
    """A wrapper of three pins, which drives every input of ``module`` and reads every output.

    A chip has more ports than the part has pins. Out of context, nextpnr would do without pins too,
    but would send the clock over ordinary wires.
    """
    ports = flat_ports(as_exported(BLOCKS[block](chip)))
    joins = [".aclk(clk)"] if ports.pop("aclk", None) else [".clk(clk)", ".rst(inputs[0])"]
    widths = {"inputs": 1, "outputs": 0}
    for name, (flow, value) in ports.items():
        side = "inputs" if flow is In else "outputs"
        joins += [f".{name}({side}[{widths[side]} +: {len(value)}])"] * bool(len(value))
        widths[side] += len(value)
    text = f"""
        module pins(input clk, input serial_in, output serial_out);
          reg [{widths["inputs"] - 1}:0] inputs;
          wire [{widths["outputs"] - 1}:0] outputs;
          reg [{widths["outputs"] - 1}:0] signature;
          always @(posedge clk) inputs <= inputs << 1 | serial_in;
          always @(posedge clk) signature <= signature << 1 ^ outputs;
          assign serial_out = signature[{widths["outputs"] - 1}];
          {module} chip({", ".join(joins)});
        endmodule
    """
    return "pins", text
