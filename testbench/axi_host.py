"""A host on AXI4-Lite, from cocotbext-axi."""

import logging
from collections.abc import Iterator
from typing import Any

import cocotb
from cocotb.types import LogicArray
from cocotbext.axi import AxiLiteBus, AxiLiteMaster

from tpugen.testbench.bench import Bench


def add_pauses(bench: Bench, *interfaces: Any) -> None:
    """Makes every channel of cocotbext-axi's ``interfaces`` stall as ``bench.stall`` says.

    Where the simulator has X, that is what a channel carries towards the block while it is idle.
    """

    def pauses() -> Iterator[bool]:
        while True:
            yield bench.holds_back()

    for interface in interfaces:
        interface.log.setLevel(logging.WARNING)
        for name in ("aw", "w", "b", "ar", "r"):
            if channel := getattr(interface, f"{name}_channel", None):
                channel.set_pause_generator(pauses())
                if bench.has_x and hasattr(channel, "send"):
                    cocotb.start_soon(_blank_while_idle(bench, channel.bus, name))


async def _blank_while_idle(bench: Bench, bus: Any, name: str) -> None:
    valid, was_valid = getattr(bus, f"{name}valid"), True
    fields = ("addr", "prot", "data", "strb", "resp", "last", "id")
    signals = [getattr(bus, name + field) for field in fields if hasattr(bus, name + field)]
    while True:
        await bench.clock.falling_edge
        was_valid, had_been = valid.value == 1, was_valid
        for signal in signals if had_been and not was_valid else ():
            signal.value = LogicArray("X" * len(signal))


def register_master(bench: Bench, reset: Any, *, active: bool) -> Any:
    master = AxiLiteMaster(AxiLiteBus.from_prefix(bench.dut, "s_axil"), bench.clock, reset, active)
    add_pauses(bench, master.write_if, master.read_if)
    return master
