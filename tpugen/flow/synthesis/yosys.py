"""Runs Yosys on an export."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.arch.errors import InputError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.cells.library import CellLibrary, read_library
from tpugen.flow.export import Export
from tpugen.flow.process import run_process
from tpugen.flow.synthesis.area import REGISTER_MARK, area_by_block, placed_modules
from tpugen.flow.synthesis.targets import Target
from tpugen.flow.tools import child_environment, require

LOG, NETLIST, FLAT = "yosys.log", "netlist.v", "flat.json"
GATES = "gates.json"  # the netlist on a Liberty file's cells, for tpugen.flow.cells.netlist
_AREA, _CELLS, _LIMITS = "area.json", "cells.lib", "abc.constr"
# Yosys's own script, less the passes that look for equal nets: those take most of its time, and
# save 1% of the area. The last three steps buffer large fan-outs, and size the gates.
_ABC = "+strash;dc2;&get,-n;&dch;&nf;&put;buffer,-p;upsize;dnsize"


@dataclass(frozen=True)
class Synthesis:
    """A folder in the cache, with the log and a netlist, and the resources of each block."""

    folder: Path
    blocks: Mapping[str, Mapping[str, float]]
    seconds: float

    def total(self, resource: str) -> float:
        return sum(block.get(resource, 0) for block in self.blocks.values())


def synthesise(
    design: Export,
    target: Target,
    *,
    wrapper: tuple[str, str] | None = None,
    liberty: Path | CellLibrary | None = None,
    keep_rams: bool = False,
) -> Synthesis:
    """Synthesises ``design``, or a ``wrapper`` round it: a module's name and its text.

    A module that the design repeats is synthesised once, as true sizes could not be done otherwise.
    All else is flattened. With ``keep_rams``, as always for generic gates, RAMs stay the design's
    own module: Yosys has no simulation models of block RAMs.
    """
    library = library_for(target, liberty)
    yosys, top = require("yosys"), wrapper[0] if wrapper else design.top
    files = {path.name: path.read_bytes() for path in design.sources}
    files |= {f"{top}.v": wrapper[1].encode()} if wrapper else {}
    ram = f"{design.prefix}_ram.v"
    kept = [ram] * (ram in files and (keep_rams or target.name == "generic"))
    script = [f"read_verilog {' '.join(name for name in files if name not in kept)}"]
    script += [f"read_verilog -lib {name}" for name in kept]
    script += [f"setattr -mod -set keep_hierarchy 1 {name}" for name in design.repeated]
    script += [step.format(top=top) for step in target.script]
    if library:
        steps, needed = _mapping(library)
        script, files = script + steps, files | needed
    elif target.name == "generic":
        script += ["abc", "opt_clean"]
    script += ["write_json cells.json"]
    if wrapper:
        script += [
            "setattr -mod -unset keep_hierarchy",
            "flatten",
            f"hierarchy -top {top}",
            f"write_json {FLAT}",
        ]
    else:
        script += [f"write_verilog -noattr {NETLIST}"]

    def build(folder: Path) -> None:
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
        (folder / "script.ys").write_text("\n".join(script))
        run_process([yosys.path, "script.ys"], log=folder / LOG, env=child_environment(yosys))
        netlist = json.loads((folder / "cells.json").read_text())
        blocks = area_by_block(netlist, top, lambda cell: _cost(cell, target, netlist, ram))
        (folder / _AREA).write_text(json.dumps(blocks))
        if library:
            (folder / GATES).write_text(
                json.dumps({"top": top, "modules": placed_modules(netlist)})
            )
        for name in {*files, "cells.json"} - set(kept):
            (folder / name).unlink()
        if target.name == "xc7":  # for simulating the netlist
            shutil.copy(yosys.path.parents[1] / "share/yosys/xilinx/cells_sim.v", folder)

    ours = (
        Path(__file__).with_name(name).read_bytes()
        for name in ("area.py", "targets.py", "yosys.py")
    )
    key = digest(yosys.version, *script, *files.values(), *ours)
    entry = cached(Kind.SYNTHESIS, key, f"synthesising {top} for {target.name}", build)
    return Synthesis(entry.path, json.loads((entry.path / _AREA).read_text()), entry.seconds)


def library_for(target: Target, liberty: Path | CellLibrary | None) -> CellLibrary | None:
    if liberty and target.name != "generic":
        raise InputError(f"a Liberty file goes with --target generic, not {target.name}")
    return read_library(liberty) if isinstance(liberty, Path) else liberty


def _mapping(library: CellLibrary) -> tuple[list[str], dict[str, bytes]]:
    """The steps that take generic gates to the library's cells, and the files that they read."""
    cells = " ".join([f"-liberty {_CELLS}", *(f"-dont_use {name}" for name in library.banned)])
    files, abc = {_CELLS: library.text.encode()}, f"abc {cells}"
    if library.has_timing:
        limits = f"set_driving_cell {library.driver.name}\nset_load {library.load * 1e15:.3f}\n"
        files[_LIMITS], abc = limits.encode(), f"{abc} -constr {_LIMITS} -script {_ABC}"
    steps = [f"dfflibmap {cells}", f"setattr -set {REGISTER_MARK} 1 t:* t:$* %d", abc]
    return [*steps, "opt_clean", f"read_liberty -lib -ignore_miss_func {_CELLS}"], files


def _cost(cell: Any, target: Target, netlist: Any, ram: str) -> Mapping[str, float]:
    if f"{cell['type']}.v" == ram:
        width, depth = (int(cell["parameters"][name], 2) for name in ("WIDTH", "DEPTH"))
        return {"ram_bits": width * depth}
    attributes = netlist["modules"].get(cell["type"], {}).get("attributes", {})
    if target.name == "generic" and "area" in attributes:  # a cell of the user's library
        kind = "ff" if cell["attributes"].get(REGISTER_MARK) else "gates"
        return {kind: 1, "area": float(attributes["area"])}
    return target.count(cell["type"])
