"""``tpugen generate``."""

from typing import Annotated

from typer import Option

from tpugen.cli.options import ChipName, ClockGates, Json, OutputFolder, Settings, Size, resolve
from tpugen.cli.output import print_json


def generate(
    chip: ChipName,
    output: OutputFolder,
    block: Annotated[str, Option(metavar="B", help="Exports one block, such as mxu.")] = "top",
    name: Annotated[str, Option(metavar="PREFIX", help="Starts every module and macro.")] = "tpu",
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
    no_init: Annotated[
        bool, Option("--no-init", help="Leaves out the registers' initial values, for an ASIC.")
    ] = False,
    clock_gates: ClockGates = False,
) -> None:
    """Writes Verilog, files.f, lint waivers, the C header, the chip file and a FuseSoC core."""
    # Imported here, so that the other commands start without Amaranth.
    from tpugen.flow.export import export_to

    resolved = resolve(chip, size, settings)
    design = export_to(
        output, resolved, block, name, initialise=not no_init, clock_gates=clock_gates
    )
    if json:
        files = [path.name for path in design.files]
        print_json(resolved, top=design.top, files=files, rtl_hash=design.rtl_hash)
    else:
        print(f"{design.top}: {len(design.sources)} modules, listed in {output / 'files.f'}")
