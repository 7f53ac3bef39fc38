"""Emits a block once, however often the design uses it.

Amaranth writes one Verilog module per instance, which no tool survives at 65,536 cells. A design
is therefore elaborated with a :class:`Library` as its platform, and :class:`Shared` turns a block
into an instance of a module in that library.
"""

from importlib import resources
from typing import Any

from amaranth import ClockSignal, Instance, ResetSignal, Value
from amaranth.lib import wiring


def flat_ports(block: wiring.Component) -> dict[str, tuple[wiring.Flow, Value]]:
    """A block's ports under their Verilog names, such as ``s_axil_rdata``."""
    return {
        "_".join(map(str, path)): (member.flow, Value.cast(value))
        for path, member, value in block.signature.flatten(block)
    }


class Library:
    """The modules that a design refers to by name. All names start with ``prefix``."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.blocks: dict[str, wiring.Component] = {}
        self.verilog: dict[str, str] = {}

    def define(self, name: str, block: wiring.Component) -> str:
        """Registers ``block``, and returns the name of its module."""
        module = f"{self.prefix}_{name}"
        if self.blocks.setdefault(module, block) is not block:
            raise ValueError(f"two different blocks are both called {name}")
        return module

    def template(self, name: str) -> str:
        """Registers the Verilog file ``name``.v of this folder, and returns its module's name."""
        module = f"{self.prefix}_{name}"
        if module not in self.verilog:
            text = resources.files("tpugen.rtl.common").joinpath(f"{name}.v").read_text()
            self.verilog[module] = text.replace("PREFIX", self.prefix)
        return module


class Shared(wiring.Component):
    """One instance of ``block``, with the same ports. ``clear`` resets this instance alone."""

    def __init__(self, name: str, block: wiring.Component, *, clear: Value | None = None) -> None:
        self._name, self._block, self._clear = name, block, clear
        super().__init__(block.signature)

    def elaborate(self, platform: Library) -> Instance:
        reset = ResetSignal() if self._clear is None else ResetSignal() | self._clear
        ports: dict[str, Any] = {
            f"{'i' if flow is wiring.In else 'o'}_{name}": value
            for name, (flow, value) in flat_ports(self).items()
        }
        module = platform.define(self._name, self._block)
        if "i_aclk" in ports:  # a whole chip has names of its own for the two
            return Instance(module, **ports | {"i_aclk": ClockSignal(), "i_aresetn": ~reset})
        return Instance(module, i_clk=ClockSignal(), i_rst=reset, **ports)


def instance(name: str, block: wiring.Component, *, clear: Value | None = None) -> Any:
    """A :class:`Shared` instance, whose ports a type checker cannot know."""
    return Shared(name, block, clear=clear)
