"""Adds up Verilator's coverage counts."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

_KINDS = {"line": "lines", "branch": "lines", "toggle": "toggles"}


class Point(NamedTuple):
    """A block or a branch, under "lines", or one bit's rise or fall, under "toggles"."""

    kind: str
    module: str
    line: int
    what: str


class CodeCoverage:
    """A point that the chip has several instances of is hit if any of them is."""

    def __init__(self) -> None:
        self._counts = Counter[bytes]()

    def take(self, file: Path) -> None:
        """Adds the counts in ``file``, and removes it."""
        for line in file.read_bytes().splitlines()[1:]:
            key, _, count = line.rpartition(b"' ")
            self._counts[key] += int(count)
        file.unlink()

    def points(self) -> Counter[Point]:
        found = Counter[Point]()
        for key, count in self._counts.items():
            fields = dict(re.findall("\x01([^\x02]*)\x02([^\x01]*)", key.decode()))
            what = f"{fields['o']}, column {fields['n']}"
            found[Point(_KINDS[fields["t"]], Path(fields["f"]).stem, int(fields["l"]), what)] += (
                count
            )
        return found
