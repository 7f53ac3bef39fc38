"""A vector command, a bundle, and the step that a cycle of a bundle is."""

from typing import Any

from amaranth import unsigned
from amaranth.lib import data

from tpugen.arch.commands import ADDRESSES, SCALARS
from tpugen.arch.vector import EXTENT_BITS, Bundle, field_widths
from tpugen.rtl.engine import PC_BITS

TRANSFERS = ("load0", "load1", "store")
LOADS = TRANSFERS[:2]
LANE = range(256)
PIPE = range(16)


def _layout(widths: dict[str, Any]) -> data.StructLayout:
    return data.StructLayout(
        {n: _layout(w) if isinstance(w, dict) else w for n, w in widths.items()}
    )


BUNDLE = _layout(field_widths(Bundle))


class VectorCommand(data.Struct):
    """``routine`` counts bundles into RMEM, and ``offsets`` count bytes into VMEM."""

    routine: unsigned(27)
    offsets: data.ArrayLayout(32, len(ADDRESSES))
    scalars: data.ArrayLayout(32, len(SCALARS))
    last_row: unsigned(EXTENT_BITS)
    last_pass: unsigned(EXTENT_BITS)
    last_lane: LANE
    final_lane: LANE  # the last in the last pass
    pc: unsigned(PC_BITS)


class Place(data.Struct):
    """Where in its command a bundle or a step is."""

    row: unsigned(EXTENT_BITS)
    pass_number: unsigned(EXTENT_BITS)
    last_lane: LANE
    last: unsigned(1)  # of its command


class Step(data.Struct):
    """It has a row for each pipe. ``place`` and ``offsets`` are those of the first.

    The rows past ``last_pipe`` are past the command's last. A step that has no other is not
    ``live``: it only takes its cycle. ``turn`` is the pipe whose row a fill keeps.
    """

    bundle: BUNDLE
    place: Place
    live: unsigned(1)
    last_pipe: PIPE
    turn: PIPE
    scalars: data.ArrayLayout(32, len(SCALARS))
    offsets: data.ArrayLayout(32, len(TRANSFERS))
