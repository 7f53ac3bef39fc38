"""The assembler. ``docs/programming.md`` describes its syntax."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from tpugen.arch.address_map import Space
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, Instruction
from tpugen.arch.options import Option
from tpugen.arch.units import to_signed
from tpugen.kernels.program import Buffer, Program, next_address

_NAME = r"[A-Za-z_.][\w.]*"
_DECIMAL = re.compile("-?(0|[1-9][0-9]{0,24})")
_PART = re.compile("%(hi|lo|top)")
_MAX_SECTION_BYTES = 1 << 24
_MAX_VALUE_BITS = 128  # or a few lines that square each other would never end
_MAX_NESTING = 16
_DATA_BYTES = {".byte": 1, ".half": 2, ".word": 4}

# Each stands for one instruction, with its own operands in place of the numbers.
_ALIASES = {
    "nop": "addi zero, zero, 0",
    "mv": "addi {0}, {1}, 0",
    "not": "xori {0}, {1}, -1",
    "neg": "sub {0}, zero, {1}",
    "seqz": "sltiu {0}, {1}, 1",
    "snez": "sltu {0}, zero, {1}",
    "beqz": "beq {0}, zero, {1}",
    "bnez": "bne {0}, zero, {1}",
    "bgt": "blt {1}, {0}, {2}",
    "ble": "bge {1}, {0}, {2}",
    "j": "jal zero, {0}",
    "jr": "jalr zero, 0({0})",
    "call": "jal ra, {0}",
    "ret": "jalr zero, 0(ra)",
}


def split_constant(value: int) -> tuple[int, int]:
    """The operands of a ``lui`` and an ``addi`` that add up to a 32-bit ``value``."""
    low = to_signed(value, 12)
    return (value - low >> 12) % (1 << 20), low


def assemble(source: str, *, name: str = "program") -> Program:
    """Assembles ``source``. Errors are reported with ``name`` and the line."""
    far_branches: set[int] = set()
    while True:
        assembler = _Assembler(far_branches)
        try:
            for assembler.line, text in enumerate(source.splitlines(), 1):
                assembler.read(text)
            known = len(far_branches)
            program = assembler.link()
        except InputError as error:
            raise InputError(f"{name}, line {max(assembler.line, 1)}: {error}") from None
        if len(far_branches) == known:
            return program


@dataclass
class _Section:
    base: int
    image: bytearray = field(default_factory=bytearray)

    @property
    def here(self) -> int:
        return self.base + len(self.image)


class _Assembler:
    """Reading lays out the sections. Linking fills in whatever may name a later label."""

    def __init__(self, far_branches: set[int]) -> None:
        self.line = 0
        self._far_branches = far_branches  # by line; linking adds those that do not reach
        self._text, self._data = _Section(Space.IMEM.base), _Section(Space.SMEM.base)
        self._section = self._text
        self._symbols = {space.name: space.base for space in Space}
        self._buffers: dict[str, Buffer] = {}
        self._options: set[Option] = set()
        self._holes: list[tuple[int, _Section, int, int, Callable[[int], int]]] = []

    def read(self, text: str) -> None:
        text = re.split("#|//", text)[0].strip()
        while label := re.match(rf"({_NAME})\s*:\s*", text):
            self._define(label[1], self._section.here)
            text = text[label.end() :]
        if text:
            word, *rest = text.split(None, 1)
            operands = [operand.strip() for operand in rest[0].split(",")] if rest else []
            handle = self._directive if word.startswith(".") else self._instruction
            handle(word.lower(), operands)

    def link(self) -> Program:
        if not self._text.image:
            raise InputError("there are no instructions")
        for line, section, address, size, value in self._holes:
            self.line, at = line, address - section.base
            section.image[at : at + size] = value(address).to_bytes(size, "little")
        text, data = bytes(self._text.image), bytes(self._data.image)
        entry = self._symbols.get("_start", 0)
        return Program(text, data, entry, self._buffers, options=frozenset(self._options))

    def _define(self, name: str, value: int) -> None:
        if not re.fullmatch(_NAME, name):
            raise InputError(f"{name!r} is not a name")
        if name in self._symbols:
            raise InputError(f"{name} is defined twice")
        self._symbols[name] = value

    def _reserve(self, size: int, value: Callable[[int], int] | None = None) -> None:
        if not 0 <= size <= _MAX_SECTION_BYTES - len(self._section.image):
            raise InputError(f"a section cannot grow by {size} bytes; it holds at most 16 MiB")
        if value:
            self._holes.append((self.line, self._section, self._section.here, size, value))
        self._section.image += bytes(size)

    def _directive(self, word: str, operands: list[str]) -> None:
        match word, operands:
            case ".text" | ".data", []:
                self._section = self._text if word == ".text" else self._data
            case ".globl" | ".global", _:
                pass
            case ".equ", [name, value]:
                self._define(name, self._evaluate(value))
            case ".space" | ".zero", [size]:
                self._reserve(self._evaluate(size))
            case ".align", [power] if 0 <= self._evaluate(power) <= 12:
                self._reserve(-self._section.here % (1 << self._evaluate(power)))
            case ".byte" | ".half" | ".word", [_, *_]:
                size = _DATA_BYTES[word]
                for text in operands:
                    self._reserve(size, lambda _, text=text: self._bits(text, 8 * size))
            case ".input" | ".output", [name, dtype, *shape]:
                role = "input" if word == ".input" else "output"
                address, extents = next_address(self._buffers), tuple(map(self._evaluate, shape))
                self._define(name, address)
                self._buffers[name] = Buffer(address, dtype.lower(), extents, role)
            case _:
                raise InputError(f"unknown directive, or wrong operands for it: {word}")

    def _instruction(self, word: str, operands: list[str]) -> None:
        if word in _ALIASES:
            _expect(word, operands, len(set(re.findall(r"{\d}", _ALIASES[word]))))
            self.read(_ALIASES[word].format(*operands))
        elif word in ("li", "la"):
            _expect(word, operands, 2)
            self._load_constant(*operands)
        elif word in INSTRUCTIONS:
            if self._section.here % 4:
                raise InputError("an instruction must start on a multiple of 4; add '.align 2'")
            instruction = INSTRUCTIONS[word]
            texts = _match_syntax(instruction, operands)
            if word == "set.ext":
                self._options.add(Option.TWO_TEAMS)
            if instruction.group == "branch" and self.line in self._far_branches:
                opposite = next(
                    i for i in INSTRUCTIONS.values() if i.match == instruction.match ^ 1 << 12
                )
                self._reserve(4, lambda pc: self._encode(opposite, texts | {"near": ".+8"}, pc))
                self.read(f"j {texts['near']}")
            else:
                self._reserve(4, lambda pc: self._encode(instruction, texts, pc))
        else:
            raise unknown("instruction", word, [*INSTRUCTIONS, *_ALIASES, "li", "la"])

    def _load_constant(self, rd: str, text: str) -> None:
        """One instruction if the value is known by now and allows it, else two."""
        try:
            upper, low = split_constant(self._bits(text, 32))
        except InputError:
            upper = low = -1
        if upper:
            self.read(f"lui {rd}, %hi({text})")
        if low or not upper:
            self.read(f"addi {rd}, {rd if upper else 'zero'}, %lo({text})")

    def _encode(self, instruction: Instruction, texts: dict[str, str], pc: int) -> int:
        values = {}
        for name, text in texts.items():
            kind = FIELDS[name]
            if kind.names:
                if text.lower() not in kind.names:
                    raise unknown("register" if "zero" in kind.names else name, text, kind.names)
                values[name] = kind.names[text.lower()]
                continue
            values[name] = self._evaluate(text, here=pc) - (pc if kind.pc_relative else 0)
            if name == "near" and values[name] not in kind.values:
                self._far_branches.add(self.line)
            elif values[name] not in kind.values:
                what = "the distance to " if kind.pc_relative else ""
                raise InputError(
                    f"{what}{text} is {values[name]}, but {instruction.name} takes "
                    f"{kind.values[0]} to {kind.values[-1]} in steps of {kind.values.step}"
                )
        return instruction.encode(**values)

    def _bits(self, text: str, bits: int) -> int:
        value = self._evaluate(text)
        if not -(1 << bits - 1) <= value < 1 << bits:
            raise InputError(f"{text} is {value:#x}, which does not fit {bits} bits")
        return value % (1 << bits)

    def _evaluate(self, text: str, here: int | None = None) -> int:
        """A sum of products of numbers and symbols, or %hi, %lo or %top of one."""
        if _DECIMAL.fullmatch(text):  # as most are
            return int(text)
        if part := re.fullmatch(rf"{_PART.pattern}\((.{{,1000}})\)", text):
            if part[2].count("(") > _MAX_NESTING:
                raise InputError(f"%{part[1]} is nested more than {_MAX_NESTING} deep")
            if part[1] == "top":
                return self._evaluate(part[2]) >> 32
            return split_constant(self._bits(part[2], 32))[part[1] == "lo"]
        if not re.fullmatch(r"[+-]?\s*[\w.]+(\s*[-+*]\s*[\w.]+)*", text):
            raise InputError(f"{text!r} is not a number, a symbol, or a sum of products of them")
        total = 0
        for sign, term in re.findall(r"([+-]?)([^+-]+)", text):
            value = -1 if sign == "-" else 1
            for factor in term.split("*"):
                value *= self._atom(factor.strip(), here)
                if value.bit_length() > _MAX_VALUE_BITS:
                    raise InputError(f"{text:.60} has more than {_MAX_VALUE_BITS} bits")
            total += value
        return total

    def _atom(self, text: str, here: int | None) -> int:
        if text == "." and here is not None:
            return here
        if re.fullmatch(r"0[xX][0-9a-fA-F_]{1,24}|0[bB][01_]{1,80}|0|[1-9][0-9_]{0,24}", text):
            try:
                return int(text, 0)
            except ValueError:
                raise InputError(f"{text!r} is not a number") from None
        if text not in self._symbols:
            raise InputError(f"{text!r} is neither a number nor a defined symbol")
        return self._symbols[text]


def _expect(word: str, operands: Sequence[str], count: int) -> None:
    if len(operands) != count:
        raise InputError(f"{word} takes {count} operands, not {len(operands)}")


@cache
def _field_names(syntax: str) -> list[list[str]]:
    return [re.findall(r"{(\w+)}", part) for part in syntax.split(",") if part]


def _match_syntax(instruction: Instruction, operands: Sequence[str]) -> dict[str, str]:
    """The text of each field. Of ``imm(rs1)``, either half may be left out."""
    parts = _field_names(instruction.syntax)
    _expect(instruction.name, operands, len(parts))
    texts = {}
    for names, operand in zip(parts, operands, strict=True):
        if len(names) == 1:
            found = [operand]
        elif operand.lower() in FIELDS["rs1"].names:
            found = ["0", operand]
        elif (both := re.fullmatch(r"(.*)\(\s*(\w+)\s*\)", operand)) and not _PART.fullmatch(
            both[1]
        ):
            found = [both[1].strip() or "0", both[2]]
        else:
            found = [operand, "zero"]
        texts |= dict(zip(names, found, strict=True))
    return texts
