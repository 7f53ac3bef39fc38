"""Writes Amaranth designs as Verilog-2005, a word at a time.

Amaranth's own back end makes an object for every bit of every signal, which takes minutes and
gigabytes once rows are 8,192 bits wide. This one keeps words whole, so its cost follows the number
of operations, and the text keeps the source's names and conditions. It takes what the RTL uses: one
clock domain, no memories, and no division. The tests compare it with Amaranth's simulator.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from amaranth.lib import wiring

from tpugen.flow.verilog.hierarchy import scopes_of
from tpugen.flow.verilog.library import Library
from tpugen.flow.verilog.writer import write_module


def convert_component(component: wiring.Component, name: str, prefix: str) -> dict[str, str]:
    library = Library(prefix)
    library.define(name, component)
    return convert_library(library)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A design is millions of objects that stay alive. Searching them takes 40% of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def convert_library(library: Library, *, initialise: bool = True) -> dict[str, str]:
    """The text of each module that the library's blocks need, by name."""
    modules: dict[str, str] = {}
    # Elaborating a block may add the blocks that it instantiates.
    while pending := [module for module in library.blocks if module not in modules]:
        for module in pending:
            for scope in scopes_of(module, library):
                if scope.module != module and scope.module in {*modules, *library.blocks}:
                    raise ValueError(f"two modules are both called {scope.module}")
                modules[scope.module] = write_module(scope, initialise=initialise)
    return dict(sorted((modules | library.verilog).items()))
