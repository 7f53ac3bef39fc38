"""A module's netlist, as Yosys reads it from the Verilog."""

import json
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from tpugen.arch.errors import ToolError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.fast.cells import RULES, TABLE, Cell
from tpugen.flow.fast.logic import Bit, Bits, Logic
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require

CLOCK = "clk"
_REGISTER = "$dff"
# Enables and resets stay multiplexers, and a `case` of constants becomes a table.
_OPTIMISE = "opt -nodffe -nosdff"
_PASSES = f"proc; flatten; {_OPTIMISE}; wreduce; {_OPTIMISE}; memory_collect; opt_clean -purge"

Net = int | str  # Yosys numbers its wires, and spells a constant as "0", "1" or "x"


def read_netlist(top: str, sources: Mapping[str, bytes]) -> "Netlist":
    """``sources`` are the Verilog files, by name, of ``top`` and all that it instantiates."""
    yosys = require("yosys")
    script = f"read_verilog {' '.join(sources)}; hierarchy -check -top {top}; {_PASSES}"

    def build(folder: Path) -> None:
        for name, contents in sources.items():
            (folder / name).write_bytes(contents)
        command = [yosys.path, "-q", "-p", f"{script}; write_json netlist.json"]
        run_process(command, log=folder / "yosys.log", env=child_environment(yosys))

    key = digest(yosys.version, script, *sources.values())
    folder = cached(Kind.NETLIST, key, f"reading the netlist of {top}", build).path
    return Netlist(top, json.loads((folder / "netlist.json").read_text())["modules"][top])


class Netlist:
    """Logic between registers that all take the rising edge of ``clk``.

    ``registers`` has each register's nets, and ``next`` and ``initial`` say what each net takes.
    Whatever is undefined is zero.
    """

    def __init__(self, name: str, module: Mapping[str, Any]) -> None:
        self.name = name
        self.inputs, self.outputs = (_ports(module, way) for way in ("input", "output"))
        clock = self.inputs.pop(CLOCK, None)
        self.registers: list[list[Net]] = []
        self.next: dict[Net, Net] = {}
        gates: list[Any] = []
        for cell in module["cells"].values():
            if cell["type"] == _REGISTER:
                wires = cell["connections"]
                if wires["CLK"] != clock or not _parameters(cell)["CLK_POLARITY"]:
                    raise self.refusal(f"a register does not take the rising edge of {CLOCK}")
                self.registers.append(wires["Q"])
                self.next |= zip(wires["Q"], wires["D"], strict=True)
            elif cell["type"] != "$scopeinfo":
                gates.append(self._checked(cell))
        self._gates = self._in_order(gates)
        self.gate_types = {gate["type"] for gate in gates}
        self.initial: dict[Net, bool] = {
            net: digit == "1"
            for wire in module["netnames"].values()
            for net, digit in zip(
                wire["bits"], wire["attributes"].get("init", "")[::-1], strict=False
            )
            if digit != "x"
        }

    def refusal(self, reason: str) -> ToolError:
        return ToolError(f"cannot compile {self.name}: {reason}; use the verilator back end")

    def settle(self, logic: Logic, given: Mapping[Net, Bit]) -> "Values":
        """Every net's value, from those of the inputs and the registers."""
        values = Values(logic, given)
        for gate in self._gates:
            inputs = {port: values.of(nets) for port, nets in _wires(gate, "input").items()}
            (nets,) = _wires(gate, "output").values()
            result = RULES[gate["type"]](Cell(logic, inputs, _parameters(gate), len(nets)))
            values.nets |= zip(nets, logic.resize(result, len(nets)), strict=True)
        return values

    def _checked(self, cell: Any) -> Any:
        if cell["type"] not in RULES:
            raise self.refusal(f"its netlist has a cell of the unknown type {cell['type']}")
        if cell["type"] == TABLE:
            has = _parameters(cell)
            if (has["RD_PORTS"], has["WR_PORTS"], has["RD_CLK_ENABLE"]) != (1, 0, 0):
                raise self.refusal(f"its netlist has a {TABLE} that is more than a table")
        return cell

    def _in_order(self, gates: list[Any]) -> list[Any]:
        def nets(gate: Any, way: str) -> list[Net]:
            return [net for port in _wires(gate, way).values() for net in port]

        driver = {net: index for index, gate in enumerate(gates) for net in nets(gate, "output")}
        needs = {
            index: sorted({driver[net] for net in nets(gate, "input") if net in driver})
            for index, gate in enumerate(gates)
        }
        try:
            return [gates[index] for index in TopologicalSorter(needs).static_order()]
        except CycleError:
            raise self.refusal("its netlist has a combinational loop") from None


class Values:
    def __init__(self, logic: Logic, given: Mapping[Net, Bit]) -> None:
        self.nets: dict[Net, Bit] = {"1": logic.high, **given}
        self._undefined = logic.low

    def of(self, nets: Iterable[Net]) -> Bits:
        return [self.nets.get(net, self._undefined) for net in nets]


def _ports(module: Mapping[str, Any], way: str) -> dict[str, list[Net]]:
    return {name: x["bits"] for name, x in module["ports"].items() if x["direction"] == way}


def _wires(cell: Any, way: str) -> dict[str, list[Net]]:
    return {p: nets for p, nets in cell["connections"].items() if cell["port_directions"][p] == way}


def _parameters(cell: Any) -> dict[str, int]:
    numbers = {name: text.replace("x", "0") for name, text in cell["parameters"].items()}
    return {name: int(text, 2) for name, text in numbers.items() if text.isdigit()}
