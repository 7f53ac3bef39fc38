"""Picks mutants of a block's Verilog."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.arch.chip import Chip
from tpugen.flow.cache import digest
from tpugen.flow.export import export

_SWAPS = {"&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "==": "!=", "!=": "=="}
_SWAPS |= {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "<<": ">>", ">>": "<<", "~": ""}
_OPERATOR = re.compile(r"(?<= )(?:[&|^+-]|[=!]=|[<>][<>=]?)(?= )|~")
# What is assigned, or else the condition of an `if`.
_STATEMENT = re.compile(
    r"(?m)^ +(?! *//)(?:(?:end else )?if \((.*)\) begin$|[^=;\n]*?<?= ([^;]*);)"
)


@dataclass(frozen=True)
class Mutant:
    """``after`` replaces the statement ``before``, which starts ``at`` an offset in ``file``."""

    file: str
    at: int
    before: str
    after: str

    @property
    def name(self) -> str:
        """It stays the same while the statement does."""
        return digest(self.file, self.before, self.after)[:8]

    def apply(self, text: str) -> str:
        return text[: self.at] + self.after + text[self.at + len(self.before) :]

    def __str__(self) -> str:
        before, after = (" ".join(text.split()) for text in (self.before, self.after))
        return f"{self.name} in {self.file}:\n  - {before}\n  + {after}"


def _changes(text: str) -> Iterator[tuple[int, str, str]]:
    """Each swaps an operator, drops an inversion, or sticks a condition."""
    for statement in _STATEMENT.finditer(text):
        whole, start = statement[0], statement.start()
        low, high = (end - start for end in statement.span(statement.lastindex or 0))
        edits = [(*x.span(), _SWAPS[x[0]]) for x in _OPERATOR.finditer(whole, low, high)]
        edits += [(low, high, stuck) for stuck in ("1'b0", "1'b1") if statement[1]]
        for first, last, new in edits:
            yield start, whole, whole[:first] + new + whole[last:]


def sample(chip: Chip, block: str, modules: str, count: int) -> list[Mutant]:
    """Mutants of the ``modules`` that match, chosen by their hashes, which no one can steer.

    Changes that differ only in their numbers, as in each lane of a row, count as one.
    """
    design, kinds = export(chip, block), dict[str, Mutant]()
    for path in design.sources:
        name = path.stem.removeprefix(f"{design.prefix}_")
        for change in _changes(path.read_text()) if re.fullmatch(modules, name) else ():
            mutant = Mutant(path.name, *change)
            kinds.setdefault(re.sub(r"(?<!'b)\d+", "", name + mutant.before + mutant.after), mutant)
    return sorted(kinds.values(), key=lambda mutant: mutant.name)[:count]
