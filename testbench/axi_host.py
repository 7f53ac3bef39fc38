"""A host on AXI4-Lite, from cocotbext-axi."""

import logging
from collections.abc import Iterator
from typing import Any

from cocotbext.axi import AxiLiteBus, AxiLiteMaster

from tpugen.testbench.bench import Bench


def add_pauses(bench: Bench, *interfaces: Any) -> None:
    """Makes every channel of cocotbext-axi's ``interfaces`` stall as ``bench.stall`` says."""

    def pauses() -> Iterator[bool]:
        while True:
            yield bench.holds_back()

    for interface in interfaces:
        interface.log.setLevel(logging.WARNING)
        for name in ("aw", "w", "b", "ar", "r"):
            if channel := getattr(interface, f"{name}_channel", None):
                channel.set_pause_generator(pauses())


def register_master(bench: Bench, reset: Any, *, active: bool) -> Any:
    master = AxiLiteMaster(AxiLiteBus.from_prefix(bench.dut, "s_axil"), bench.clock, reset, active)
    add_pauses(bench, master.write_if, master.read_if)
    return master
