"""What travels between the interconnect's blocks, and over its wires."""

from amaranth import Signal, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.ici import (
    CHANNELS,
    CHIP_BITS,
    INBOXES,
    LINK_NAMES,
    REMOTE_FIELDS,
    TRAILER_FIELDS,
    IciShape,
    LinkShape,
)
from tpugen.arch.registers import ICI_REGISTERS, LINK_COUNTERS
from tpugen.rtl.common import parameters
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.types import ShapeLike
from tpugen.rtl.control import CopyBits
from tpugen.rtl.dma.command import dma_command
from tpugen.rtl.host.register_file import register_layout
from tpugen.rtl.memory.port import write_layout

# Where a send goes, and which inbox counts it.
PEER = data.StructLayout({name: width for name, (_, width) in REMOTE_FIELDS.items()})

# A notify is an ``empty`` send. Its ``copy`` fills one byte, which keeps its place in the order.
SEND_COMMAND = data.StructLayout({"copy": dma_command(CopyBits()), "peer": PEER, "empty": 1})

ROUTE_WRITE = register_layout(ICI_REGISTERS["route"])
INBOX_COUNTS = data.ArrayLayout(32, INBOXES)
LINK_EVENTS = data.StructLayout(dict.fromkeys((*LINK_COUNTERS, "down"), 1))


class Membership(data.Struct):
    """A chip's place in its pod."""

    chip_id: unsigned(CHIP_BITS)
    pod_chips: unsigned(CHIP_BITS)
    links_plugged: unsigned(len(LINK_NAMES))


class Route(data.Struct):
    """Out of ``link`` on ``channel``, unless the packet is for ``here``."""

    link: unsigned(3)
    channel: unsigned(1)
    here: unsigned(1)


def flit_layout(shape: LinkShape, **more: ShapeLike) -> data.StructLayout:
    """``last`` ends a packet, and the next flit is a header."""
    return data.StructLayout({"data": 8 * shape.flit_bytes, "last": 1, **more})


def routed_flit(shape: IciShape) -> data.StructLayout:
    return data.StructLayout({"item": flit_layout(shape), "route": Route})


def trailer_layout(shape: LinkShape) -> data.StructLayout:
    counts = dict.fromkeys(("position", "accepted", "freed"), shape.count_bits)
    return data.StructLayout({name: width for name, (width, _) in TRAILER_FIELDS.items()} | counts)


def feedback_layout(shape: LinkShape) -> data.StructLayout:
    """What a link's receiving half has to say to the far end."""
    freed = data.ArrayLayout(shape.count_bits, CHANNELS)
    return data.StructLayout({"accepted": shape.count_bits, "wanted": 1, "freed": freed})


def header_layout(shape: IciShape) -> data.StructLayout:
    """A packet's first flit. The others are aligned pieces of VMEM or HBM, from ``offset`` on.

    The last of them counts up to ``last_byte``. Only a send's last packet ``signals``.
    """
    return data.StructLayout(
        {
            "peer": PEER,
            "signals": 1,
            "hbm": 1,
            "offset": ADDRESS_BITS - 1,
            "last_byte": range(shape.flit_bytes),
        }
    )


def parcel_layout(row_bytes: int) -> data.StructLayout:
    """One row of a send. The last has ``write.notify``, and an ``empty`` one writes nothing."""
    write = write_layout(row_bytes)
    return data.StructLayout({"peer": PEER, "hbm": 1, "empty": 1, "write": write})


class Cable(wiring.PureInterface):
    """One direction of a link's wires. Nothing can hold it up.

    Ports:
        valid: There is a flit in this cycle.
        last: It is a frame's trailer.
        data: The flit.
    """

    valid: Signal
    last: Signal
    data: Signal


def cable(flit_bytes: int) -> Bus[Cable]:
    """As its sender sees it."""
    parameters.power_of_two("flit_bytes", flit_bytes, 8, 128)
    return Bus(Cable, {"valid": Out(1), "last": Out(1), "data": Out(8 * flit_bytes)})
