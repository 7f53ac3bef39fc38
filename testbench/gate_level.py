"""Runs programs on a chip's netlist of standard cells, and finds the energy of every toggle."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import MismatchError, ToolError
from tpugen.flow.cells.library import read_library
from tpugen.flow.cells.netlist import Memory, read_netlist
from tpugen.flow.cells.simulator import GateSimulator
from tpugen.flow.cells.switching import Switching
from tpugen.flow.export import export
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import GATES, synthesise
from tpugen.kernels.program import Program
from tpugen.runtime.backends.axi_memory import AxiSlave, Hbm
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.runtime.operands import input_bytes
from tpugen.runtime.session import Session, Setup
from tpugen.runtime.stats import Stats

_REGISTER_TIMEOUT = 100
_OSU018 = "/usr/share/qflow/tech/osu018/osu018_stdcells.lib"


def default_liberty() -> Path:
    """The OSU 180 nm library, where Debian installs it or where ``TPUGEN_OSU018`` says."""
    if not (path := Path(os.environ.get("TPUGEN_OSU018") or _OSU018)).is_file():
        raise ToolError(
            f"the cell library {path} is missing; install it with `make cells`, "
            "or name a copy in TPUGEN_OSU018"
        )
    return path


@dataclass(frozen=True)
class Measurement:
    """One program, from its start to the interrupt.

    ``stats`` come from the netlist's own counters. ``joules`` is the logic's energy by the path of
    each block, and ``traffic`` has the bytes that each RAM read and wrote.
    """

    stats: Stats
    joules: Mapping[str, float]
    traffic: list[tuple[Memory, float]]


class GateLevelChip:
    """``chip``, synthesised on the cells of a Liberty file."""

    def __init__(self, chip: Chip, liberty: Path, *, clock_gates: bool = True) -> None:
        self.chip, library = chip, read_library(liberty)
        design = export(chip, clock_gates=clock_gates)
        synthesis = synthesise(design, TARGETS["generic"], liberty=library)
        self._netlist = read_netlist(synthesis.folder / GATES, library)
        self._switching = Switching(self._netlist)

    def measure(self, program: Program, inputs: Mapping[str, Any]) -> Measurement:
        """Raises :class:`MismatchError` unless the outputs are the model's, bit for bit."""
        setup = Setup(self.chip, "verilator", SimulatedHbm())  # the same timing, and so limits
        host = _Host(GateSimulator(self._netlist), self.chip, setup.hbm)
        session = Session(setup, host)
        session.driver.open_window(0, self.chip.hbm)
        session.driver.place(program, input_bytes(program, inputs))
        session.run(program, setup.limits(None))
        with Device(self.chip, backend="model") as model:
            compare(session.driver.collect(program), model.execute(program, inputs))
        traffic = list(zip(self._netlist.memories, (host.bits_moved / 8).tolist(), strict=True))
        return Measurement(session.stats, self._switching.joules(host.toggles), traffic)


class _Pins:
    """The simulator's ports as attributes, in the way that cocotb has them."""

    def __init__(self, gates: GateSimulator) -> None:
        self._gates = gates

    def __getattr__(self, port: str) -> "_Pin":
        return _Pin(self._gates, port)


@dataclass
class _Pin:
    gates: GateSimulator
    port: str

    def __len__(self) -> int:
        return self.gates.width(self.port)

    @property
    def value(self) -> int:
        return self.gates[self.port]

    @value.setter
    def value(self, value: object) -> None:
        if isinstance(value, int):  # a bus that nothing drives keeps its last value
            self.gates[self.port] = value


class _Host:
    """A back end. ``toggles`` and ``bits_moved`` leave out the cycles of register accesses."""

    def __init__(self, gates: GateSimulator, chip: Chip, hbm: SimulatedHbm) -> None:
        self.build_seconds = 0.0
        self.rtl_hash: str | None = None
        self.tools: Mapping[str, str] = {}
        self._gates, self._hbm, self._now = gates, Hbm(hbm, chip), 0
        self._slaves = [AxiSlave(_Pins(gates), prefix, self._hbm) for prefix in chip.axi_masters]
        self._drive(bready=1, rready=1)
        gates.cycle()
        gates["aresetn"] = 1
        self.toggles = np.zeros_like(gates.toggles)
        self.bits_moved = np.zeros_like(gates.bits_moved)

    def read_hbm(self, offset: int, count: int) -> bytes:
        return self._hbm.read(offset, count)

    def write_hbm(self, offset: int, data: bytes) -> None:
        self._hbm.write(offset, data)

    def read_register(self, address: int) -> int:
        self._drive(araddr=address)
        return self._request(["ar"], "r")

    def write_register(self, address: int, value: int) -> None:
        self._drive(awaddr=address, wdata=value, wstrb=0xF)
        self._request(["aw", "w"], "b")

    def run(self, limit: int) -> bool:
        gates, end = self._gates, self._now + limit
        toggles, bits_moved = gates.toggles, gates.bits_moved
        while self._now < end and not gates["irq"]:
            self._cycle()
        self.toggles += gates.toggles - toggles
        self.bits_moved += gates.bits_moved - bits_moved
        return bool(gates["irq"])

    def close(self) -> None:
        """The simulator goes with its last reference."""

    def _request(self, channels: list[str], response: str) -> int:
        """Offers ``channels``, each until it is taken. Returns the data at the response."""
        gates = self._gates
        self._drive(**{f"{channel}valid": 1 for channel in channels})
        for _ in range(_REGISTER_TIMEOUT):
            taken = [channel for channel in channels if gates[f"s_axil_{channel}ready"]]
            self._cycle()
            self._drive(**{f"{channel}valid": 0 for channel in taken})
            if gates[f"s_axil_{response}valid"]:
                if gates[f"s_axil_{response}resp"]:
                    raise MismatchError("the netlist refused a register access")
                data = gates["s_axil_rdata"]
                self._cycle()
                return data
        raise MismatchError("a register access got no answer from the netlist")

    def _drive(self, **values: int) -> None:
        for name, value in values.items():
            self._gates[f"s_axil_{name}"] = value

    def _cycle(self) -> None:
        for slave in self._slaves:
            slave.cycle(self._now)
        self._gates.cycle()
        self._now += 1
