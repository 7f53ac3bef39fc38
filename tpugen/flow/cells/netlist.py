"""A synthesised design as one flat list of cells and RAMs, joined by numbered nets."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tpugen.arch.errors import ToolError
from tpugen.flow.cells.library import Cell, CellLibrary

LOW, HIGH = 0, 1  # the constant nets

_Ports = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Instances:
    """The cells of one kind: each one's place in the netlist's ``paths``, and its nets by pin."""

    cell: Cell
    homes: np.ndarray
    nets: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Memory:
    """An instance of the design's RAM module."""

    path: str
    depth: int
    ports: _Ports


@dataclass(frozen=True)
class Netlist:
    """Nets are numbered below ``nets``. ``paths`` name the blocks, such as ``core0.scalar``."""

    library: CellLibrary
    nets: int
    inputs: _Ports
    outputs: _Ports
    paths: Sequence[str]
    instances: Sequence[Instances]
    memories: Sequence[Memory]

    @property
    def clock(self) -> int:
        return self.inputs["aclk" if "aclk" in self.inputs else "clk"][0]


def read_netlist(path: Path, library: CellLibrary) -> Netlist:
    """``path`` is the file that synthesis on ``library`` left."""
    design = json.loads(path.read_text())
    return _Flattener(design["modules"], library).flatten(design["top"])


class _Flattener:
    def __init__(self, modules: Mapping[str, Any], library: CellLibrary) -> None:
        self._modules, self._library = modules, library
        self._same = [LOW, HIGH]  # for each net, itself or an earlier one that it is joined to
        self._paths: dict[str, int] = {}
        self._rows = defaultdict[str, list[list[int]]](list)
        self._memories: list[Memory] = []

    def flatten(self, top: str) -> Netlist:
        ports = self._modules[top]["ports"]
        outer = {name: [self._fresh() for _ in port["bits"]] for name, port in ports.items()}
        self._place(top, "", outer)
        final = np.array([self._root(net) for net in range(len(self._same))])

        def joined(ports: _Ports) -> dict[str, list[int]]:
            return {name: final[list(nets)].tolist() for name, nets in ports.items()}

        inputs, outputs = (
            joined({name: nets for name, nets in outer.items() if ports[name]["direction"] == way})
            for way in ("input", "output")
        )
        instances = []
        for name, rows in self._rows.items():
            cell, (homes, *pins) = self._library.cells[name], np.array(rows).T
            nets = {pin: final[x] for pin, x in zip(cell.inputs + cell.outputs, pins, strict=True)}
            instances.append(Instances(cell, homes, nets))
        memories = [Memory(x.path, x.depth, joined(x.ports)) for x in self._memories]
        paths = list(self._paths)
        return Netlist(self._library, len(final), inputs, outputs, paths, instances, memories)

    def _place(self, name: str, path: str, outer: _Ports) -> None:
        module = self._modules[name]
        nets = defaultdict[int | str, int](self._fresh, {"0": LOW, "1": HIGH, "x": LOW, "z": LOW})
        for port, outside in outer.items():
            for bit, net in zip(module["ports"][port]["bits"], outside, strict=False):
                first, second = sorted((self._root(nets.setdefault(bit, net)), self._root(net)))
                self._same[second] = first
        for item in module["cells"]:
            kind, home = item["type"], f"{path}.{item['path']}".strip(".")
            ports = {port: [nets[x] for x in bits] for port, bits in item["connections"].items()}
            if cell := self._library.cells.get(kind):
                pins = (
                    ports[x][0] if ports.get(x) else self._fresh()
                    for x in cell.inputs + cell.outputs
                )
                self._rows[kind].append([self._paths.setdefault(home, len(self._paths)), *pins])
            elif kind in self._modules:
                self._place(kind, home, ports)
            elif kind.endswith("_ram"):
                self._memories.append(Memory(home, int(item["parameters"]["DEPTH"], 2), ports))
            else:
                raise ToolError(f"Yosys found no cell in {self._library.path} for its {kind}")

    def _fresh(self) -> int:
        self._same.append(len(self._same))
        return self._same[-1]

    def _root(self, net: int) -> int:
        while self._same[net] != net:
            net = self._same[net]
        return net
