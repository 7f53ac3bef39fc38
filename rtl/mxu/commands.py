"""The commands of the weights, matmul and drain queues. Extents are given by their last index.

With several ``ports``, the MXUs may work in ``1 << teams`` teams. Each team's operand starts
``team_stride`` bytes after that of the team before. Rows are dealt out to the teams in turn, and
counted all together; ``stride`` is from one of a team's rows to its next.
"""

from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.formats import DTYPE_BITS
from tpugen.arch.packed import PACKED_BITS
from tpugen.rtl.mxu.geometry import Geometry


def _teams(ports: int) -> dict[str, range | int]:
    return {"teams": range(exact_log2(ports) + 1), "team_stride": 32 * (ports > 1)}


def tiles_command(g: Geometry, mxus: int, ports: int) -> data.StructLayout:
    """One operand of a matmul, as *lines* that lie ``stride`` bytes apart in VMEM."""
    return data.StructLayout(
        {
            "offset": g.bits.vmem,
            "stride": g.bits.vmem,
            "dtype": DTYPE_BITS,
            "last_byte": g.bits.depth,  # of K
            "line_per_k": 1,  # plain weights; otherwise K runs along each line
            "last_line": range(max(ports * g.bank_rows, mxus * g.size)),  # if K runs along them
            "last_column": range(mxus * g.size),
            "accumulator": g.accumulator,
            "accumulate": 1,
            "pc": g.bits.pc,
            **_teams(ports),
        }
    )


def weights_command(g: Geometry, mxus: int, ports: int) -> data.StructLayout:
    """If they are ``packed``, that is their type's code, and ``dtype`` what they become."""
    packing = {"packed": PACKED_BITS, "last_in_group": g.bits.depth} if g.unpacks else {}
    return data.StructLayout(tiles_command(g, mxus, ports).members | packing)


def drain_command(g: Geometry, mxus: int, ports: int) -> data.StructLayout:
    return data.StructLayout(
        {
            "offset": g.bits.vmem,
            "stride": g.bits.vmem,
            "last_row": range(ports * g.bank_rows),
            "last_column": range(mxus * g.size),
            "accumulator": g.accumulator,
            "pc": g.bits.pc,
            **_teams(ports),
        }
    )
