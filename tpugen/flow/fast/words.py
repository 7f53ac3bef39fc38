"""Operations on 32-bit words, the only kind that a vector lane does. Equal ones are made once."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

WORD = 32
TOP = WORD - 1
ALL = (1 << WORD) - 1


def _signed(value: int) -> int:
    return value - (value >> TOP << WORD)


# A shift's distance is always below 32. A comparison gives all ones or zero.
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "sra": lambda a, b: _signed(a) >> b,
    "eq": lambda a, b: -(a == b),
    "lt": lambda a, b: -(_signed(a) < _signed(b)),
}
SHIFTS = ("shl", "shr", "sra")
_COMMUTATIVE = ("and", "or", "xor", "add", "mul", "eq")
_IDENTITY = {"and": ALL, "mul": 1} | dict.fromkeys(("or", "xor", "add", "sub", *SHIFTS), 0)

Detail = int | str | tuple[int, ...] | None


@dataclass(eq=False, frozen=True)
class Word:
    """``ones`` has the bits that can be set. In a ``uniform`` word, all bits are equal.

    ``detail`` is a constant's value, a variable's name or a lookup's table.
    """

    op: str
    operands: tuple["Word", ...]
    detail: Detail
    ones: int
    uniform: bool

    @property
    def value(self) -> int | None:
        return self.detail if isinstance(self.detail, int) else None


class Words:
    """Makes words, and simplifies each as far as its operands allow."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, tuple[Word, ...], Detail], Word] = {}

    def constant(self, value: int) -> Word:
        value &= ALL
        return self._make("constant", (), value, value, value in (0, ALL))

    def variable(self, name: str) -> Word:
        return self._make("variable", (), name, ALL)

    def lookup(self, table: tuple[int, ...], index: Word) -> Word:
        if index.value is not None:
            return self.constant(table[index.value])
        return self._make("lookup", (index,), table, (1 << max(table).bit_length()) - 1)

    def pick(self, condition: Word, yes: Word, no: Word) -> Word:
        """``yes`` if the top bit of ``condition`` is set, or else ``no``."""
        if yes is no or not condition.ones >> TOP:
            return no
        if condition.value is not None:
            return yes
        if condition.op == "xor" and condition.operands[1].value == ALL:
            return self.pick(condition.operands[0], no, yes)
        if condition.uniform and no.value == 0:
            return self.binary("and", condition, yes)
        uniform = yes.uniform and no.uniform
        return self._make("pick", (condition, yes, no), None, yes.ones | no.ones, uniform)

    def binary(self, op: str, a: Word, other: Word | int) -> Word:
        b = self.constant(other) if isinstance(other, int) else other
        if a.value is not None and b.value is not None:
            return self.constant(_FOLDS[op](a.value, b.value))
        if a.value is not None and op in _COMMUTATIVE:
            a, b = b, a
        if b.value is not None and (simpler := self._with_constant(op, a, b.value)):
            return simpler
        if not (ones := _ones(op, a, b)):
            return self.constant(0)
        bitwise = op in ("and", "or", "xor") and a.uniform and b.uniform
        uniform = bitwise or op in ("eq", "lt") or (op, b.value) == ("sra", TOP)
        return self._make(op, (a, b), None, ones, uniform)

    def _with_constant(self, op: str, a: Word, value: int) -> Word | None:
        if value == _IDENTITY.get(op) or (op == "sra" and a.uniform):
            return a
        if op == "and" and not a.ones & ~value:
            return a
        if op == "or" and not a.ones & ~value:
            return self.constant(value)
        if op in ("and", "or", "xor") and a.op == op and a.operands[1].value is not None:
            return self.binary(op, a.operands[0], _FOLDS[op](a.operands[1].value, value))
        return None

    def _make(
        self, op: str, operands: tuple[Word, ...], detail: Detail, ones: int, uniform: bool = False
    ) -> Word:
        if (key := (op, operands, detail)) not in self._made:
            self._made[key] = Word(op, operands, detail, ones, uniform)
        return self._made[key]


def _ones(op: str, a: Word, b: Word) -> int:
    def up_to(largest: int) -> int:
        return (1 << largest.bit_length()) - 1 & ALL

    match op:
        case "and":
            return a.ones & b.ones
        case "or" | "xor":
            return a.ones | b.ones
        case "add" | "mul":
            return up_to(_FOLDS[op](a.ones, b.ones))
        case "shl" | "shr" | "sra" if b.value is not None:
            return _FOLDS[op](a.ones, b.value) & ALL
        case "shr":
            return up_to(a.ones)
        case _:
            return ALL
