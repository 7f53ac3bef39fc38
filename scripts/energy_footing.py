"""Puts a cell library's energies on the footing of the published ones for RAM, which are at 7 nm.

The table that has those (Jouppi et al., ISCA 2021, Table 2) has integer arithmetic too. So the same
operations are synthesised on the library and given random operands, and the ratio is the scale.
"""

import random
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from tpugen.flow.cells.library import read_library
from tpugen.flow.cells.netlist import read_netlist
from tpugen.flow.cells.simulator import GateSimulator
from tpugen.flow.cells.switching import Switching
from tpugen.flow.export import FILE_LIST, Export
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import GATES, synthesise

# Picojoules at 7 nm, by operator and the operands' bits.
PUBLISHED = {("+", 8): 0.007, ("+", 32): 0.03, ("*", 8): 0.07, ("*", 32): 1.48}
_TRIALS = 1000


def scale_to_7nm(liberty: Path) -> float:
    return geometric_mean(pj / picojoules(liberty, *what) for what, pj in PUBLISHED.items())


def picojoules(liberty: Path, operator: str, bits: int) -> float:
    """Of one operation, with no registers. A product has twice its operands' bits."""
    library, result = read_library(liberty), bits * (2 if operator == "*" else 1)
    with TemporaryDirectory() as name:
        (Path(name) / FILE_LIST).write_text("operation.v")
        (Path(name) / "operation.v").write_text(
            f"module operation(input [{bits - 1}:0] a, b, output [{result - 1}:0] y);\n"
            f"  assign y = a {operator} b;\nendmodule\n"
        )
        design = Export(Path(name), "operation", "operation", 0.0)
        synthesis = synthesise(design, TARGETS["generic"], liberty=library)
    netlist = read_netlist(synthesis.folder / GATES, library)
    gates, source = GateSimulator(netlist), random.Random(0)
    before = gates.toggles
    for _ in range(_TRIALS):
        gates["a"], gates["b"] = source.getrandbits(bits), source.getrandbits(bits)
        gates.settle()
    return 1e12 * sum(Switching(netlist).joules(gates.toggles - before).values()) / _TRIALS
