"""Compiles each grid of an export into one vectorised loop, for Verilator to call.

``netlist`` reads the exported cell through Yosys. ``cells`` and ``logic`` turn its gates into the
32-bit operations of ``words``, and ``machine`` lays out its state. ``loop`` writes the C++, and
``stand_in`` the module that calls it. Nothing here knows what any cell is for.
"""

from functools import cache
from pathlib import Path

from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.export import Export
from tpugen.flow.fast.loop import write_loop
from tpugen.flow.fast.machine import build_machine
from tpugen.flow.fast.netlist import read_netlist
from tpugen.flow.fast.stand_in import write_stand_in
from tpugen.flow.tools import require
from tpugen.flow.verilog.library import GridPlan


def headers() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.h"))}


def with_compiled_grids(design: Export) -> dict[str, bytes]:
    """The design's sources by name, with a stand-in and its C++ in place of each grid."""
    files = headers()
    for plan in design.grids:
        files |= _compiled(plan, {x.name: x.read_bytes() for x in design.sources_of(plan.cell)})
    kept = design.sources_of(design.top, without=[plan.module for plan in design.grids])
    return {path.name: path.read_bytes() for path in kept} | files


def _compiled(plan: GridPlan, cell: dict[str, bytes]) -> dict[str, bytes]:
    """Chips that have the same grid share it, and no later run compiles it again."""
    stand_in, loop = f"{plan.module}.v", f"{plan.module}_loop.cpp"

    def build(folder: Path) -> None:
        machine = build_machine(read_netlist(plan.cell, cell), plan.joins.broadcast)
        (folder / stand_in).write_text(write_stand_in(plan, machine))
        (folder / loop).write_text(write_loop(plan, machine))

    key = digest(_compiler_hash(), require("yosys").version, repr(plan), *cell.values())
    folder = cached(Kind.GRIDS, key, f"compiling {plan.module} into a loop", build).path
    return {name: (folder / name).read_bytes() for name in (stand_in, loop)}


@cache
def _compiler_hash() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
