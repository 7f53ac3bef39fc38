"""A DMA command, and the steps into which it is cut."""

from amaranth import signed, unsigned
from amaranth.lib import data

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.rtl.engine import PC_BITS
from tpugen.rtl.memory.port import span_layout

LOOPS = 3
SPACE = range(len(Space))


class Side(data.Struct):
    """The source or the destination."""

    space: SPACE
    offset: unsigned(ADDRESS_BITS)
    strides: data.ArrayLayout(signed(32), LOOPS)


class DmaCommand(data.Struct):
    """Runs of ``length`` bytes, in three nested loops. No length or count is zero."""

    source: Side
    destination: Side
    length: unsigned(32)
    counts: data.ArrayLayout(32, LOOPS)
    zero: unsigned(1)  # there is no source
    pc: unsigned(PC_BITS)


class Route(data.Struct):
    """What every step of a command shares."""

    source: SPACE
    destination: SPACE
    zero: unsigned(1)


class Run(data.Struct):
    """One contiguous run."""

    route: Route
    source: unsigned(ADDRESS_BITS)
    destination: unsigned(ADDRESS_BITS)
    last_byte: unsigned(32)  # its length, less one
    last: unsigned(1)  # of its command


def step_layout(row_bytes: int) -> data.StructLayout:
    """One cycle's work: it may read a source row, and it may write a destination row.

    The row that is read moves ``rotation`` bytes up. The written row takes its bytes below
    ``boundary`` from the row read before, and the others from this one.
    """
    span, byte = span_layout(row_bytes), range(row_bytes)
    return data.StructLayout(
        {
            "route": Route,
            "reads": 1,
            "source": span,
            "writes": 1,
            "destination": span,
            "rotation": byte,
            "boundary": byte,
            "last": 1,  # of its command
        }
    )
