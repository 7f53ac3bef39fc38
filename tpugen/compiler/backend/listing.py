"""The back end's stages as text, for ``--dump``."""

import json
from collections.abc import Iterator, Sequence

from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.memory import MemoryPlan, stored_bytes
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.printer import Printer
from tpugen.kernels.formats.disassembler import disassemble
from tpugen.kernels.program import Program


def list_kernels(graph: Graph, kernels: Sequence[Kernel]) -> Iterator[str]:
    printer = Printer(graph)
    for number, kernel in enumerate(kernels):
        yield f"kernel {number}, for {json.dumps(kernel.layer)}, over {list(kernel.shape)}:"
        yield from (f"  {printer.node(node)}" for node in kernel.members)


def list_memory(graph: Graph, plan: MemoryPlan) -> Iterator[str]:
    names = Printer(graph).names
    yield from (f"{memory}: {size:,} bytes" for memory, size in plan.sizes.items())
    for node, room in plan.allotments.items():
        where = f"{stored_bytes(node):,} bytes at {room.memory} + {room.offset:#x}"
        yield f"{names[node]}: {where}, from kernel {room.first} to {room.last}"


def list_program(program: Program) -> Iterator[str]:
    """Its buffers, and the code that it starts with. Later overlays are among the constants."""
    for name, x in program.buffers.items():
        yield f"# {x.role} {json.dumps(name)}: {x.dtype}{list(x.shape)} at {x.address:#x}"
    yield from disassemble(program.text).splitlines()
