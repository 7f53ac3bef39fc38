"""The scalar unit: an RV32IM interpreter."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Protocol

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
_decode = lru_cache(maxsize=1 << 16)(decode)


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

    def step(self) -> None:
        """Runs one instruction. After a :class:`Trap`, ``pc`` is that instruction's address."""
        if self.pc >= self._imem_bytes:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        if self.pc % 4:
            raise Trap(Cause.MISALIGNED_ADDRESS)
        if not (decoded := _decode(self._around.fetch(self.pc))):
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        instruction, fields = decoded
        name = instruction.name
        rs1, rs2 = (self.registers[fields.get(source, 0)] for source in ("rs1", "rs2"))
        immediate = fields.get("imm", fields.get("offset", fields.get("shamt", 0)))
        address = (rs1 + immediate) % _WORD
        result, following = 0, self.pc + 4

        match instruction.group:
            case "alu" if "upper" in fields:
                result = (fields["upper"] << 12) + (self.pc if name == "auipc" else 0)
            case "alu" | "muldiv" if "rs2" in fields:
                result = _OPERATIONS[name](rs1, rs2)
            case "alu":
                result = _OPERATIONS[name.replace("i", "")](rs1, immediate % _WORD)
            case "jump":
                result = following
                following = self.pc + fields["far"] if name == "jal" else address & ~1
            case "branch":
                following = self.pc + fields["near"] if _OPERATIONS[name](rs1, rs2) else following
            case "read":
                loaded = self._around.load(*self._smem(address, name))
                result = int.from_bytes(loaded, "little", signed=not name.endswith("u"))
            case "write":
                offset, count = self._smem(address, name)
                self._around.store(offset, rs2.to_bytes(4, "little")[:count])
            case _ if name == "ebreak":
                raise Trap(Cause.BREAKPOINT)
            case _ if name != "fence":
                result = self._around.request(name, fields, address)
                self.finished = name == "ecall"

        if fields.get("rd"):
            self.registers[fields["rd"]] = result % _WORD
        self.pc = following % _WORD
        self.executed[name] += 1

    def _smem(self, address: int, name: str) -> tuple[int, int]:
        offset, count = address - Space.SMEM.base, _ACCESS_BYTES[name[1]]
        if not 0 <= offset < self._smem_bytes:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        if offset % count:
            raise Trap(Cause.MISALIGNED_ADDRESS)
        return offset, count
