"""``tpugen info`` and ``tpugen tools``."""

from typing import Annotated

from typer import Argument

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, dump_chip
from tpugen.arch.units import format_bytes
from tpugen.cli.options import Json, Settings, Size, resolve
from tpugen.cli.output import print_json, print_table
from tpugen.flow.tools import RECIPES, require


def info(
    chip: Annotated[str | None, Argument(metavar="[CHIP]", help="A preset or a YAML file.")] = None,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Lists the presets, or prints one chip in full, as a chip file."""
    if chip is not None:
        resolved = resolve(chip, size, settings)
        if json:
            print_json(resolved, peak_tops=_peak_tops(resolved), config_hash=resolved.config_hash)
        else:
            print(f"# Peak: {_peaks(resolved)} Top/s\n{dump_chip(resolved)}", end="")
        return
    chips = [resolve(name, size, settings) for name in PRESETS]
    if json:
        print_json(presets=[c.model_dump() | {"peak_tops": _peak_tops(c)} for c in chips])
        return
    heading = ("chip", "array", "cores", "MXUs/core", "VMEM/core", "HBM", "GHz", "peak Top/s")
    print_table([heading, *map(_summary, chips)])


def _summary(chip: Chip) -> tuple[object, ...]:
    array, memories = f"{chip.size}x{chip.size}", map(format_bytes, (chip.vmem, chip.hbm))
    return chip.name, array, chip.cores, chip.mxus, *memories, chip.clock_ghz, _peaks(chip)


def _peak_tops(chip: Chip) -> dict[str, float]:
    return {f.name: 2 * chip.peak_macs(f) * chip.clock_ghz / 1000 for f in chip.rates}


def _peaks(chip: Chip) -> str:
    return ", ".join(f"{name} {tops:.4g}" for name, tops in _peak_tops(chip).items())


def tools(json: Json = False) -> None:
    """Installs the simulators and Yosys into the user's cache, and lists them."""
    found = [require(name) for name in RECIPES]
    if json:
        paths = {tool.name: str(tool.path) for tool in found}
        print_json(tools={tool.name: tool.version for tool in found}, paths=paths)
    else:
        print_table((tool.name, tool.version, tool.path) for tool in found)
