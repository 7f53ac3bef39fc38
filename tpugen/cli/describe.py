"""``tpugen info`` and ``tpugen tools``."""

from textwrap import fill
from typing import Annotated, Any

from typer import Argument, Option

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, dump_chip
from tpugen.arch.errors import InputError, unknown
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
from tpugen.flow import cache_upkeep
from tpugen.flow.cache import cache_root
from tpugen.flow.tools import ON_DEMAND, RECIPES, require

_UNUSED_DAYS = 30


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
    cache: Annotated[bool, Option("--cache", help="Only shows what the cache holds.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Removes what is damaged or long unused from the cache.")
    ] = False,
    days: Annotated[
        int | None,
        Option(min=0, max=36500, help=f"What is long. Default: {_UNUSED_DAYS}; 0 removes all."),
    ] = None,
    json: Json = False,
) -> None:
    """Installs the simulators and Yosys, or the tools named. Lists them, and the cache."""
    if names and (cache or prune):
        raise InputError("--cache and --prune take no tools")
    if days is not None and not prune:
        raise InputError("--days goes with --prune")
    usual = [] if cache or prune else [name for name in RECIPES if name not in ON_DEMAND]
    names = [name.strip().lower() for name in names or usual]
    if strangers := [name for name in names if name not in RECIPES]:
        raise unknown("tool", strangers[0], RECIPES)
    found = [require(name) for name in names]
    freed = cache_upkeep.prune(_UNUSED_DAYS if days is None else days) if prune else None
    held = cache_upkeep.usage()
    if json:
        return print_json(
            tools={tool.name: tool.version for tool in found},
            paths={tool.name: str(tool.path) for tool in found},
            cache={"path": str(cache_root()), "kinds": {n: x._asdict() for n, x in held.items()}},
            pruned=freed and freed._asdict(),
        )
    print_table((tool.name, tool.version, tool.path) for tool in found)
    print("\n" * bool(found) + f"The cache is {cache_root()}.")
    rows = held | ({"pruned": freed} if freed else {})
    print_table(
        (n, f"{x.entries:6,} entries", f"{x.bytes / 2**20:9,.1f} MiB") for n, x in rows.items()
    )
