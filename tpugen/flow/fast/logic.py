"""Logic of any width, done in words.

A value is a list of bits, the lowest first, and a bit is a place in a word. So wiring costs nothing
until an operation needs its bits side by side.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from tpugen.flow.fast.words import ALL, TOP, WORD, Word, Words

_HALF = WORD // 2
_Item = TypeVar("_Item")


class Bit(NamedTuple):
    word: Word
    place: int


Bits = list[Bit]


def chunks(bits: list[_Item], width: int = WORD) -> list[list[_Item]]:
    return [bits[start : start + width] for start in range(0, len(bits), width)]


class Logic:
    """Operands are as wide as each other, and so is a result that is not a single bit."""

    def __init__(self) -> None:
        self.words = Words()
        self._op = self.words.binary
        self.low, self.high = (Bit(self.words.constant(value), TOP) for value in (0, ALL))

    def bit(self, word: Word, place: int = TOP) -> Bit:
        """Bits that are sure to be equal come out equal."""
        if not word.ones >> place & 1:
            return self.low
        return self.high if word.value is not None else Bit(word, TOP if word.uniform else place)

    def bits(self, word: Word, width: int) -> Bits:
        return [self.bit(word, place) for place in range(width)]

    def constant(self, value: int, width: int) -> Bits:
        return [self.high if value >> place & 1 else self.low for place in range(width)]

    def resize(self, bits: Bits, width: int, *, signed: bool = False) -> Bits:
        return (bits + [bits[-1] if signed and bits else self.low] * width)[:width]

    def word(self, bits: Bits, *, clean: bool = True) -> Word:
        """``bits`` side by side. Above them are zeros if it is ``clean``, or else anything."""
        spare = 0 if clean else ALL << len(bits) & ALL
        total = self.words.constant(0)
        for moved, mask in self._parts(bits).items():
            needed = moved.ones & ~(mask | spare)
            total = self._op("or", total, self._op("and", moved, mask) if needed else moved)
        return total

    def bitwise(self, op: str, a: Bits, b: Bits) -> Bits:
        if len(a) == 1:
            return [self.bit(self._op(op, self._flag(a[0]), self._flag(b[0])))]
        return [
            bit for x, y in zip(chunks(a), chunks(b), strict=True) for bit in self._wrap(op, x, y)
        ]

    def invert(self, a: Bits) -> Bits:
        return self.bitwise("xor", a, [self.high] * len(a))

    def choose(self, condition: Bit, yes: Bits, no: Bits) -> Bits:
        if condition in (self.low, self.high):
            return yes if condition == self.high else no
        flag = self._flag(condition)
        if len(yes) == 1:
            return [self.bit(self.words.pick(flag, self._flag(yes[0]), self._flag(no[0])))]
        result: Bits = []
        for x, y in zip(chunks(yes), chunks(no), strict=True):
            picked = self.words.pick(flag, self.word(x, clean=False), self.word(y, clean=False))
            result += x if x == y else self.bits(picked, len(x))
        return result

    def any(self, a: Bits) -> Bits:
        return self.invert(self.equal(a, [self.low] * len(a)))

    def parity(self, a: Bits) -> Bits:
        while len(a) > 1:
            half = (len(a) + 1) // 2
            a = self.bitwise("xor", a[:half], self.resize(a[half:], half))
        return a

    def equal(self, a: Bits, b: Bits) -> Bits:
        """Bits that meet constants are compared where they lie."""
        known, rest = dict[Bit, bool](), list[tuple[Bit, Bit]]()
        for x, y in zip(a, b, strict=True):
            fixed = y in (self.low, self.high) and x not in (self.low, self.high)
            if not fixed or known.setdefault(x, y == self.high) != (y == self.high):
                rest += [(x, y)] * (x != y)
        tests: list[Word] = []
        for word in dict.fromkeys(bit.word for bit in known):
            places = {bit.place: wanted for bit, wanted in known.items() if bit.word is word}
            mask = sum(1 << place for place in places)
            value = sum(wanted << place for place, wanted in places.items())
            if len(places) == 1:
                tests += [self._op("xor", self._flag(Bit(word, *places)), 0 if value else ALL)]
            else:
                tests += [self._op("eq", self._op("and", word, mask), value)]
        sides = (chunks([pair[side] for pair in rest]) for side in (0, 1))
        tests += [self._op("eq", self.word(x), self.word(y)) for x, y in zip(*sides, strict=True)]
        return [self.bit(reduce(lambda x, y: self._op("and", x, y), tests, self.high.word))]

    def less(self, a: Bits, b: Bits, *, signed: bool) -> Bits:
        if len(a) + (not signed) <= WORD:
            x, y = (self.word(self.resize(side, WORD, signed=signed)) for side in (a, b))
            return [self.bit(self._op("lt", x, y))]
        upper = self.less(a[TOP:], b[TOP:], signed=signed)
        lower = self.less(a[:TOP], b[:TOP], signed=False)
        return self.choose(self.equal(a[TOP:], b[TOP:])[0], lower, upper)

    def add(self, a: Bits, b: Bits, op: str = "add") -> Bits:
        """Or subtracts. Wide values go 31 bits at a time, which leaves a bit for the carry."""
        if len(a) <= WORD:
            return self._wrap(op, a, b)
        result, carry = list[Bit](), self.low
        for x, y in zip(chunks(a, TOP), chunks(b, TOP), strict=True):
            total = self._op(op, self._op(op, self.word(x), self.word(y)), self.word([carry]))
            result, carry = result + self.bits(total, len(x)), self.bit(total)
        return result

    def multiply(self, a: Bits, b: Bits) -> Bits:
        if (width := len(a)) <= WORD:
            return self._wrap("mul", a, b)
        total = [self.low] * width
        for i, x in enumerate(chunks(a, _HALF)):
            for j, y in enumerate(chunks(b, _HALF)):
                if (start := (i + j) * _HALF) < width:
                    product = self.bits(self._op("mul", self.word(x), self.word(y)), WORD)
                    total[start:] = self.add(total[start:], self.resize(product, width - start))
        return total

    def shift(self, op: str, a: Bits, distance: Bits) -> Bits:
        """``op`` is shl, shr or sra. A word moves at once, and more bits in powers of two."""
        width, at_once = len(a), TOP.bit_length() * (len(a) <= WORD)
        fill = [a[-1] if op == "sra" else self.low] * width
        if at_once:
            whole = self.word(self.resize(a, WORD, signed=op == "sra"))
            a = self.bits(self._op(op, whole, self.word(distance[:at_once])), width)
        stages = max(at_once, (width - 1).bit_length())
        for stage, bit in list(enumerate(distance))[at_once:stages]:
            step = 1 << stage
            moved = fill[:step] + a[:-step] if op == "shl" else a[step:] + fill[:step]
            a = self.choose(bit, moved, a)
        return self.choose(self.any(distance[stages:])[0], fill, a)

    def lookup(self, table: Sequence[int], width: int, index: Bits) -> Bits:
        """``table`` has an entry for every value of ``index``."""
        result: Bits = []
        for low in range(0, width, WORD):
            column = tuple(entry >> low & ALL for entry in table)
            result += self.bits(self.words.lookup(column, self.word(index)), WORD)
        return result[:width]

    def _wrap(self, op: str, a: Bits, b: Bits) -> Bits:
        """An operation whose low bits do not depend on its operands' high ones."""
        return self.bits(self._op(op, self.word(a, clean=False), self.word(b, clean=False)), len(a))

    def _flag(self, bit: Bit) -> Word:
        """A word with ``bit`` on top."""
        return self._op("shl", bit.word, TOP - bit.place)

    def _parts(self, bits: Bits) -> dict[Word, int]:
        """Words that have some of ``bits`` in the right places, each with a mask of those."""
        parts: dict[Word, int] = {}
        for start, stop, end in _runs(bits):
            word, place = bits[start]
            if word.uniform:
                moved = word
            elif end > stop:  # its last bit repeats, as a sign does
                distance = TOP if stop - start == 1 else WORD - stop
                moved = self._op("sra", self._flag(bits[stop - 1]), distance)
            else:
                moved = self._op("shl" if start > place else "shr", word, abs(start - place))
            parts[moved] = parts.get(moved, 0) | (1 << end) - (1 << start)
        return parts


def _runs(bits: Bits) -> Iterator[tuple[int, int, int]]:
    """Bits ``start`` to ``stop`` are neighbours in a word, and the last repeats up to ``end``."""
    start = 0
    while start < len(bits):
        (word, place), stop = bits[start], start + 1
        while stop < len(bits) and bits[stop] == (word, place + stop - start):
            stop += 1
        end = stop
        while end < len(bits) and bits[end] == bits[stop - 1]:
            end += 1
        yield start, stop, end
        start = end
