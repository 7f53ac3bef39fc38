"""Counts a netlist's cells, block by block.

Synthesis flattens the design, so a cell has to be traced back. A RAM or a kept module still has its
path, and a flip-flop its source file. Logic counts towards the block of whatever it feeds.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

_Path = tuple[str, ...]
_Counts = dict[str, float]

# An attribute for the flip-flops of a library, whose pins may have any names.
REGISTER_MARK = "tpugen_register"
_RAM = re.compile("^RAM|DP16KD|DPR16X4|_ram$")
# Blocks that are told apart within these.
_OPENED = ("chip", "top", "core")


def area_by_block(
    netlist: Mapping[str, Any], top: str, cost: Callable[[Any], Mapping[str, float]]
) -> dict[str, _Counts]:
    """``netlist`` is Yosys's JSON, and ``cost`` gives the resources of one of its cells."""
    modules, known = netlist["modules"], dict[str, dict[_Path, _Counts]]()

    is_ours = partial(_is_ours, modules)

    def of_module(name: str) -> dict[_Path, _Counts]:
        if name not in known:
            totals = defaultdict[_Path, _Counts](lambda: defaultdict(int))
            cells = modules[name]["cells"]
            for label, home in _homes(name, cells, is_ours).items():
                cell = cells[label]
                parts = of_module(cell["type"]) if is_ours(cell["type"]) else {(): cost(cell)}
                for inner, counts in parts.items():
                    for resource, count in counts.items():
                        totals[(*home, *inner)[:5]][resource] += count
            known[name] = totals
        return known[name]

    blocks = defaultdict[str, _Counts](lambda: defaultdict(int))
    for path, counts in of_module(top).items():
        for resource, count in counts.items():
            blocks[_block(path)][resource] += count
    return {name: dict(counts) for name, counts in sorted(blocks.items())}


def placed_modules(netlist: Mapping[str, Any]) -> dict[str, Any]:
    """The design's own modules: their ports, and each cell with its instance path."""
    modules = netlist["modules"]
    is_ours = partial(_is_ours, modules)

    def placed(name: str) -> dict[str, Any]:
        cells = modules[name]["cells"]
        kept = ("type", "parameters", "connections")
        return {
            "ports": modules[name]["ports"],
            "cells": [
                {"path": ".".join(home), **{key: cells[label][key] for key in kept}}
                for label, home in _homes(name, cells, is_ours).items()
            ],
        }

    return {name: placed(name) for name in modules if is_ours(name)}


def _is_ours(modules: Mapping[str, Any], name: str) -> bool:
    return name in modules and not {"blackbox", "whitebox"} & modules[name]["attributes"].keys()


def _is_register(cell: Any) -> bool:
    return "Q" in cell["connections"] or REGISTER_MARK in cell["attributes"]


def _block(path: _Path) -> str:
    names = [name.rstrip("0123456789") for name in path]
    if "mxu" in names[1:]:
        return "mxu"
    return next((name for name in names if name not in _OPENED), "(other)")


def _homes(
    module: str, cells: Mapping[str, Any], is_ours: Callable[[str], bool]
) -> dict[str, _Path]:
    """Each cell's instance path in a flattened module."""
    scopes = {n: c["attributes"]["module"] for n, c in cells.items() if c["type"] == "$scopeinfo"}
    by_file = {f"{inner}.v": tuple(path.split(".")) for path, inner in scopes.items()}
    # Every RAM has the same file, so its registers go with what they feed, as logic does.
    by_file = {file: path for file, path in by_file.items() if not file.endswith("_ram.v")}
    by_file[f"{module}.v"] = ()
    homes: dict[str, _Path] = {}
    drivers: dict[int | str, str] = {}
    for name, cell in cells.items():
        if name in scopes:
            continue
        for port, direction in cell.get("port_directions", {}).items():
            drivers |= dict.fromkeys(cell["connections"][port] * (direction == "output"), name)
        files = re.findall(r"\w+\.v", cell["attributes"].get("src", ""))
        paths = [by_file[file] for file in files if file in by_file]
        if name[0] != "$" and (is_ours(cell["type"]) or _RAM.search(cell["type"])):
            homes[name] = tuple(name.split("."))
        elif _is_register(cell) and paths:
            homes[name] = max(paths, key=len)
    waiting = deque(homes)
    while waiting:
        cell = cells[name := waiting.popleft()]
        for bit in (bit for bits in cell["connections"].values() for bit in bits):
            if (driver := drivers.get(bit)) and driver not in homes:
                homes[driver] = homes[name]
                waiting.append(driver)
    return {name: homes.get(name, ()) for name in cells if name not in scopes}
