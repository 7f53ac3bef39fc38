"""Takes a simulator's waves to the user's file."""

import struct
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tpugen.arch.errors import ToolError
from tpugen.arch.files import write_files

_BLOCK = struct.Struct(">BQ")  # an FST block's kind, and its length without that kind
_HIERARCHIES = (4, 6, 7)  # the kinds of block that name the signals, which are written last


def deliver_waves(written: Path, target: Path) -> None:
    """The simulators' FST writers ignore a full disk, so their file is checked first."""
    with written.open("rb") as file:
        if not _is_whole(file, written.stat().st_size):
            raise ToolError(f"the waves for {target} were cut short; is {written.parent} full?")
        file.seek(0)
        write_files({target: iter(partial(file.read, 1 << 20), b"")})


def _is_whole(file: BinaryIO, size: int) -> bool:
    at, kind = 0, None
    while at + _BLOCK.size <= size:
        file.seek(at)
        kind, length = _BLOCK.unpack(file.read(_BLOCK.size))
        at += 1 + length
    return at == size and kind in _HIERARCHIES
