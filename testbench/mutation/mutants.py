"""Picks mutants of a block's Verilog."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tpugen.arch.chip import Chip
from tpugen.flow.cache import digest
from tpugen.flow.export import export

_SWAPS = {"&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "==": "!=", "!=": "=="}
_SWAPS |= {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "<<": ">>", ">>": "<<", "~": ""}
_OPERATOR = re.compile(r"(?<= )(?:[&|^+-]|[=!]=|[<>][<>=]?)(?= )|~")
_NUMBERS = re.compile(r"'h[0-9a-f]+|(?<!'b)\d+|\s+")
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


def mutants_in(chip: Chip, block: str, modules: str) -> dict[str, list[Mutant]]:
    """All mutants of the ``modules`` that match, by kind.

    Changes that differ only in their numbers, as in each lane of a row, are of one kind.
    """
    design, kinds = export(chip, block), defaultdict[str, list[Mutant]](list)
    for path in design.sources:
        name = path.stem.removeprefix(f"{design.prefix}_")
        for change in _changes(path.read_text()) if re.fullmatch(modules, name) else ():
            mutant = Mutant(path.name, *change)
            kinds[_NUMBERS.sub("", name + mutant.before + mutant.after)].append(mutant)
    return kinds


def sample(
    kinds: Iterable[Sequence[Mutant]], count: int, *, salt: str, without: Collection[str]
) -> list[Mutant]:
    """One mutant of each of ``count`` kinds, chosen by hashes that only ``salt`` can steer.

    It leaves out each kind that has a mutant named in ``without``.
    """
    fresh = [kind[0] for kind in kinds if not any(mutant.name in without for mutant in kind)]
    return sorted(fresh, key=lambda mutant: digest(salt, mutant.name))[:count]
