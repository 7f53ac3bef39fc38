"""``tpugen synth`` and ``tpugen board``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tpugen.arch.chip import Chip
from tpugen.cli.options import ChipName, ClockGates, Json, OutputFolder, Settings, Size, resolve
from tpugen.cli.output import print_json, print_table
from tpugen.flow.synthesis.targets import PARTS

if TYPE_CHECKING:
    from tpugen.flow.synthesis.implement import Implementation

_Output = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Where to copy logs and results.")
]


def synth(
    chip: ChipName,
    target: Annotated[str | None, Option(metavar="T", help="xc7, ecp5 or generic.")] = None,
    block: Annotated[str, Option(metavar="B", help="Takes one block, such as mxu.")] = "top",
    route: Annotated[bool, Option("--route", help="Routes on an ECP5-85F of speed 8.")] = False,
    part: Annotated[
        str | None, Option(metavar="P", help=f"Checks the fit: {', '.join(PARTS)}.")
    ] = None,
    liberty: Annotated[
        Path | None,
        Option(metavar="FILE", help="Maps generic gates to this cell library, and times them."),
    ] = None,
    area_only: Annotated[
        bool, Option("--area-only", help="Leaves out a library's timing, which needs OpenSTA.")
    ] = False,
    clock_gates: ClockGates = False,
    output: _Output = None,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Synthesises a chip with Yosys, and gives its area by block, and its timing if it can."""
    # Imported here, so that the other commands start without Amaranth.
    from tpugen.flow.synthesis.implement import implement

    resolved = resolve(chip, size, settings)
    options = {"block": block, "part": part, "routed": route, "liberty": liberty}
    options |= {"area_only": area_only, "clock_gates": clock_gates}
    _report(resolved, implement(resolved, target, output=output, **options), json)


def board(
    chip: ChipName,
    output: OutputFolder,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Builds a bitstream for the ULX3S, with block RAM as HBM and a UART to the host."""
    from tpugen.flow.synthesis.implement import implement_board

    resolved = resolve(chip, size, settings)
    _report(resolved, implement_board(resolved, output), json)


def _report(chip: Chip, found: "Implementation", json: bool) -> None:
    from tpugen.flow.cells.opensta import ACTIVITY

    synthesis, timed, part = found.synthesis, found.routed or found.timing, found.part
    totals = {resource: synthesis.total(resource) for resource in found.resources}
    if json:
        timing = {
            "fmax_mhz": timed and timed.fmax_mhz,
            "critical_path": timed and timed.critical_path,
            "power_watts": found.timing and found.timing.power_watts,
        }
        about = {
            "target": found.target.name,
            "part": part and part.name,
            "rtl_hash": found.rtl_hash,
        }
        print_json(chip, tools=found.tools, **about, **totals, **timing, blocks=synthesis.blocks)
        return
    rows = [
        *synthesis.blocks.items(),
        ("total", totals),
        *([(part.name, part.capacity)] if part else []),
    ]
    figures = [(name, *(f"{row.get(r, 0):>10,.0f}" for r in totals)) for name, row in rows]
    print_table([("block", *(resource.rjust(10) for resource in totals)), *figures])
    if timed:
        print(f"\nFmax {timed.fmax_mhz:.1f} MHz. The critical path, in ns:")
        print_table((f"{time:6.2f}", name) for time, name in timed.critical_path)
    if found.timing:
        print(
            f"\nPower {found.timing.power_watts:.4g} W at Fmax, if each net toggles in "
            f"{ACTIVITY:.0%} of cycles. RAMs, wires and the clock tree are left out."
        )
