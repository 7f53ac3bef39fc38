"""A DMA command, and the steps into which it is cut."""

from amaranth import signed, unsigned
from amaranth.lib import data

from tpugen.arch.address_map import Space
from tpugen.rtl.control import CopyBits
from tpugen.rtl.memory.port import span_layout

LOOPS = 3
SIDES = ("source", "destination")
SPACE = range(len(Space))


def _side(bits: int) -> data.StructLayout:
    strides = data.ArrayLayout(signed(min(bits, 32)), LOOPS)
    return data.StructLayout({"space": SPACE, "offset": bits, "strides": strides})


def dma_command(bits: CopyBits) -> data.StructLayout:
    """Runs of ``length`` bytes, in three nested loops. No length or count is zero."""
    return data.StructLayout(
        {
            "source": _side(bits.source),
            "destination": _side(bits.destination),
            "length": bits.count,
            "counts": data.ArrayLayout(bits.count, LOOPS),
            "zero": 1,  # there is no source
            "pc": bits.pc,
        }
    )


class Route(data.Struct):
    """What every step of a command shares."""

    source: SPACE
    destination: SPACE
    zero: unsigned(1)


def run_layout(bits: CopyBits) -> data.StructLayout:
    """One contiguous run."""
    return data.StructLayout(
        {
            "route": Route,
            "source": bits.source,
            "destination": bits.destination,
            "last_byte": bits.count,  # its length, less one
            "last": 1,  # of its command
        }
    )


def step_layout(row_bytes: int, bits: CopyBits) -> data.StructLayout:
    """One cycle's work: it may read a source row, and it may write a destination row.

    The row that is read moves ``rotation`` bytes up. The written row takes its bytes below
    ``boundary`` from the row read before, and the others from this one.
    """
    byte = range(row_bytes)
    return data.StructLayout(
        {
            "route": Route,
            "reads": 1,
            "source": span_layout(row_bytes, bits.source),
            "writes": 1,
            "destination": span_layout(row_bytes, bits.destination),
            "rotation": byte,
            "boundary": byte,
            "last": 1,  # of its command
        }
    )
