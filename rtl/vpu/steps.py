"""A vector command, a bundle, and the step that a cycle of a bundle is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

from amaranth import unsigned
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.chip import Chip
from tpugen.arch.commands import ADDRESSES, SCALARS
from tpugen.arch.vector import EXTENT_BITS, Bundle, Op, field_widths
from tpugen.arch.widths import vector_ops, vector_pipes
from tpugen.rtl.control import CoreBits

TRANSFERS = ("load0", "load1", "store")
LOADS = TRANSFERS[:2]
LANE = range(256)
PIPE = range(16)


def _layout(widths: Mapping[str, object]) -> data.StructLayout:
    return data.StructLayout(
        {
            n: w if isinstance(w, int) else _layout(cast(Mapping[str, object], w))
            for n, w in widths.items()
        }
    )


BUNDLE = _layout(field_widths(Bundle))


def vector_command(bits: CoreBits) -> data.StructLayout:
    """``routine`` counts bundles into RMEM, and ``offsets`` count bytes into VMEM."""
    return data.StructLayout(
        {
            "routine": bits.routine,
            "offsets": data.ArrayLayout(bits.vmem, len(ADDRESSES)),
            "scalars": data.ArrayLayout(32, len(SCALARS)),
            "last_row": EXTENT_BITS,
            "last_pass": EXTENT_BITS,
            "last_lane": LANE,
            "final_lane": LANE,  # the last in the last pass
            "pc": bits.pc,
        }
    )


class Place(data.Struct):
    """Where in its command a bundle or a step is."""

    row: unsigned(EXTENT_BITS)
    pass_number: unsigned(EXTENT_BITS)
    last_lane: LANE
    last: unsigned(1)  # of its command


@dataclass(frozen=True)
class VpuShape:
    """``pipes`` of ``lanes`` each, which do ``ops`` on rows of ``size`` words."""

    size: int
    lanes: int
    pipes: int
    ops: frozenset[Op]
    port_bytes: int
    vmem_bytes: int
    rmem_bytes: int
    bits: CoreBits

    @classmethod
    def of(cls, chip: Chip) -> Self:
        widths = chip.size, chip.lanes, vector_pipes(chip)
        memories = chip.port_bytes, chip.vmem, chip.rmem
        return cls(*widths, vector_ops(chip), *memories, CoreBits.of(chip))

    @property
    def part_bits(self) -> int:
        """With fewer lanes than ``size``, a step has only a part of a row."""
        return exact_log2(self.size // self.lanes)

    @property
    def step(self) -> data.StructLayout:
        """It has a row for each pipe. ``place`` and ``offsets`` are those of the first.

        The rows past ``last_pipe`` are past the command's last. A step that has no other is not
        ``live``: it only takes its cycle. ``turn`` is the pipe whose row a fill keeps.
        """
        return data.StructLayout(
            {
                "bundle": BUNDLE,
                "place": Place,
                "live": 1,
                "last_pipe": PIPE,
                "turn": PIPE,
                "part": self.part_bits,
                "gathers": min(self.part_bits, 1),  # it only shows its part to the cross-lane unit
                "ends_row": 1,
                "scalars": data.ArrayLayout(32, len(SCALARS)),
                "offsets": data.ArrayLayout(self.bits.vmem, len(TRANSFERS)),
            }
        )
