"""Writes the module that takes a grid's place, and calls its loop through DPI."""

from tpugen.flow.fast.loop import step_ports
from tpugen.flow.fast.machine import Machine
from tpugen.flow.verilog.library import GridPlan


def write_stand_in(plan: GridPlan, machine: Machine) -> str:
    """It has the grid's name and ports, and its outputs change at the same edges."""
    inputs, outputs = step_ports(plan)
    counts = {port: plan.rows for pair in plan.joins.across for port in pair}
    counts |= {port: plan.columns for pair in plan.joins.down for port in pair}
    widths = {**machine.inputs, **machine.outputs}

    def declared(kind: str, ports: list[str], suffix: str = "") -> list[str]:
        return [f"{kind} [{widths[x] * counts.get(x, 1) - 1}:0] {x}{suffix}" for x in ports]

    name, results = plan.module, [f"{port}_next" for port in outputs]
    ports = ["input clk", *declared("input", inputs), *declared("output reg", outputs)]
    given, taken = declared("input bit", inputs), declared("output bit", outputs)
    lines = [
        f"module {name} ({', '.join(ports)});",
        f'  import "DPI-C" function chandle {name}_open({", ".join(taken)});',
        f'  import "DPI-C" function void {name}_step(chandle grid, {", ".join(given + taken)});',
        f'  import "DPI-C" function void {name}_close(chandle grid);',
        "  chandle grid;",
        f"  initial grid = {name}_open({', '.join(outputs)});",
        f"  final {name}_close(grid);",
        "  always @(posedge clk)",
        f"    if ({machine.gate or 1}) begin : edge_",
        *(f"      {line};" for line in declared("bit", inputs, "_now")),
        *(f"      {line};" for line in declared("bit", outputs, "_next")),
        # As an argument, a concatenation would be built piece by piece, in quadratic time.
        *(f"      {port}_now = {port};" for port in inputs),
        f"      {name}_step({', '.join(['grid', *(f'{x}_now' for x in inputs), *results])});",
        *(f"      {port} <= {port}_next;" for port in outputs),
        "    end",
        "endmodule",
    ]
    return "".join(f"{line}\n" for line in lines)
