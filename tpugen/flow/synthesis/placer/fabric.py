"""Where an ECP5-85F has sites, and roughly what its cells and wires take in nanoseconds."""

from enum import IntEnum
from itertools import product

import numpy as np
from numpy.typing import NDArray

COLUMNS, ROWS = 127, 96


class Slot(IntEnum):
    """A tile's places. It has eight for LUTs and eight for flip-flops, two in each slice."""

    LUT = 0
    FF = 8
    RAM = 16
    DSP = 17


SLOTS = 18
_RAM_ROWS, _DSP_ROWS = (22, 46, 70, 82), (10, 34, 58)
# Hard blocks come four to a group of nine columns, at these offsets and under these names.
_GROUPS = (*range(4, 67, 9), *range(69, 123, 9))
_RAMS = {0: "EBR0", 2: "EBR1", 4: "EBR2", 6: "EBR3"}
_DSPS = {0: "MULT18_0", 1: "MULT18_1", 4: "MULT18_4", 5: "MULT18_5"}

# At speed 8. The other grades are slower all round, which changes no placement.
CLOCK_TO_FF, CLOCK_TO_LUT_RAM, CLOCK_TO_RAM = 0.40, 0.75, 4.3
THROUGH_LUT, THROUGH_DSP = 0.18, 3.1
INTO_CARRY, ALONG_CARRY, OUT_OF_CARRY = 0.36, 0.056, 0.33
# A wire costs a base, more for each tile, that again for the first NEAR tiles, and its load.
WIRE_BASE, PER_TILE, NEAR, PER_DOUBLED_FANOUT = 0.38, 0.042, 5, 0.03


def sites() -> NDArray[np.bool_]:
    """Which slots exist, by row, column and slot."""
    found = np.zeros((ROWS, COLUMNS, SLOTS), bool)
    found[2:-2, 2:-2, : Slot.RAM] = True
    found[[*_RAM_ROWS, *_DSP_ROWS]] = False
    for slot, rows, offsets in ((Slot.RAM, _RAM_ROWS, _RAMS), (Slot.DSP, _DSP_ROWS, _DSPS)):
        for row, group, offset in product(rows, _GROUPS, offsets):
            found[row, group + offset, slot] = True
    return found


def site_name(column: int, row: int, slot: int, *, write_port: bool) -> str:
    """nextpnr's name for a slot. A LUT RAM's ``write_port`` has a name of its own."""
    if slot >= Slot.RAM:
        offset = column - max(group for group in _GROUPS if group <= column)
        name = (_RAMS if slot == Slot.RAM else _DSPS)[offset]
    else:
        part = "RAMW" if write_port else f"{'K' if slot < Slot.FF else 'FF'}{slot % 2}"
        name = f"SLICE{'ABCD'[slot % 8 // 2]}.{part}"
    return f"X{column}/Y{row}/{name}"
