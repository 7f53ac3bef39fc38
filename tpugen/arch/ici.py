"""The inter-chip interconnect's constants: remote addresses, packets and routes."""

from dataclasses import dataclass

LINK_NAMES = ("+x", "-x", "+y", "-y", "+z", "-z")
CHANNELS = 2  # virtual ones, on each link
INBOXES = 8  # in each core

CHIP_BITS = 14
# The chip number NEIGHBOUR + n means whichever chip is at the other end of link n.
NEIGHBOUR = (1 << CHIP_BITS) - 8

# The fields of a send's ``dst_hi`` above the address itself, as (position, width).
REMOTE_FIELDS = {"core": (8, 3), "inbox": (12, 3), "chip": (16, CHIP_BITS)}

# A flit is what a link carries in a cycle. A packet is a header flit and at most this many more.
PAYLOAD_FLITS = 32
# The replay buffer, and the receiver's buffer for each channel.
BUFFER_FLITS = 256
# What a chip can queue for each link, so that one send engine keeps all of them busy.
QUEUE_FLITS = 512

# A frame's last flit, from bit 0. Counts of flits wrap at twice BUFFER_FLITS.
TRAILER_FIELDS = {
    "crc": (32, "CRC-32 of the whole frame, with this field as zero."),
    "position": (9, "Flits of packets sent so far, this one's included."),
    "attempt": (1, "Flips with each replay."),
    "channel": (1, "The packet's virtual channel."),
    "accepted": (9, "Flits accepted so far in the other direction."),
    "wanted": (1, "The attempt that is awaited there. Flipping it asks for a replay."),
    "freed": (9, "Flits that have left one channel's buffer so far: the credits."),
    "freed_channel": (1, "Which channel that is."),
}


@dataclass(frozen=True)
class LinkShape:
    """A link of ``flit_bytes`` each way. Only its proof has smaller buffers and packets."""

    flit_bytes: int
    buffer_flits: int = BUFFER_FLITS
    payload_flits: int = PAYLOAD_FLITS

    @property
    def count_bits(self) -> int:
        return self.buffer_flits.bit_length()


@dataclass(frozen=True, kw_only=True)
class IciShape(LinkShape):
    """``links`` links, for memories with rows of ``row_bytes``, and routes to ``chips`` chips."""

    links: int
    row_bytes: int
    chips: int

    @property
    def row_flits(self) -> int:
        return self.row_bytes // self.flit_bytes

    @property
    def packet_rows(self) -> int:
        """A packet stays within an aligned block of this many rows."""
        return self.payload_flits // self.row_flits


def least_link_width(row_bytes: int) -> int:
    """In bytes. A row must fit one packet, and a trailer one flit."""
    return max(row_bytes // PAYLOAD_FLITS, 8)


def link_name(link: int) -> str:
    return f"link {link} ({LINK_NAMES[link]})"
