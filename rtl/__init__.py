"""The hardware, in Amaranth.

The names here are public, for designs of your own. They need no platform, run in ``amaranth.sim``,
and build with any ``Platform``. The modules below this one are private.
"""

from types import MappingProxyType as _ReadOnly

from tpugen.arch.formats import DTYPES as _DTYPES
from tpugen.rtl.arith.float_adder import FloatAdder
from tpugen.rtl.blocks import BLOCKS as _BLOCKS
from tpugen.rtl.blocks import block
from tpugen.rtl.ici.layouts import cable
from tpugen.rtl.ici.link import IciLink
from tpugen.rtl.memory.axi import axi4, axi4_lite
from tpugen.rtl.memory.port import read_port, write_port
from tpugen.rtl.memory.vmem import Vmem
from tpugen.rtl.memory.word_memory import word_port
from tpugen.rtl.mxu.mxu import Mxu
from tpugen.rtl.vpu.steps import BUNDLE

BLOCK_NAMES = tuple(_BLOCKS)
"""The names that :func:`block` takes."""

DTYPE_CODES = _ReadOnly({name: dtype.code for name, dtype in _DTYPES.items()})
"""What a payload's ``dtype`` field holds, for each type that an MXU can multiply."""

__all__ = [
    "BLOCK_NAMES",
    "BUNDLE",
    "DTYPE_CODES",
    "FloatAdder",
    "IciLink",
    "Mxu",
    "Vmem",
    "axi4",
    "axi4_lite",
    "block",
    "cable",
    "read_port",
    "word_port",
    "write_port",
]
