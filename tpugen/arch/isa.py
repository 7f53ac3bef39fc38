"""The instruction set: RV32IM, and the instructions that drive the command queues.

The assembler, the disassembler, the RTL decoder, the C header, the manual and the random program
generator all read this declaration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter

from tpugen.arch.commands import COMMANDS, EXTENDED_OPERANDS, SEMAPHORES, Operand, Queue
from tpugen.arch.formats import DTYPE_BITS, DTYPES
from tpugen.arch.packed import PACKED_BITS, PACKED_TYPES
from tpugen.arch.units import to_signed

ISA_VERSION = 2  # the latest, which is the first with options

REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{n}" for n in range(8)),
    *(f"s{n}" for n in range(2, 12)),
    *(f"t{n}" for n in range(3, 7)),
)


@dataclass(frozen=True)
class Field:
    """A value that is scattered over an instruction word.

    ``pieces`` are (position in the word, width), from the value's lowest stored bit upward.
    Below them lie ``shift`` zeros. If the field has ``names``, only those values are defined.
    """

    pieces: tuple[tuple[int, int], ...]
    signed: bool = False
    shift: int = 0
    pc_relative: bool = False
    names: Mapping[str, int] = field(default_factory=dict[str, int])

    @cached_property
    def width(self) -> int:
        return self.shift + sum(width for _, width in self.pieces)

    @cached_property
    def values(self) -> range:
        """Every value that fits."""
        low = -(1 << (self.width - 1)) if self.signed else 0
        return range(low, low + (1 << self.width), 1 << self.shift)

    def insert(self, value: int) -> int:
        word, value = 0, value >> self.shift
        for position, width in self.pieces:
            word |= (value % (1 << width)) << position
            value >>= width
        return word

    def extract(self, word: int) -> int:
        value = 0
        for position, width in reversed(self.pieces):
            value = value << width | (word >> position) % (1 << width)
        value <<= self.shift
        return to_signed(value, self.width) if self.signed else value


_REGISTERS = (
    {name: n for n, name in enumerate(REGISTER_NAMES)} | {f"x{n}": n for n in range(32)} | {"fp": 8}
)
_QUEUES = {queue.name.lower(): int(queue) for queue in Queue if queue is not Queue.SEND}
_OPERANDS = {o.name.lower(): int(o) for o in Operand if not o.is_extended}
_EXTENDED = {o.name.lower(): o - EXTENDED_OPERANDS for o in Operand if o.is_extended}
_DTYPES = {dtype.name: dtype.code for dtype in DTYPES.values()}
_PACKED_TYPES = {x.name: x.code for x in PACKED_TYPES.values()}

FIELDS = {
    "rd": Field(((7, 5),), names=_REGISTERS),
    "rs1": Field(((15, 5),), names=_REGISTERS),
    "rs2": Field(((20, 5),), names=_REGISTERS),
    "imm": Field(((20, 12),), signed=True),
    "shamt": Field(((20, 5),)),
    "upper": Field(((12, 20),)),
    "offset": Field(((7, 5), (25, 7)), signed=True),
    "near": Field(((8, 4), (25, 6), (7, 1), (31, 1)), signed=True, shift=1, pc_relative=True),
    "far": Field(((21, 10), (20, 1), (12, 8), (31, 1)), signed=True, shift=1, pc_relative=True),
    "operand": Field(((7, 5),), names=_OPERANDS),
    "extended": Field(((7, 5),), names=_EXTENDED),
    "queue": Field(((12, 3),), names=_QUEUES),
    "semaphore": Field(((7, 5),), names=SEMAPHORES),
    "a_type": Field(((20, DTYPE_BITS),), names=_DTYPES),
    "w_type": Field(((23, DTYPE_BITS),), names=_DTYPES),
    "packed_type": Field(((23, PACKED_BITS),), names=_PACKED_TYPES),  # within `w_type`
}
# Which command an instruction issues. Each command is an instruction of its own.
COMMAND_CODE = Field(((26, 6),))


@dataclass(frozen=True)
class Instruction:
    """One mnemonic. ``syntax`` names its fields; its other bits, less ``ignored``, are fixed."""

    name: str
    match: int
    syntax: str
    group: str
    summary: str = ""
    ignored: int = 0

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for _, name, _, _ in Formatter().parse(self.syntax) if name)

    @cached_property
    def mask(self) -> int:
        free = sum(FIELDS[name].insert(-1) for name in self.fields)
        return 0xFFFF_FFFF & ~free & ~self.ignored

    def encode(self, **values: int) -> int:
        return self.match | sum(FIELDS[name].insert(values[name]) for name in self.fields)


def _family(group: str, opcode: int, syntax: str, names: str, funct7: int = 0) -> list[Instruction]:
    """Instructions that differ only in funct3, which is the position in ``names``."""
    return [
        Instruction(name, opcode | funct3 << 12 | funct7 << 25, syntax, group)
        for funct3, name in enumerate(names.split())
        if name != "-"
    ]


_RRR, _RRI, _SHIFT = "{rd}, {rs1}, {rs2}", "{rd}, {rs1}, {imm}", "{rd}, {rs1}, {shamt}"
_CUSTOM_0, _CUSTOM_1, _CUSTOM_2 = 0x0B, 0x2B, 0x5B

_RV32IM = [
    Instruction("lui", 0x37, "{rd}, {upper}", "alu"),
    Instruction("auipc", 0x17, "{rd}, {upper}", "alu"),
    *_family("alu", 0x13, _RRI, "addi - slti sltiu xori - ori andi"),
    *_family("alu", 0x13, _SHIFT, "- slli - - - srli"),
    *_family("alu", 0x13, _SHIFT, "- - - - - srai", funct7=0x20),
    *_family("alu", 0x33, _RRR, "add sll slt sltu xor srl or and"),
    *_family("alu", 0x33, _RRR, "sub - - - - sra", funct7=0x20),
    *_family("muldiv", 0x33, _RRR, "mul mulh mulhsu mulhu div divu rem remu", funct7=1),
    Instruction("jal", 0x6F, "{rd}, {far}", "jump"),
    Instruction("jalr", 0x67, "{rd}, {imm}({rs1})", "jump"),
    *_family("branch", 0x63, "{rs1}, {rs2}, {near}", "beq bne - - blt bge bltu bgeu"),
    *_family("read", 0x03, "{rd}, {imm}({rs1})", "lb lh lw - lbu lhu"),
    *_family("write", 0x23, "{rs2}, {offset}({rs1})", "sb sh sw"),
    Instruction("fence", 0x0F, "", "system", "Does nothing.", ignored=0xFFFF_8F80),
    Instruction("ecall", 0x73, "", "system", "Waits for every queue, then ends the program."),
    Instruction("ebreak", 0x0010_0073, "", "system", "Stops the chip with a fault."),
]

_QUEUEING = [
    Instruction(
        "set", _CUSTOM_0, "{operand}, {imm}({rs1})", "queue", "Writes rs1 + imm to an operand."
    ),
    Instruction(
        "set.ext",
        _CUSTOM_0 | 5 << 12,
        "{extended}, {imm}({rs1})",
        "queue",
        f"Writes rs1 + imm to an operand from {EXTENDED_OPERANDS} on. The chip must have options.",
    ),
    Instruction(
        "wait",
        _CUSTOM_1,
        "{queue}, {semaphore}, {imm}({rs1})",
        "queue",
        "Holds the queue's later commands until the semaphore reaches rs1 + imm.",
    ),
    Instruction(
        "wait.send",
        _CUSTOM_0 | 3 << 12,
        "{semaphore}, {imm}({rs1})",
        "queue",
        "A `wait` in the send queue, whose number does not fit `queue`.",
    ),
    Instruction(
        "sync",
        _CUSTOM_0 | 1 << 12,
        "{semaphore}, {imm}({rs1})",
        "queue",
        "Holds the scalar unit until the semaphore reaches rs1 + imm, then fetches afresh.",
    ),
    Instruction("coreid", _CUSTOM_0 | 2 << 12, "{rd}", "queue", "Reads this core's number."),
    Instruction("chipid", _CUSTOM_0 | 4 << 12, "{rd}", "queue", "Reads this chip's number."),
    *(
        Instruction(
            command.name,
            _CUSTOM_2 | COMMAND_CODE.insert(command.code),
            ", ".join(f"{{{name}}}" for name in ("rd", *command.type_fields)),
            "command",
            command.summary,
        )
        for command in COMMANDS.values()
    ),
]

INSTRUCTIONS = {instruction.name: instruction for instruction in _RV32IM + _QUEUEING}
_BY_NUMBER = {operand.value: operand for operand in Operand}


def operand_of(fields: Mapping[str, int]) -> Operand:
    """The one that a ``set`` or a ``set.ext`` writes."""
    return _BY_NUMBER[
        fields["operand"] if "operand" in fields else EXTENDED_OPERANDS + fields["extended"]
    ]


def decode(word: int) -> tuple[Instruction, dict[str, int]] | None:
    """The instruction that ``word`` encodes and its fields' values; ``None`` if it is illegal."""
    for instruction in INSTRUCTIONS.values():
        if word & instruction.mask == instruction.match:
            values = {name: FIELDS[name].extract(word) for name in instruction.fields}
            named = [(v, FIELDS[name].names) for name, v in values.items() if FIELDS[name].names]
            return (instruction, values) if all(v in n.values() for v, n in named) else None
    return None
