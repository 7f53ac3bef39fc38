"""Decodes an instruction word, from the instruction set's declaration."""

from collections import defaultdict
from collections.abc import Mapping

from amaranth import Cat, Const, Module, Mux, Value, unsigned
from amaranth.lib import data, enum

from tpugen.arch.commands import Queue
from tpugen.arch.isa import COMMAND_CODE, FIELDS, INSTRUCTIONS, Field, Instruction
from tpugen.rtl.common.logic import all_of, assign, one_of, struct, wire
from tpugen.rtl.common.types import ValueLike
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


_OPCODE = 0x7F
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
    "set.ext": Action.SET_EXTENDED,
    "wait": Action.WAIT,
    "wait.send": Action.WAIT,
    "sync": Action.SYNC,
    "ecall": Action.FINISH,
    "command": Action.ISSUE,
}


def extract(word: Value, field: Field) -> Value:
    bits = Cat(Const(0, field.shift), *(word[at : at + width] for at, width in field.pieces))
    return bits.as_signed() if field.signed else bits


def decode(m: Module, word: Value, *, extended: bool) -> Decoded:
    """``word`` as a :class:`Decoded`. Its request lacks only the value and the pc.

    Only an ``extended`` decoder knows the second instruction set.
    """
    cases: dict[str, list[tuple[Value, ValueLike]]] = defaultdict(list)
    for instruction in (x for x in INSTRUCTIONS.values() if extended or x.name != "set.ext"):
        fields = {field: extract(word, FIELDS[field]) for field in instruction.fields}
        fits = wire(
            m, f"is_{instruction.name}", word.matches(_pattern(instruction)) & _named(fields)
        )
        for name, value in _meaning(instruction, fields).items():
            cases[name].append((fits, value))

    decoded = struct(Decoded)
    request = {name: extract(word, FIELDS[name]) for name in REQUEST_FIELDS}
    request["queue"] = Mux(one_of(cases.pop("sends")), Queue.SEND, request["queue"])
    m.d.comb += Value.cast(decoded.request.action).eq(one_of(cases.pop("action")))
    m.d.comb += assign(decoded.request, command=extract(word, COMMAND_CODE), **request)
    m.d.comb += [Value.cast(decoded[name]).eq(one_of(pairs)) for name, pairs in cases.items()]
    m.d.comb += assign(decoded, funct3=word[12:15], immediate=_immediate(word))
    return decoded


def _pattern(instruction: Instruction) -> str:
    bits = zip(f"{instruction.match:032b}", f"{instruction.mask:032b}", strict=True)
    return "".join(bit if fixed == "1" else "-" for bit, fixed in bits)


def _named(fields: Mapping[str, Value]) -> Value:
    """Whether each field that has names for only some of its values holds one of those."""
    named = {field: sorted(set(FIELDS[field].names.values())) for field in fields}
    return all_of(
        fields[field].matches(*codes)
        for field, codes in named.items()
        if 0 < len(codes) < len(FIELDS[field].values)
    )


def _meaning(instruction: Instruction, fields: Mapping[str, Value]) -> dict[str, ValueLike]:
    name, group = instruction.name, instruction.group
    meaning: dict[str, ValueLike] = {"rd": fields["rd"]} if "rd" in fields else {}
    meaning |= {"uses_rs2": 1} if "rs2" in fields else {}
    meaning |= {"sends": 1} if name == "wait.send" else {}
    if (action := _ACTIONS.get(name, _ACTIONS.get(group))) is not None:
        return meaning | {"kind": Kind.REQUEST.value, "action": action.value}
    kind = _KINDS[name if name in _KINDS else group]
    if kind is Kind.ALU:  # an immediate form is its operation's name with an "i" in it
        meaning["alu"] = Alu[name.replace("i", "").upper()].value
    return meaning | {"kind": kind.value}


def _immediate(word: Value) -> Value:
    """The opcode alone picks the field. A shift's amount is the low bits of ``imm``."""
    value = extract(word, FIELDS["imm"])
    for field in ("offset", "near", "far", "upper"):
        opcodes = {x.match & _OPCODE for x in INSTRUCTIONS.values() if field in x.fields}
        found = extract(word, FIELDS[field]).shift_left(12 * (field == "upper"))
        value = Mux((word & _OPCODE).matches(*sorted(opcodes)), found, value)
    return value
