"""The commands of the weights, matmul and drain queues. Extents are given by their last index."""

from amaranth.lib import data

from tpugen.arch.commands import K_BITS
from tpugen.arch.formats import DTYPE_BITS
from tpugen.rtl.engine import PC_BITS
from tpugen.rtl.mxu.geometry import Geometry


def tiles_command(g: Geometry, mxus: int) -> data.StructLayout:
    """One operand of a matmul, as *lines* that lie ``stride`` bytes apart in VMEM."""
    return data.StructLayout(
        {
            "offset": 32,
            "stride": 32,
            "dtype": DTYPE_BITS,
            "last_byte": K_BITS + 1,  # of K
            "line_per_k": 1,  # plain weights; otherwise K runs along each line
            "last_line": range(max(g.bank_rows, mxus * g.size)),  # if K runs along the lines
            "last_column": range(mxus * g.size),
            "accumulator": g.accumulator,
            "accumulate": 1,
            "pc": PC_BITS,
        }
    )


def drain_command(g: Geometry, mxus: int) -> data.StructLayout:
    return data.StructLayout(
        {
            "offset": 32,
            "stride": 32,
            "last_row": range(g.bank_rows),
            "last_column": range(mxus * g.size),
            "accumulator": g.accumulator,
            "pc": PC_BITS,
        }
    )
