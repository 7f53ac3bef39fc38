"""The platform with which the exporter elaborates a design, so that each block is emitted once."""

from dataclasses import dataclass
from importlib import resources

from amaranth import (
    ClockDomain,
    ClockSignal,
    Const,
    Elaboratable,
    Instance,
    Module,
    ResetSignal,
    Signal,
)
from amaranth.lib import wiring

from tpugen.flow.verilog.comments import describe, port_comments
from tpugen.rtl.chip import Top
from tpugen.rtl.common.grid import Grid, Wiring
from tpugen.rtl.common.ports import flat_ports
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.rom import Rom
from tpugen.rtl.common.sharing import Exporter, Shared, Stoppable, unbuilt


@dataclass(frozen=True)
class GridPlan:
    """A grid as data. ``module`` and ``cell`` are the names of their Verilog modules."""

    module: str
    cell: str
    rows: int
    columns: int
    joins: Wiring


class _AxiClocked(wiring.Component):
    """The whole chip, with AXI's names for its clock and reset.

    Ports:
        aclk: The one clock.
        aresetn: A synchronous reset, active low. One cycle is enough.
    """

    aclk: Signal
    aresetn: Signal

    def __init__(self, top: Top) -> None:
        self._top = unbuilt(top)
        super().__init__({"aclk": wiring.In(1), "aresetn": wiring.In(1), **top.signature.members})
        vars(self).update({name: getattr(top, name) for name in top.signature.members})

    def elaborate(self, platform: object) -> Module:
        m = self._top.elaborate(platform)
        m.domains.sync = ClockDomain()
        m.d.comb += [ClockSignal().eq(self.aclk), ResetSignal().eq(~self.aresetn)]
        return m


class _Gated(wiring.Component):
    """A cell behind a clock gate. Its clock runs while ``enable`` or the reset is high.

    Ports:
        enable: Time passes only while this is high.
        *: The cell's port of this name.
    """

    enable: Signal

    def __init__(self, cell: Stoppable, *, cell_module: str, gate_module: str) -> None:
        self._cell_module, self._gate_module = cell_module, gate_module
        super().__init__(cell.signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        gated = Signal(name="gated_clk")
        m.submodules.gate = Instance(
            self._gate_module,
            i_clk=ClockSignal(),
            i_enable=self.enable | ResetSignal(),
            o_gated_clk=gated,
        )
        # With its own enable constant, the cell needs no multiplexer before each flip-flop.
        m.submodules.ungated = _instance(
            self._cell_module, self, i_clk=gated, i_rst=ResetSignal(), i_enable=Const(1)
        )
        return m


def as_exported(block: wiring.Component) -> wiring.Component:
    """``block`` with the ports of its Verilog module, but for a plain ``clk`` and ``rst``."""
    return unbuilt(_AxiClocked(block) if isinstance(block, Top) else block)


class Library(Exporter):
    """The modules that a design refers to by name. All names start with ``prefix``.

    With ``clock_gates``, each block that is ``Stoppable`` gets one.
    """

    def __init__(self, prefix: str, *, clock_gates: bool = False) -> None:
        self.prefix, self._clock_gates = prefix, clock_gates
        self.blocks: dict[str, wiring.Component] = {}
        self.verilog: dict[str, str] = {}

    def define(self, name: str, block: wiring.Component) -> str:
        """Registers ``block``, unless it has its like, and returns the name of its module."""
        if self._clock_gates and isinstance(block, Stoppable):
            inner = self._register(f"{name}_ungated", block)
            block = _Gated(block, cell_module=inner, gate_module=self._template("clock_gate"))
        return self._register(name, block)

    def _register(self, name: str, block: wiring.Component) -> str:
        module = f"{self.prefix}_{name}"
        first = self.blocks.setdefault(module, unbuilt(block))
        if (type(first), first.signature) != (type(block), block.signature):
            raise ValueError(f"two different blocks are both called {name}")
        return module

    def substitute(self, block: Elaboratable) -> Instance:
        if isinstance(block, Ram):
            return self._ram(block)
        if isinstance(block, Rom):
            return self._rom(block)
        assert isinstance(block, Shared)
        reset = ResetSignal() if block.clear is None else ResetSignal() | block.clear
        clock = {"i_clk": ClockSignal(), "i_rst": reset}
        if isinstance(block.block, Top):
            clock = {"i_aclk": ClockSignal(), "i_aresetn": ~reset}
        return _instance(self.define(block.name, block.block), block.block, **clock)

    @property
    def grids(self) -> list[GridPlan]:
        """The whole grids of an elaborated design, without the tiles that they are built from."""
        grids = [block for block in self.blocks.values() if isinstance(block, Grid)]
        largest = {grid.name: grid for grid in sorted(grids, key=lambda x: x.rows * x.columns)}
        return [
            GridPlan(
                f"{self.prefix}_{x.module}", f"{self.prefix}_{name}", x.rows, x.columns, x.joins
            )
            for name, x in sorted(largest.items())
        ]

    def _template(self, name: str) -> str:
        """A module that is written by hand, for users to replace with their vendor's."""
        module = f"{self.prefix}_{name}"
        if module not in self.verilog:
            text = resources.files("tpugen.flow.verilog").joinpath(f"{name}.v").read_text()
            self.verilog[module] = text.replace("PREFIX", self.prefix)
        return module

    def _ram(self, ram: Ram) -> Instance:
        """All are one module with parameters."""
        return _instance(
            self._template("ram"),
            ram,
            p_WIDTH=ram.width,
            p_LANES=ram.lanes,
            p_DEPTH=ram.depth,
            p_ADDRESS_BITS=len(ram.read_address),
            i_clk=ClockSignal(),
        )

    def _rom(self, rom: Rom) -> Instance:
        """A ``case``, which an FPGA's tools put in block RAM, and an ASIC's in gates."""
        module, bits, width = f"{self.prefix}_{rom.name}", len(rom.address), len(rom.word)
        cases = [f"{bits}'d{n}: word <= {width}'h{word:x};" for n, word in enumerate(rom.words)]
        ports = {
            "enable": "input wire enable,",
            "address": f"input wire [{bits - 1}:0] address,",
            "word": f"output reg [{width - 1}:0] word",
        }
        notes = port_comments([rom], ports)
        lines = [
            *describe(rom),
            f"module {module} (",
            "    input wire clk,",
            *(f"    {line}" for name, text in ports.items() for line in (*notes[name], text)),
            ");",
            "  always @(posedge clk)",
            "    if (enable)",
            "      case (address)",
            *(f"        {case}" for case in (*cases, "default: word <= 0;")),
            "      endcase",
            "endmodule",
        ]
        self.verilog[module] = "".join(f"{line}\n" for line in lines)
        return _instance(module, rom, i_clk=ClockSignal())


def _instance(module: str, block: wiring.Component, **settings: object) -> Instance:
    """``settings`` are its parameters, its clock and any port that is tied off."""
    ports = {
        f"{'i' if flow is wiring.In else 'o'}_{name}": value
        for name, (flow, value) in flat_ports(block).items()
    }
    ports = {name: value for name, value in ports.items() if name not in settings}
    return Instance(module, **settings | ports)  # pyright: ignore[reportArgumentType]
