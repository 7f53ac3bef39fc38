"""Counts a chip's gates and bits of RAM with Yosys, and gives the SparseCores' share of each.

Gates are Yosys's generic one-bit cells, flip-flops included, before any mapping to a library.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tpugen
from tpugen.cli.options import resolve
from tpugen.flow.export import export_to
from tpugen.flow.process import run_process
from tpugen.flow.progress import working
from tpugen.flow.tools import child_environment, require


def count(chip: tpugen.Chip, folder: Path) -> dict[str, Counter[str]]:
    """The totals of the whole chip, and of its SparseCores with their AXI adapters."""
    design, yosys = export_to(folder, chip), require("yosys")
    logic = " ".join(path.name for path in design.sources if path.stem != "tpu_ram")
    steps = [
        *(f"read_verilog {logic}", "read_verilog -lib tpu_ram.v", "proc", "opt -fast", "wreduce"),
        *("write_json words.json", "techmap", "opt_expr", "opt_clean"),
        "tee -q -o gates.json stat -json",
    ]
    with working("counting gates"):
        command = [yosys.path, "-q", "-p", "; ".join(steps)]
        run_process(command, log=folder / "yosys.log", env=child_environment(yosys))
    words, gates = (
        json.loads((folder / f"{name}.json").read_text())["modules"] for name in ("words", "gates")
    )
    totals: dict[str, Counter[str]] = {}

    def of_cell(cell: Any) -> Counter[str]:
        if cell["type"] == "tpu_ram":
            width, depth = (int(cell["parameters"][name], 2) for name in ("WIDTH", "DEPTH"))
            return Counter({"RAM bits": width * depth})
        return of_module(cell["type"]) if cell["type"] in words else Counter()

    def of_module(name: str) -> Counter[str]:
        if name not in totals:
            cells = gates[f"\\{name}"]["num_cells_by_type"]
            own = Counter(gates=sum(n for kind, n in cells.items() if kind.startswith("$_")))
            totals[name] = sum(map(of_cell, words[name]["cells"].values()), own)
        return totals[name]

    adapters = [of_module("tpu_axi_adapter")] * chip.sparse.cores
    return {"chip": of_module(design.top), "sparse": sum(adapters, of_module("tpu_sparse_unit"))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip")
    parser.add_argument("--size")
    args = parser.parse_args()
    try:
        chip = resolve(args.chip, args.size, None)
        shape = chip.sparse
        with TemporaryDirectory() as folder:
            totals = count(chip, Path(folder))
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    print(f"{chip.name} at size {chip.size}, with {shape.shards} SparseCore tiles")
    for name, whole in totals["chip"].items():
        part = totals["sparse"][name]
        print(f"{name:<9} {part:>14,} of {whole:>14,}: {part / whole:.1%}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
