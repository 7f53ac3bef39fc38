"""Decodes an instruction word, from the instruction set's declaration."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value, unsigned
from amaranth.lib import data, enum

from tpugen.arch.commands import Queue
from tpugen.arch.isa import COMMAND_CODE, FIELDS, INSTRUCTIONS, Field, Instruction
from tpugen.rtl.common.logic import any_of, assign
from tpugen.rtl.scalar.requests import REQUEST, REQUEST_FIELDS, Action


class Kind(enum.Enum, shape=4):
    ILLEGAL = 0
    ALU = 1
    CONSTANT = 2  # writes `immediate`
    RELATIVE = 3  # writes pc + `immediate`
    CORE_ID = 4
    JUMP = 5
    JUMP_REGISTER = 6
    BRANCH = 7
    READ = 8
    WRITE = 9
    MULDIV = 10
    REQUEST = 11
    BREAK = 12
    OUTSIDE = 13  # fetched from beyond IMEM
    MISALIGNED = 14  # fetched from between two words
    CHIP_ID = 15


class Alu(enum.Enum, shape=4):
    ADD = 0
    SUB = 1
    SLT = 2
    SLTU = 3
    XOR = 4
    OR = 5
    AND = 6
    SLL = 7
    SRL = 8
    SRA = 9


class Decoded(data.Struct):
    kind: Kind
    alu: Alu
    funct3: unsigned(3)  # the variant of a branch, a memory access, a multiply or a divide
    immediate: unsigned(32)
    uses_rs2: unsigned(1)
    rd: unsigned(5)  # 0 if nothing is written
    request: REQUEST


_IMMEDIATES = ("imm", "shamt", "offset", "near", "far")
_KINDS = {
    "alu": Kind.ALU,
    "muldiv": Kind.MULDIV,
    "branch": Kind.BRANCH,
    "read": Kind.READ,
    "write": Kind.WRITE,
    "lui": Kind.CONSTANT,
    "fence": Kind.CONSTANT,
    "auipc": Kind.RELATIVE,
    "coreid": Kind.CORE_ID,
    "chipid": Kind.CHIP_ID,
    "jal": Kind.JUMP,
    "jalr": Kind.JUMP_REGISTER,
    "ebreak": Kind.BREAK,
}
_ACTIONS = {
    "set": Action.SET,
    "wait": Action.WAIT,
    "wait.send": Action.WAIT,
    "sync": Action.SYNC,
    "ecall": Action.FINISH,
    "command": Action.ISSUE,
}


def extract(word: Value, field: Field) -> Value:
    bits = Cat(Const(0, field.shift), *(word[at : at + width] for at, width in field.pieces))
    return bits.as_signed() if field.signed else bits


def decode(m: Module, word: Value) -> Any:
    """``word`` as a :class:`Decoded`. Its request lacks only the value and the pc."""
    decoded: Any = Signal(Decoded)
    m.d.comb += assign(decoded, funct3=word[12:15], immediate=extract(word, FIELDS["imm"]))
    m.d.comb += assign(
        decoded.request,
        command=extract(word, COMMAND_CODE),
        **{name: extract(word, FIELDS[name]) for name in REQUEST_FIELDS},
    )
    with m.Switch(word):
        for instruction in INSTRUCTIONS.values():
            with m.Case(_pattern(instruction)):
                _decode_one(m, decoded, word, instruction)
    return decoded


def _pattern(instruction: Instruction) -> str:
    bits = zip(f"{instruction.match:032b}", f"{instruction.mask:032b}", strict=True)
    return "".join(bit if fixed == "1" else "-" for bit, fixed in bits)


def _decode_one(m: Module, decoded: Any, word: Value, instruction: Instruction) -> None:
    name, group = instruction.name, instruction.group
    fields = {field: extract(word, FIELDS[field]) for field in instruction.fields}
    if (action := _ACTIONS.get(name, _ACTIONS.get(group))) is not None:
        m.d.comb += [decoded.kind.eq(Kind.REQUEST), decoded.request.action.eq(action)]
        if name == "wait.send":
            m.d.comb += decoded.request.queue.eq(Queue.SEND)
    else:
        kind = _KINDS[name if name in _KINDS else group]
        m.d.comb += decoded.kind.eq(kind)
        if kind is Kind.ALU:  # an immediate form is its operation's name with an "i" in it
            m.d.comb += decoded.alu.eq(Alu[name.replace("i", "").upper()])

    m.d.comb += assign(decoded, uses_rs2="rs2" in fields, rd=fields.get("rd", 0))
    for field, value in fields.items():
        defined = set(FIELDS[field].names.values())
        if field == "upper":
            m.d.comb += decoded.immediate.eq(value << 12)
        elif field in _IMMEDIATES:
            m.d.comb += decoded.immediate.eq(value)
        elif defined and len(defined) < len(FIELDS[field].values):
            with m.If(~any_of(value == code for code in sorted(defined))):
                m.d.comb += decoded.kind.eq(Kind.ILLEGAL)
