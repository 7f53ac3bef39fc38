"""Machine code with labels, and its layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from tpugen.arch.errors import InputError
from tpugen.arch.isa import FIELDS, INSTRUCTIONS

_OPPOSITES = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt"}


class Label:
    """A place in the code."""


class Seam(Label):
    """A place where the code may be cut."""


@dataclass(frozen=True, eq=False)
class Mark(Label):
    """The code from here on goes by these ``names``."""

    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Jump:
    """Goes to ``target``: always, or if the ``branch`` of that name is taken on ``registers``."""

    target: Label
    branch: str | None = None
    registers: tuple[int, int] = (0, 0)


Code = list[int | Label | Jump]  # an integer is an instruction's word


def word(name: str, **fields: int) -> int:
    return INSTRUCTIONS[name].encode(**fields)


def places_of(code: Code) -> tuple[dict[Label | Jump, int], set[Jump]]:
    """The address of each label and jump, and the branches that do not reach."""
    far: set[Jump] = set()
    while True:
        sizes = (0 if isinstance(x, Label) else 8 if x in far else 4 for x in code)
        starts = zip(code, accumulate(sizes, initial=0), strict=False)
        places = {x: at for x, at in starts if not isinstance(x, int)}
        branches = (x for x in places if isinstance(x, Jump) and x.branch and x not in far)
        if not (
            more := [
                x for x in branches if places[x.target] - places[x] not in FIELDS["near"].values
            ]
        ):
            return places, far
        far.update(more)


def lay_out(code: Code) -> bytes:
    """A branch that does not reach becomes the opposite branch round a jump."""
    (places, far), words = places_of(code), list[int]()
    for x in code:
        if not isinstance(x, Label):
            words += [x] if isinstance(x, int) else _jump(x, places, far=x in far)
    return b"".join(x.to_bytes(4, "little") for x in words)


def _jump(jump: Jump, places: Mapping[Label | Jump, int], *, far: bool) -> list[int]:
    distance, (rs1, rs2) = places[jump.target] - places[jump] - 4 * far, jump.registers
    if jump.branch and not far:
        return [word(jump.branch, rs1=rs1, rs2=rs2, near=distance)]
    if distance not in FIELDS["far"].values:
        raise InputError("a loop or a condition has more code than any IMEM holds")
    around = [word(_OPPOSITES[jump.branch], rs1=rs1, rs2=rs2, near=8)] if jump.branch else []
    return [*around, word("jal", rd=0, far=distance)]
