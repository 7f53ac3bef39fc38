"""Runs a netlist gate by gate, and counts each net's toggles."""

import ctypes
import re
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from tpugen.arch.errors import InputError, ToolError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.cells.functions import ALL_ROWS, MOST_INPUTS, columns, truth_table
from tpugen.flow.cells.netlist import HIGH, Instances, Netlist
from tpugen.flow.process import run_process
from tpugen.flow.tools import PLATFORM, cxx

_GATE = np.dtype(
    [("table", "u8"), ("inputs", "u4", MOST_INPUTS), ("output", "u4"), ("unused", "u4")]
)
_RAM_PORTS = ("write_enable", "write_address", "write_data")
_RAM_PORTS += ("read_enable", "read_address", "read_data")


class GateSimulator:
    """Every net and RAM starts at zero. Ports are read and written by name, as unsigned numbers."""

    def __init__(self, netlist: Netlist) -> None:
        self.netlist, logic = netlist, _Logic(netlist)
        self._values = np.zeros(logic.nets, np.uint8)
        self._toggles = np.zeros(logic.nets, np.uint64)
        self._values[HIGH] = 1
        ports = {**netlist.inputs, **netlist.outputs}
        self._ports = {name: np.array(nets, np.uint32) for name, nets in ports.items()}
        self._handle = _call("open", self._values, self._toggles)
        weakref.finalize(self, _call, "close", self._handle)
        gates = np.concatenate(logic.gates)
        if not _call("arrange", self._handle, logic.nets, gates, len(gates)):
            raise ToolError("the netlist has a combinational loop")
        for flip_flops in logic.flip_flops:
            _call("add_flip_flops", self._handle, flip_flops, len(flip_flops))
        for ram in netlist.memories:
            buses = [np.array(ram.ports.get(name, ()), np.uint32) for name in _RAM_PORTS]
            nets, widths = np.concatenate(buses), np.array([len(x) for x in buses], np.uint32)
            _call("add_ram", self._handle, ram.ports["clk"][0], ram.depth, nets, widths)

    def __getitem__(self, port: str) -> int:
        self.settle()
        return int.from_bytes(
            np.packbits(self._values[self._ports[port]], bitorder="little"), "little"
        )

    def __setitem__(self, port: str, value: int) -> None:
        nets = self._ports[port]
        data = np.frombuffer(value.to_bytes(len(nets) // 8 + 1, "little"), np.uint8)
        _call("set", self._handle, nets, data, len(nets))

    def width(self, port: str) -> int:
        return len(self._ports[port])

    def settle(self) -> None:
        _call("settle", self._handle)

    def cycle(self) -> None:
        """The clock falls, and rises again."""
        _call("cycle", self._handle, self.netlist.clock)

    @property
    def toggles(self) -> np.ndarray:
        """How often each net has changed so far."""
        self.settle()
        return self._toggles[: self.netlist.nets].astype(np.int64)

    @property
    def bits_moved(self) -> np.ndarray:
        """What each of the netlist's memories has read and written so far."""
        indices = range(len(self.netlist.memories))
        return np.array([_call("bits_moved", self._handle, index) for index in indices], np.int64)


class _Logic:
    """The cells as truth tables and plain flip-flops, with more ``nets`` for what lies between."""

    def __init__(self, netlist: Netlist) -> None:
        self.nets = netlist.nets
        self.gates, self.flip_flops = [np.zeros(0, _GATE)], list[np.ndarray]()
        for instances in netlist.instances:
            try:
                self._add(instances)
            except (KeyError, ValueError) as error:
                where = f"{instances.cell.name} of {netlist.library.path}"
                raise InputError(f"cannot simulate the cell {where}: {error}") from None

    def _add(self, instances: Instances) -> None:
        cell, state, count = instances.cell, instances.cell.state, len(instances.homes)
        functions = {name: cell.pins[name].attributes["function"] for name in cell.outputs}
        sources = {name: instances.nets[name] for name in cell.inputs}
        if state:
            forcing = " ".join(state.attributes.get(x, "") for x in ("clear", "preset"))
            if any(sources[x].max() > HIGH for x in re.findall(r"\w+", forcing)):
                raise ValueError("its asynchronous inputs are in use")
            # An output that simply shows the state holds it, which saves a gate.
            held = state.names[0]
            shown = next((name for name, text in functions.items() if text.strip() == held), "")
            functions.pop(shown, None)
            sources[held] = instances.nets[shown] if shown else self._fresh(count)
        tables = columns(list(sources))
        if state:
            tables |= dict.fromkeys(state.names[1:], tables[state.names[0]] ^ ALL_ROWS)

        def nets_of(function: str, output: np.ndarray | None = None) -> np.ndarray:
            table = truth_table(function, tables)
            if output is None and (same := [x for x in sources if tables[x] == table]):
                return sources[same[0]]
            gates = np.zeros(count, _GATE)
            gates["table"] = table
            gates["output"] = self._fresh(count) if output is None else output
            for index, nets in enumerate(sources.values()):
                gates["inputs"][:, index] = nets
            self.gates.append(gates)
            return gates["output"]

        for name, function in functions.items():
            nets_of(function, instances.nets[name])
        if state and state.kind == "ff":
            clock, following = (nets_of(state.attributes[x]) for x in ("clocked_on", "next_state"))
            joined = np.column_stack([clock, following, sources[state.names[0]]])
            self.flip_flops.append(joined.astype(np.uint32))
        elif state:
            held, enable, data = (
                state.names[0],
                *(state.attributes[x] for x in ("enable", "data_in")),
            )
            nets_of(f"({enable}) ({data}) + !({enable}) {held}", sources[held])

    def _fresh(self, count: int) -> np.ndarray:
        self.nets += count
        return np.arange(self.nets - count, self.nets)


def _call(name: str, *arguments: int | np.ndarray) -> int:
    words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
    return _function(name, len(words))(*words)


@cache
def _function(name: str, arguments: int) -> Callable[..., int]:
    """Each argument and result of the C++ side is a pointer or a number of 64 bits."""
    return ctypes.CFUNCTYPE(*[ctypes.c_uint64] * (1 + arguments))((f"gates_{name}", _library()))


@cache
def _library() -> ctypes.CDLL:
    source, (compiler, environment) = Path(__file__).with_name("simulator.cpp"), cxx()
    command = [*compiler, "-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]

    def build(folder: Path) -> None:
        run_process([*command, source, "-o", "gates"], log=folder / "build.log", env=environment)

    key = digest(PLATFORM, *command, source.read_bytes())
    entry = cached(Kind.NETLIST, key, "compiling the gate-level simulator", build)
    return ctypes.CDLL(str(entry.path / "gates"))
