"""``tpugen plan``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpugen.arch.errors import InputError
from tpugen.arch.planner import plan_slice
from tpugen.arch.units import parse_integer
from tpugen.cli.options import ChipName, Json, Settings, resolve
from tpugen.cli.output import print_json, print_table


def plan(
    chip: ChipName,
    shape: Annotated[str, Argument(metavar="SHAPE", help="The slice, such as 4x4x8.")],
    topology: Annotated[str, Option(metavar="KIND", help="torus, mesh or twisted.")] = "torus",
    failed: Annotated[
        list[str] | None, Option(metavar="CUBES", help="Cubes to leave out, such as 3,17.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Where to write the plan.")
    ] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Carves a slice out of a pod of cubes, and checks that its routes cannot deadlock."""
    resolved, numbers = resolve(chip, None, settings), " ".join(failed or []).replace(",", " ")
    try:
        cubes = [parse_integer(number) for number in numbers.split()]
    except ValueError:
        raise InputError(f"--failed takes numbers of cubes, not {numbers!r}") from None
    found = plan_slice(resolved, shape, topology, failed=cubes)
    if output is not None:
        found.save(output)
    switches, used = found.switches or {}, sorted(set(found.cubes))
    circuits = sum(map(len, switches.values()))
    if json:
        figures = {"chips": found.topology.chips, "cubes": used, "circuits": circuits}
        print_json(resolved, shape=found.topology.extents, topology=found.topology.kind, **figures)
        return
    rows = [
        ("slice", f"{found.topology}: {found.topology.chips:,} chips"),
        ("cubes", f"{len(used):,}, from {used[0]} to {used[-1]}"),
        ("circuits", f"{circuits:,}, on {len(switches)} switches"),
        ("routes", "free of cyclic dependencies"),
    ]
    print_table(rows + [("written to", output)] * (output is not None))
