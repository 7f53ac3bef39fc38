"""The scalar unit: an RV32IM interpreter."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple, Protocol

from tpugen.arch.address_map import Space
from tpugen.arch.faults import Cause
from tpugen.arch.isa import decode
from tpugen.arch.units import to_signed
from tpugen.models.trap import Trap

_WORD = 1 << 32


def _divide(a: int, b: int) -> int:
    """Rounds toward zero. Division by zero gives all ones."""
    return -1 if b == 0 else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _remainder(a: int, b: int) -> int:
    return a - b * _divide(a, b)


def _signed(operation: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda a, b: operation(to_signed(a), to_signed(b))


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "slt": _signed(operator.lt),
    "sltu": operator.lt,
    "xor": operator.xor,
    "or": operator.or_,
    "and": operator.and_,
    "sll": lambda a, b: a << b % 32,
    "srl": lambda a, b: a >> b % 32,
    "sra": lambda a, b: to_signed(a) >> b % 32,
    "mul": operator.mul,
    "mulh": _signed(lambda a, b: a * b >> 32),
    "mulhsu": lambda a, b: to_signed(a) * b >> 32,
    "mulhu": lambda a, b: a * b >> 32,
    "div": _signed(_divide),
    "divu": _divide,
    "rem": _signed(_remainder),
    "remu": _remainder,
    "beq": operator.eq,
    "bne": operator.ne,
    "blt": _signed(operator.lt),
    "bge": _signed(operator.ge),
    "bltu": operator.lt,
    "bgeu": operator.ge,
}
_ACCESS_BYTES = {"b": 1, "h": 2, "w": 4}


class _Decoded(NamedTuple):
    name: str
    group: str
    fields: Mapping[str, int]
    rd: int
    rs1: int
    rs2: int
    immediate: int
    operation: str


@lru_cache(maxsize=1 << 16)
def _decoded(word: int) -> _Decoded:
    if not (found := decode(word)):
        raise Trap(Cause.ILLEGAL_INSTRUCTION)
    (name, group), fields = (found[0].name, found[0].group), found[1]
    if group == "alu" and "rs2" not in fields:
        group = "upper" if "upper" in fields else "immediate"
    elif group not in ("alu", "muldiv", "jump", "branch", "read", "write"):
        group = name if name in ("ebreak", "fence") else "request"
    operation = name.replace("i", "") if group == "immediate" else name
    immediate = fields.get("imm", fields.get("offset", fields.get("shamt", 0)))
    rd, rs1, rs2 = (fields.get(register, 0) for register in ("rd", "rs1", "rs2"))
    return _Decoded(name, group, fields, rd, rs1, rs2, immediate, operation)


class Surroundings(Protocol):
    """What the scalar unit is attached to. Offsets are within IMEM or SMEM, and in range."""

    def fetch(self, offset: int) -> int: ...
    def load(self, offset: int, count: int) -> bytes: ...
    def store(self, offset: int, value: bytes) -> None: ...
    def request(self, name: str, fields: Mapping[str, int], value: int) -> int:
        """Runs ``ecall`` or a custom instruction, and returns what it writes to ``rd``."""
        ...


class Scalar:
    """Registers start at zero. ``finished`` is set by ``ecall``. ``executed`` counts mnemonics."""

    def __init__(
        self, around: Surroundings, *, entry: int, imem_bytes: int, smem_bytes: int
    ) -> None:
        self._around, self._imem_bytes, self._smem_bytes = around, imem_bytes, smem_bytes
        self.pc = entry
        self.registers = [0] * 32
        self.finished = False
        self.executed = Counter[str]()

    def step(self) -> int:
        """Runs one instruction, and gives its word. After a :class:`Trap`, ``pc`` is at that."""
        if (pc := self.pc) >= self._imem_bytes:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        if pc % 4:
            raise Trap(Cause.MISALIGNED_ADDRESS)
        word = self._around.fetch(pc)
        name, group, fields, rd, rs1, rs2, immediate, operation = _decoded(word)
        registers, result, following = self.registers, 0, pc + 4
        address = (registers[rs1] + immediate) % _WORD

        match group:
            case "immediate":
                result = _OPERATIONS[operation](registers[rs1], immediate % _WORD)
            case "alu" | "muldiv":
                result = _OPERATIONS[operation](registers[rs1], registers[rs2])
            case "request":
                result = self._around.request(name, fields, address)
                self.finished = name == "ecall"
            case "upper":
                result = (fields["upper"] << 12) + (pc if name == "auipc" else 0)
            case "branch" if _OPERATIONS[operation](registers[rs1], registers[rs2]):
                following = pc + fields["near"]
            case "jump":
                result = following
                following = pc + fields["far"] if name == "jal" else address & ~1
            case "read":
                loaded = self._around.load(*self._smem(address, name))
                result = int.from_bytes(loaded, "little", signed=not name.endswith("u"))
            case "write":
                offset, count = self._smem(address, name)
                self._around.store(offset, registers[rs2].to_bytes(4, "little")[:count])
            case "ebreak":
                raise Trap(Cause.BREAKPOINT)

        if rd:
            registers[rd] = result % _WORD
        self.pc = following % _WORD
        self.executed[name] += 1
        return word

    def _smem(self, address: int, name: str) -> tuple[int, int]:
        offset, count = address - Space.SMEM.base, _ACCESS_BYTES[name[1]]
        if not 0 <= offset < self._smem_bytes:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        if offset % count:
            raise Trap(Cause.MISALIGNED_ADDRESS)
        return offset, count
