"""Compiles each grid of an export into one vectorised loop, for Verilator to call.

``netlist`` reads the exported cell through Yosys. ``cells`` and ``logic`` turn its gates into the
32-bit operations of ``words``, and ``machine`` lays out its state. ``loop`` writes the C++, and
``stand_in`` the module that calls it. Nothing here knows what any cell is for.
"""

from pathlib import Path

from tpugen.flow.export import Export
from tpugen.flow.fast.loop import write_loop
from tpugen.flow.fast.machine import build_machine
from tpugen.flow.fast.netlist import read_netlist
from tpugen.flow.fast.stand_in import write_stand_in


def headers() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.h"))}


def with_compiled_grids(design: Export) -> dict[str, bytes]:
    """The design's sources by name, with a stand-in and its C++ in place of each grid."""
    files = headers()
    for plan in design.grids:
        cell = {path.name: path.read_bytes() for path in design.sources_of(plan.cell)}
        machine = build_machine(read_netlist(plan.cell, cell), plan.joins.broadcast)
        files[f"{plan.module}.v"] = write_stand_in(plan, machine).encode()
        files[f"{plan.module}_loop.cpp"] = write_loop(plan, machine).encode()
    kept = design.sources_of(design.top, without=[plan.module for plan in design.grids])
    return {path.name: path.read_bytes() for path in kept} | files
