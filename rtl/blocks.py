"""The blocks that can be used, exported and benched alone, as a chip would configure them."""

from collections.abc import Callable

from amaranth.lib import wiring

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.commands import Queue
from tpugen.arch.errors import unknown
from tpugen.arch.widths import vector_ops
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.boards.board import Board
from tpugen.rtl.chip import Top, axi_shape, controller, interconnect, shared_memory, sparse_unit
from tpugen.rtl.core import (
    Core,
    command_dispatcher,
    dma_engine,
    matrix_unit,
    scalar_unit,
    vector_memory,
    vector_unit,
    word_memory,
)
from tpugen.rtl.ici.link import IciLink
from tpugen.rtl.ici.router import Router
from tpugen.rtl.memory.axi_adapter import AxiAdapter
from tpugen.rtl.mxu.array import cell_of
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.mxu import mxu_of
from tpugen.rtl.mxu.unpacker import Unpacker
from tpugen.rtl.sparsecore.sparsecore import SparseCore
from tpugen.rtl.sparsecore.tile import Tile
from tpugen.rtl.vpu.lane import Lane

BLOCKS: dict[str, Callable[[Chip], wiring.Component]] = {
    "float_adder": lambda c: FloatAdder(depth=c.adder_depth),
    "mxu_cell": lambda c: cell_of(Geometry.of(c)),
    "mxu": lambda c: mxu_of(Geometry.of(c)),
    "unpacker": lambda c: Unpacker(Geometry.of(c)),
    "matrix_unit": matrix_unit,
    "vpu_lane": lambda c: Lane(vector_ops(c)),
    "vpu": vector_unit,
    "scalar": scalar_unit,
    "dispatcher": command_dispatcher,
    "dma": lambda c: dma_engine(c, Queue.LOAD),
    "vmem": lambda c: vector_memory(c, readers=6, writers=3),
    "cmem": shared_memory,
    "smem": lambda c: word_memory(c, Space.SMEM),
    "sparsecore_tile": lambda c: Tile(c.sparse),
    "sparsecore": lambda c: SparseCore(c.sparse),
    "sparse_unit": sparse_unit,
    "ici_link": lambda c: IciLink(flit_bytes=c.ici.flit_bytes),
    "ici_router": lambda c: Router(c.ici),
    "ici": interconnect,
    "axi_adapter": lambda c: AxiAdapter(axi_shape(c)),
    "controller": controller,
    "core": Core,
    "top": Top,
    "board": Board,
}


def block_name(name: str) -> str:
    """The key in ``BLOCKS`` for what a user typed."""
    key = name.strip().lower().replace("-", "_")
    key = "top" if key == "chip" else key
    if key not in BLOCKS:
        raise unknown("block", name, BLOCKS)
    return key


def block(name: str, chip: ChipSpec, size: int | None = None) -> wiring.Component:
    """The block that ``tpugen generate --block`` calls ``name``, as ``chip`` configures it.

    ``chip`` and ``size`` are as for :func:`tpugen.load_chip`. The block runs in the ``sync``
    domain, whose reset must be synchronous. Its docstring describes its ports.
    """
    return BLOCKS[block_name(name)](load_chip(chip, size))
