"""``tpugen info`` and ``tpugen tools``."""

from textwrap import fill
from typing import Annotated, Any

from typer import Argument

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, dump_chip
from tpugen.arch.errors import unknown
from tpugen.arch.generations import (
    DIFFERENCES,
    LEGEND,
    comparison,
    describe_peaks,
    peak_tops,
    published_peak,
)
from tpugen.cli.options import Json, Settings, Size, resolve
from tpugen.cli.output import print_json, print_table
from tpugen.flow.tools import ON_DEMAND, RECIPES, require


def info(
    chip: Annotated[str | None, Argument(metavar="[CHIP]", help="A preset or a YAML file.")] = None,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Sets the presets beside the real chips, or prints one chip in full, as a chip file."""
    if chip is not None:
        resolved = resolve(chip, size, settings)
        if json:
            print_json(resolved, config_hash=resolved.config_hash, **_peaks(resolved))
        else:
            print(f"# Peak: {describe_peaks(resolved)} Top/s\n{dump_chip(resolved)}", end="")
        return
    chips = [resolve(name, size, settings) for name in PRESETS]
    if json:
        print_json(presets=[c.model_dump() | _peaks(c) for c in chips], differences=DIFFERENCES)
        return
    print_table(comparison(chips))
    print(f"\n{fill(LEGEND, 80)}\n\nWhere tpugen differs from the real chips:")
    for difference in DIFFERENCES:
        print(fill(difference, 80, initial_indent="- ", subsequent_indent="  "))


def _peaks(chip: Chip) -> dict[str, Any]:
    return {"peak_tops": peak_tops(chip), "published_peak_tops": published_peak(chip)}


def tools(
    names: Annotated[list[str] | None, Argument(metavar="[TOOL]...", help="Such as clang.")] = None,
    json: Json = False,
) -> None:
    """Installs the simulators and Yosys, or those named, into the user's cache, and lists them."""
    names = [name.strip().lower() for name in names or RECIPES if names or name not in ON_DEMAND]
    if strangers := [name for name in names if name not in RECIPES]:
        raise unknown("tool", strangers[0], RECIPES)
    found = [require(name) for name in names]
    if json:
        paths = {tool.name: str(tool.path) for tool in found}
        print_json(tools={tool.name: tool.version for tool in found}, paths=paths)
    else:
        print_table((tool.name, tool.version, tool.path) for tool in found)
